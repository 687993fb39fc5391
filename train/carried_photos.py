"""The validation photos that a checkpoint carries, so that export can measure accuracy without the data set."""

from __future__ import annotations

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pstn.train.data.photos import Photos

MOST_CARRIED = 256
_JPEG_QUALITY = 92


@dataclass(frozen=True)
class CarriedPhotos:
    """N photos at the model's size, as JPEG files. They are tensors, since a checkpoint holds no raw bytes."""

    files: list[Tensor]
    """Each is one file's bytes, as uint8."""
    labels: Tensor
    """N"""

    @classmethod
    def of(cls, photos: Photos) -> CarriedPhotos:
        """Encode up to `MOST_CARRIED` of the photos, spread evenly over them."""
        rows = photos.evenly_spaced(MOST_CARRIED)
        files = []
        for row in rows:
            file = io.BytesIO()
            Image.fromarray(photos.pixels[row]).save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
            files.append(torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8))
        return cls(files, torch.tensor(photos.labels[rows]))

    def decode(self) -> Photos:
        images = [Image.open(io.BytesIO(file.numpy().tobytes()), formats=["JPEG"]) for file in self.files]
        return Photos(np.stack([np.asarray(image) for image in images]), self.labels.numpy())
