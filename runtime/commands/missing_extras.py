"""Turns a failed import into the pip command that installs the missing extras."""

import shlex
import sys
from importlib.util import find_spec

# cv2 is left out: on a Jetson it must be the system's, as pstn-doctor explains.
_EXTRA_OF_MODULE = {
    "onnxruntime": "cpu",
    "ray": "ray",
    "starlette": "review",
    "uvicorn": "review",
    "onnx": "export",
    "onnx_ir": "export",
    "onnxscript": "export",
    "huggingface_hub": "train",
    "lightning": "train",
    "matplotlib": "train",
    "pycocotools": "train",
    "safetensors": "train",
    "timm": "train",
    "torch": "train",
    "torchvision": "train",
}
_MODULES_OF_PACKAGE = {
    "train": ("torch", "onnxruntime"),
    "calibration": ("torch", "onnxruntime"),
    "export": ("torch", "onnx", "onnxruntime"),
}
"""What the commands of each of pstn's packages need."""


def explain_import_error(error: ImportError, package: str) -> str:
    """Say how to install what a command of `package` lacks. All its extras are named, so one install is enough."""
    missing_modules = []
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        if module == "cv2" or _EXTRA_OF_MODULE.get(module) in ("train", "export"):
            missing_modules = [other for other in _MODULES_OF_PACKAGE.get(package, ()) if not _is_installed(other)]
        missing_modules.append(module)
    extras = dict.fromkeys(_EXTRA_OF_MODULE[module] for module in missing_modules if module in _EXTRA_OF_MODULE)
    if not extras:
        return f"A library does not load ({error}). Run pstn-doctor."
    install = shlex.join([sys.executable, "-m", "pip", "install", f"pstn[{','.join(extras)}]"])
    return f"{error.name} is not installed. Run: {install}"


def _is_installed(module: str) -> bool:
    return module in sys.modules or find_spec(module) is not None
