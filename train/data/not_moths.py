"""A folder of crops that show no moth: flies, beetles, dirt and the like."""

from __future__ import annotations

from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.train.data.layouts import Photo, images_in
from pstn.train.data.photos import Photos, load_photos


def load_not_moths(folder: Path, size: int) -> Photos:
    if not (crops := [Photo(path, "") for path in images_in(folder)]):
        raise PstnError(f"{folder} holds no images. Give --not-moths a folder of crops that show no moth.")
    return load_photos(crops, [""], size)
