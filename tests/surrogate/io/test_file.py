import json
import os
import stat

import numpy as np
import paths
import pytest
import safetensors
import safetensors.torch
import torch

import multiop
from multiop.models import MODELS

FIXTURES = paths.FIXTURES
EXAMPLE = FIXTURES / "v1" / "pod-mno.safetensors"
STORED = sorted(FIXTURES.glob("v*/*.safetensors"))


def test_every_model_has_a_fixture():
    assert {path.stem for path in STORED} >= set(MODELS)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_files_predict_what_they_did_when_written(path, tmp_path):
    arrays = dict(np.load(path.with_suffix(".npz")))
    surrogate = multiop.load(path)
    surrogate.save(tmp_path / "again.safetensors")
    for opened in (surrogate, multiop.load(tmp_path / "again.safetensors")):
        np.testing.assert_allclose(opened.predict(arrays).y, arrays["y"], atol=2e-5)
        facts = opened.describe()
        assert ("average" if "average_of" in facts else facts["model"]) == path.stem


def test_the_file_holds_ranges_settings_and_versions():
    facts = multiop.load(EXAMPLE).describe()
    speed = next(variable for variable in facts["variables"] if variable["name"] == "c")
    assert 0.4 <= speed["min"] < speed["max"] <= 0.6
    assert facts["settings"]["width"] == 8 and {"multiop", "torch"} <= set(facts["training"]["versions"])


def rewritten(path, change):
    with safetensors.safe_open(EXAMPLE, "pt") as file:
        content = change(json.loads(file.metadata()["multiop"]))
    safetensors.torch.save_file(safetensors.torch.load_file(EXAMPLE), path, {"multiop": json.dumps(content)})


def flipped(path):
    data = bytearray(EXAMPLE.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.write_bytes(EXAMPLE.read_bytes()[:-9]), "truncated"),
        (lambda path: torch.save({"a": torch.ones(1)}, path), "not a surrogate"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "no multiop surrogate"),
        (flipped, "checksum"),
        (lambda path: rewritten(path, lambda content: content | {"settings": {}}), "checksum"),
        (lambda path: rewritten(path, lambda content: [1]), "cannot be read"),
        (lambda path: rewritten(path, lambda content: {"format_version": 99}), "version 99.*Upgrade"),
    ],
)
def test_unreadable_models(spoil, message, tmp_path):
    spoil(tmp_path / "model.safetensors")
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.load(tmp_path / "model.safetensors")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(multiop.MultiopError, match="No space left"):
        multiop.load(EXAMPLE).save(tmp_path / "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "old")]


def test_the_umask_is_respected(tmp_path):
    before = os.umask(0o027)
    try:
        multiop.load(EXAMPLE).save(tmp_path / "model")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o640
