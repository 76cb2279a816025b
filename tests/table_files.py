"""Writing a table to a file, and comparing what is read from it."""

import numpy as np

from multiop.data.formats import open_file
from multiop.data.formats.table import members_of_families


def opened(folder, text, name="table.txt"):
    (folder / name).write_text(text, encoding="utf-8")
    return open_file(folder / name)


def assert_holds(contents, expected):
    """The listed variables are exactly the expected ones, with their values."""
    assert set(contents.arrays) - members_of_families(contents) == set(expected)
    for name, values in expected.items():
        assert contents[name].shape == np.shape(values), name
        np.testing.assert_array_equal(contents.load(name), values, err_msg=name)
