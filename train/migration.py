"""Reads what format 3 of a checkpoint kept for teaching. Its calibration's views were among its stored features."""

from __future__ import annotations

from typing import Any

import torch

from pstn.train.stored_features import StoredFeatures


def read_stored_features(stored: dict[str, Any] | None) -> StoredFeatures | None:
    """Read a checkpoint's stored features, without the views that format 3 kept in it."""
    if not stored:
        return None
    return StoredFeatures(**{name: value for name, value in stored.items() if name != "calibration"})


def stored_calibration_views(stored: dict[str, Any]) -> dict[str, Any] | None:
    """Give a stored checkpoint's views as format 4 has them: in one table, each with its insect and its kind."""
    if stored["format"] >= 4:
        return stored["calibration_views"]  # type: ignore[no-any-return]
    by_kind = (stored.get("memory") or {}).get("calibration")
    if not by_kind:
        return None
    photos = len(by_kind["clear"]["labels"]) // 2
    insects = []
    kinds = []
    for kind, views in by_kind.items():
        for row in range(len(views["labels"])):
            # A photo's three trap views stand together. The other kinds go through all photos in turn.
            photo = row // 3 if kind == "at_trap" else row % photos
            insects.append(f"not a moth {row}" if kind == "not_moths" else f"photo {photo}")
            kinds.append(kind)
    columns = {}
    for name in by_kind["clear"]:
        columns[name] = torch.cat([views[name] for views in by_kind.values()])
    columns["features"] = columns["features"][:, None]
    return columns | {"sample_weights": torch.ones(len(kinds), 1), "insects": insects, "kinds": kinds}
