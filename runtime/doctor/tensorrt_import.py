"""Exits with the cause and the remedy unless a supported TensorRT loads. install.sh runs this module."""

import sys

from pstn.runtime.backends.trt.library import load_tensorrt
from pstn.runtime.errors import PstnError

if __name__ == "__main__":
    try:
        load_tensorrt()
    except PstnError as error:
        sys.exit(str(error))
