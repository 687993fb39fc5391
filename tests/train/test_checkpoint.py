import hashlib
import json
import shutil

import numpy as np
import pytest
import torch

from pstn.runtime import PstnError
from pstn.train.archive import load_tensors, save_tensors
from pstn.train.checkpoint import Checkpoint
from tests.helpers import ROOT

STORED = ROOT / "tests" / "format_1" / "token-gauss.pt"


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


def test_a_checkpoint_of_format_2_gives_its_stored_answers():
    folder = ROOT / "tests" / "format_2"
    checkpoint = Checkpoint.load(folder / "token-gauss.pt")
    found = checkpoint.eager()(checkpoint.images[::3])
    for output, stored in json.loads((folder / "answers.json").read_text()).items():
        np.testing.assert_allclose(found[output], stored, atol=1e-4)
    assert set(checkpoint.split.labels.values()) == set(checkpoint.classes)


def test_one_flipped_bit_in_the_weights_is_refused(tmp_path):
    content = STORED.read_bytes()
    weights = Checkpoint.load(STORED).model.head.linear.weight.detach().numpy().tobytes()
    (tmp_path / "ours.pt").write_bytes(flipped(content, 8 * content.index(weights)))
    with pytest.raises(PstnError, match=r"damaged.*CRC.*copy it again"):
        Checkpoint.load(tmp_path / "ours.pt")


def test_a_flipped_bit_in_any_byte_is_refused_or_changes_nothing(tmp_path):
    path, stored = tmp_path / "ours.pt", {"weights": torch.arange(1.0, 9.0)}
    save_tensors(stored, path)
    content, refused = path.read_bytes(), 0
    for bit in range(0, 8 * len(content), 4):
        path.write_bytes(flipped(content, bit))
        try:
            found = load_tensors(path, "")
        except PstnError:
            refused += 1
        else:
            assert found["weights"].equal(stored["weights"]), bit
    assert refused > 2 * stored["weights"].nbytes


def test_the_hash_is_of_the_bytes_that_were_loaded(tmp_path):
    path = shutil.copy(STORED, tmp_path / "ours.pt")
    loaded = Checkpoint.load(path)
    path.write_bytes(b"a later epoch")
    assert loaded.sha256 == hashlib.sha256(STORED.read_bytes()).hexdigest()
