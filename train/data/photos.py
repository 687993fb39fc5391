"""Photos decoded once, at the model's size."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import reduction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pstn.runtime.arrays import Pixels
from pstn.runtime.errors import PstnError, UnreadableInputError
from pstn.runtime.io.batching import batched
from pstn.runtime.io.images import fit_square, read_image
from pstn.train.data.findings import Finding, cut_window
from pstn.train.data.layouts import Photo
from pstn.train.data.outlines import Outline, find_outline

logger = logging.getLogger(__name__)

_DECODING_THREADS = 4
_MOST_NAMED = 5
"""How many classes a warning names."""

Find = Callable[[Sequence[str], Sequence[Pixels]], Sequence[Finding]]
"""Finds the specimens in whole photos, given their digests too."""


class _Decoded(NamedTuple):
    photo: Photo
    pixels: Pixels
    side: int
    finding: Finding | None


@dataclass(frozen=True)
class Photos:
    """N decoded photos with their labels, which index a model's classes."""

    pixels: Pixels
    """N×size×size×3"""
    labels: NDArray[np.int64]
    unreadable: int = 0
    """How many files were left out."""
    descriptor: int | None = None
    """The file descriptor of the open file that `pixels` maps, if it maps one."""
    sides: tuple[int, ...] = ()
    """Each photo's longer side in its file, after any cropping."""
    digests: tuple[str, ...] = ()
    """The digest of each photo's file."""
    groups: tuple[str, ...] = ()
    """Each photo's group, or its digest if it has none."""
    findings: tuple[Finding, ...] = ()
    """For each photo, if a backbone has searched them. `pixels` then shows each finding's window."""

    def __len__(self) -> int:
        return len(self.labels)

    def evenly_spaced(self, count: int) -> NDArray[np.int64]:
        """Return the indices of up to `count` photos, spread evenly from the first to the last."""
        return np.linspace(0, len(self) - 1, min(count, len(self))).astype(np.int64)

    def outline(self, index: int) -> Outline | None:
        """Return the outline of a photo's specimen: as a backbone found it, or else by its colour."""
        return self.findings[index].outline() if self.findings else find_outline(self.pixels[index])


def load_photos(
    photos: Sequence[Photo], classes: Sequence[str], size: int, find: Find | None = None, *, may_be_empty: bool = False
) -> Photos:
    """Decode into a mapped temporary file, so that a data set need not fit in memory. `find` crops each photo."""
    label_of = {name: label for label, name in enumerate(classes)}
    known = with_known_classes(photos, classes)
    readable = []
    sides = []
    findings = []
    with tempfile.TemporaryFile() as file:
        for decoded in tqdm(_decode(known, size, find), "Reading photos", len(known), leave=False, disable=None):
            file.write(decoded.pixels.tobytes())
            readable.append(decoded.photo)
            sides.append(decoded.side)
            if decoded.finding:
                findings.append(decoded.finding)
        shape = (len(readable), size, size, 3)
        if not readable and may_be_empty:
            return Photos(np.zeros(shape, np.uint8), np.zeros(0, np.int64), unreadable=len(known))
        if not readable:
            raise PstnError("No photo is both readable and of a class that the model has. Check --data.")
        file.flush()
        descriptor = os.dup(file.fileno())
    return Photos(
        pixels=_map_pixels(descriptor, shape),
        labels=np.array([label_of[photo.label] for photo in readable], np.int64),
        unreadable=len(known) - len(readable),
        descriptor=descriptor,
        sides=tuple(sides),
        digests=tuple(photo.digest for photo in readable),
        groups=tuple(photo.group or photo.digest for photo in readable),
        findings=tuple(findings),
    )


def with_known_classes(photos: Sequence[Photo], classes: Sequence[str]) -> list[Photo]:
    """Leave out, with a warning, the photos of other classes."""
    unlisted = {photo.label for photo in photos}.difference(classes)
    known = [photo for photo in photos if photo.label not in unlisted]
    if unlisted:
        names = sorted(unlisted)[:_MOST_NAMED]
        if len(unlisted) > _MOST_NAMED:
            names.append("…")
        left_out = len(photos) - len(known)
        logger.warning("%d photos of classes that the model lacks are left out: %s", left_out, ", ".join(names))
    return known


def _decode(photos: Sequence[Photo], size: int, find: Find | None) -> Iterator[_Decoded]:
    """Yield the readable photos. A few are decoded at a time, so that they do not all wait in memory."""

    def read(photo: Photo) -> Pixels | None:
        try:
            return read_image(photo.path)
        except UnreadableInputError as error:
            logger.warning("%s is left out: %s.", photo.path, error)
            return None

    def crop(photo: Photo, whole: Pixels, finding: Finding | None) -> _Decoded:
        part = cut_window(whole, finding.window if finding else None)
        return _Decoded(photo=photo, pixels=fit_square(part, size), side=max(part.shape[:2]), finding=finding)

    with ThreadPoolExecutor(_DECODING_THREADS) as pool:
        for some in batched(photos, 2 * _DECODING_THREADS):
            attempts = list(zip(some, pool.map(read, some), strict=True))
            readable = [photo for photo, whole in attempts if whole is not None]
            wholes = [whole for _, whole in attempts if whole is not None]
            findings = find([photo.digest for photo in readable], wholes) if find else [None] * len(wholes)
            yield from pool.map(crop, readable, wholes, findings)


def _map_pixels(descriptor: int, shape: tuple[int, ...]) -> Pixels:
    """Map an open file, and close it once its pixels are no longer used."""
    with os.fdopen(descriptor, "rb", closefd=False) as file:
        pixels = np.memmap(file, np.uint8, "r", shape=shape)
    weakref.finalize(pixels, os.close, descriptor)
    return pixels


def _pickle_for_worker(photos: Photos) -> tuple[Any, ...]:
    """Give a worker the open file, and not a copy of its pixels. Python 3.14 and macOS do not fork workers."""
    descriptor = photos.descriptor
    fields: dict[str, Any] = {"labels": photos.labels, "unreadable": photos.unreadable, "findings": photos.findings}
    if sys.platform == "win32" or descriptor is None or os.fstat(descriptor).st_size != photos.pixels.nbytes:
        return partial(Photos, **fields), (photos.pixels,)
    return _unpickle_in_worker, (reduction.DupFd(descriptor), photos.pixels.shape, fields)


def _unpickle_in_worker(shared_descriptor: Any, shape: tuple[int, ...], fields: dict[str, Any]) -> Photos:
    descriptor = shared_descriptor.detach()
    return Photos(pixels=_map_pixels(descriptor, shape), descriptor=descriptor, **fields)


reduction.register(Photos, _pickle_for_worker)
