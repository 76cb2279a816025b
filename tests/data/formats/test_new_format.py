"""A new format needs only a reader and its line in `FORMATS`."""

import json
import textwrap
import zipfile

import h5py
import numpy as np
import pytest

import multiop
from multiop.data import formats
from multiop.data.contents import Array, Contents
from multiop.data.formats import FORMATS, Format, open_file


@pytest.fixture
def toy_format(monkeypatch):
    """Register the reader that the package's docstring gives as its example."""
    example = formats.__doc__.partition("`toy.py`:")[2].partition("Then import it")[0]
    module = {}
    exec(textwrap.dedent(example), module)
    monkeypatch.setitem(FORMATS, ".toy", Format("Toy", module["read"]))


def test_the_example_in_the_guide_reads_data(toy_format, tmp_path):
    u, y = np.random.default_rng(0).random((2, 5, 8))
    (tmp_path / "runs.toy").write_text(json.dumps({"u": u.tolist(), "y": y.tolist()}, indent=1))
    dataset = multiop.read(tmp_path / "runs.toy", inputs="u", outputs="y").dataset
    assert np.allclose(dataset.u, u) and np.allclose(dataset.y, y)


def test_what_a_new_reader_raises_is_explained(toy_format, tmp_path):
    (tmp_path / "runs.toy").write_text('{"u": [1,\n')
    with pytest.raises(multiop.MultiopError, match="truncated, damaged or not a Toy file"):
        open_file(tmp_path / "runs.toy")


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("values.txt", "1 2 3")


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["stored"] = np.ones(3)


@pytest.mark.parametrize("write", [write_zip, write_hdf5])
def test_a_new_format_may_be_built_on_a_known_container(write, tmp_path, monkeypatch):
    toy = Format("Toy", lambda path: Contents({"toy": Array.of(np.ones(3))}))
    monkeypatch.setitem(FORMATS, ".toy", toy)
    write(tmp_path / "runs.toy")
    assert list(open_file(tmp_path / "runs.toy").arrays) == ["toy"]
