"""Finds the labelled photos in a --data folder."""

from __future__ import annotations

import logging
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pstn.runtime.errors import PstnError
from pstn.runtime.io.folders import is_clutter, walk_files
from pstn.runtime.io.images import IMAGE_SUFFIXES
from pstn.runtime.io.text import read_text
from pstn.runtime.names.parsing import parse_name
from pstn.runtime.names.ranks import SPECIES_LEVEL

logger = logging.getLogger(__name__)

Part = Literal["train", "validation", "test"]
PART_FOLDERS: dict[str, Part] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
_UNREAD_SUFFIXES = frozenset(
    {".avif", ".jxl", ".jp2", ".gif", ".psd", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".pef"}
)


@dataclass(frozen=True, slots=True)
class Photo:
    """A photo's file and class, and what else its folder says of it."""

    path: Path
    label: str
    part: Part | None = None
    """The part of the split in which its folder puts it."""
    fold: int | None = None
    digest: str = ""
    """A hash of its content. `Collection.read` sets this field and those below."""
    source: int = 0
    """Which of the --data folders it is in."""
    group: str = ""
    """The same for the photos of one observer on one day. Empty if its folder's table does not say."""
    observer: str = ""
    """Empty if its folder's table does not say."""

    @property
    def photographer(self) -> str | int:
        """Who took it, as far as that is known. A folder without observers counts as one person's."""
        return self.observer or self.source


def find_photos(root: Path) -> list[Photo]:
    """List the photos of a folder per class, with or without train/val/test folders, or of the EU-Moths layout."""
    if not root.is_dir():
        raise PstnError(f"{root} is not a folder. Pass --data a folder that holds one folder per class.")
    if (root / "images.txt").exists():
        return _eu_moths(root)
    folders = _subfolders(root)
    if any(PART_FOLDERS.get(folder.name.lower()) for folder in folders):
        photos = []
        for folder in folders:
            if part := PART_FOLDERS.get(folder.name.lower()):
                photos += _class_folders(folder, part)
            else:
                logger.warning("%s is neither train, val nor test, and is left out.", folder)
    else:
        photos = _class_folders(root, None)
    if not photos:
        raise PstnError(f"{root} has no photos in class folders. Arrange them as {root}/SPECIES/photo.jpg.")
    return photos


def _subfolders(root: Path) -> list[Path]:
    return sorted(path for path in root.iterdir() if path.is_dir() and not is_clutter(path.name))


def _class_folders(root: Path, part: Part | None) -> list[Photo]:
    loose = [path for path in root.iterdir() if _is_image(path) and not is_clutter(path.name)]
    if loose:
        logger.warning("%d photos, such as %s, are in no class folder, and are left out.", len(loose), min(loose))
    photos = []
    for folder in _subfolders(root):
        files = _files_below(folder)
        images = [path for path in files if _is_image(path)]
        unread = [path for path in files if path.suffix.lower() in _UNREAD_SUFFIXES]
        if unread:
            logger.warning(
                "%d photos, such as %s, are in a format that is not read, and are left out. Save them as JPEG.",
                len(unread),
                unread[0],
            )
        if not images:
            logger.warning("%s holds no photos, and is left out.", folder)
        for path, name in _class_names(folder, images).items():
            # macOS decomposes accents in names, and an archive may have left bytes that are not text.
            label = unicodedata.normalize("NFC", name).encode(errors="replace").decode()
            photos.append(Photo(path, label, part))
    return photos


def _files_below(folder: Path) -> list[Path]:
    return list(walk_files(folder, lambda error: logger.warning("Left out: %s", error)))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _class_names(folder: Path, paths: list[Path]) -> dict[Path, str]:
    """Name the photos below a top-level folder by that folder, or by their species if it is the top of a taxonomy."""
    species = {}
    for path in paths:
        if name := _species_in(path.parent.relative_to(folder.parent).parts):
            species[path] = name
    if not species:
        inner = {path.parent for path in paths}
        if len(inner) > 1 and folder not in inner:
            logger.warning(
                "The %d folders in %s count as the one class %s. If each is a class, move them up beside it.",
                len(inner),
                folder,
                folder.name,
            )
        return dict.fromkeys(paths, folder.name)
    names = sorted(set(species.values()))
    logger.info("%s is a taxonomy, so its %d species are the classes: %s", folder, len(names), "; ".join(names[:20]))
    if unnamed := [path for path in paths if path not in species]:
        logger.warning(
            "%d photos, such as %s, are in no species' folder, and are left out. Move them into one.",
            len(unnamed),
            unnamed[0],
        )
    return species


def _species_in(folders: tuple[str, ...]) -> str | None:
    """Find the species in Genus/Genus species, Family/Genus species or Family/Genus/species, at any depth."""
    for depth, name in enumerate(folders):
        above = [folder.lower() for folder in folders[:depth]]
        in_family = any(folder.endswith("idae") for folder in above)
        is_spelt_as_taxon = name[0].isupper() or "_" in name
        parsed = parse_name(name)
        is_last = depth == len(folders) - 1
        in_genus = (parsed.genus or "").lower() in above
        # A folder such as `Eupithecia sp.` stands beside the species of its genus, and is a class too.
        is_genus_sp = parsed.rank == "genus" and name.lower() != parsed.key and is_last
        is_class = parsed.rank in SPECIES_LEVEL or is_genus_sp
        if is_class and ((in_family and is_spelt_as_taxon) or in_genus):
            return name
        below_genus = in_family and folders[depth - 1].isalpha() and not above[-1].endswith(("idae", "inae"))
        if below_genus and re.fullmatch("[a-z][a-z-]+", name):
            return f"{folders[depth - 1]} {name}"
    return None


def _eu_moths(root: Path) -> list[Photo]:
    names = [text for _, text in _lines(root / "class_names.txt")]
    # Each line is a running number and a path.
    files = [re.sub(r"^\d+\s+", "", text).replace("\\", "/") for _, text in _lines(root / "images.txt")]
    labels = _integers(root / "labels.txt", len(files))
    folds = _integers(root / "tr_ID.txt", len(files))
    if labels and max(labels) >= len(names):
        raise PstnError(
            f"{root / 'labels.txt'} has label {max(labels)}, but class_names.txt names only {len(names)} "
            "classes. Labels count from 0."
        )
    return [
        Photo(root / "images" / file, names[label], fold=fold)
        for file, label, fold in zip(files, labels, folds, strict=True)
    ]


def _lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and text of each line that is not blank."""
    if not path.is_file():
        raise PstnError(
            f"{path} is missing. The EU-Moths layout needs images.txt, labels.txt, tr_ID.txt and class_names.txt."
        )
    numbered = enumerate(read_text(path).splitlines(), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def _integers(path: Path, expected: int) -> list[int]:
    lines = _lines(path)
    for number, text in lines:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise PstnError(f"{path}, line {number}: {text[:40]!r} is not a whole number. Give one per line.")
    if len(lines) != expected:
        raise PstnError(f"{path} has {len(lines)} lines for the {expected} of images.txt. Give one per photo.")
    return [int(text) for _, text in lines]


def images_in(path: Path) -> list[Path]:
    """List the images below a folder. A file stands for itself."""
    if not path.is_dir():
        return [path] if path.exists() else []
    return [file for file in _files_below(path) if _is_image(file)]
