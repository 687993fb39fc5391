"""Packs a crop's features into a few hundred bytes, by which look-alikes are found without the model."""

from __future__ import annotations

import zlib

import numpy as np

from pstn.runtime.arrays import Floats

_MOST_NUMBERS = 256
_TAG_BYTES = 4


def packed_embeddings(features: Floats, model: str) -> list[bytes]:
    """Pack each of N×D behind a tag of its model, since only those of one model can be compared.

    Longer features are folded onto themselves with alternating signs, which roughly keeps their distances.
    """
    width = features.shape[1]
    if width > _MOST_NUMBERS:
        rows = np.pad(features, ((0, 0), (0, -width % _MOST_NUMBERS))).reshape(len(features), -1, _MOST_NUMBERS)
        features = rows[:, ::2].sum(1) - rows[:, 1::2].sum(1)
    tag = zlib.crc32(f"{model} {width}".encode()).to_bytes(_TAG_BYTES, "big")
    return [tag + row.tobytes() for row in features.clip(-6e4, 6e4).astype("<f2")]


def model_tag(embedding: bytes) -> bytes:
    return embedding[:_TAG_BYTES]


def unpacked(embeddings: list[bytes]) -> Floats:
    """Return N×K from embeddings of one model."""
    numbers = np.frombuffer(b"".join(embeddings), "<f2").reshape(len(embeddings), -1)
    return numbers[:, _TAG_BYTES // 2 :].astype(np.float32)
