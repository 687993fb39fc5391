"""A folder of crops that show no moth: flies, beetles, dirt and the like."""

from __future__ import annotations

from pathlib import Path

from pstn.runtime.errors import PstnError
from pstn.train.data.layouts import Photo, images_in
from pstn.train.data.photos import Photos, load_photos


def load_not_moths(folder: Path, size: int) -> Photos:
    """Decode the images below a --not-moths folder at the model's size. All get the label 0."""
    # No split holds these, so a number tells them apart as well as a digest would.
    crops = [Photo(path, "", digest=f"not a moth {number}") for number, path in enumerate(images_in(folder))]
    if not crops:
        raise PstnError(f"{folder} holds no images. Give --not-moths a folder of crops that show no moth.")
    return load_photos(crops, [""], size)
