"""Where each sample came from, and what stays with a variable on its way."""

from dataclasses import replace

import numpy as np
import pytest

from multiop.data.build.axis_names import name_axes
from multiop.data.contents import Array, Contents
from multiop.data.files.file_set import FileSet
from multiop.data.files.toml_spec import Job, Selection
from multiop.data.schema.read_spec import ReadSpec
from multiop.data.schema.roles import Roles


def file_set_of(files, recipe, **selection):
    def axes_of(contents, roles):
        return {variable.name: variable.dims for variable in name_axes(contents, roles)}

    return FileSet(files, Job([], recipe, Selection(**selection)), "train", axes_of, None)


def test_origins_name_the_file_and_the_place_in_it():
    files = [
        Contents({"k": Array.of(np.ones(count)), "y": Array.of(np.ones((count, 4)))}, origin)
        for origin, count in (("a", 3), ("b", 1), ("c", 2))
    ]
    file_set = file_set_of(files, ReadSpec(roles=Roles.given(params="k", outputs="y")), test=(1, 4))
    assert [(origin.file, origin.place) for origin in file_set.origins()] == [
        ("a", 0),
        ("a", 2),
        ("b", None),
        ("c", 1),
    ]


@pytest.mark.parametrize("keys", [{}, {"one_sample_per_file": True}, {"sample_dims": ("run",)}])
def test_a_declared_vector_stays_one(keys):
    dims = ("run", "x", "component")
    arrays = {"k": Array.of(np.ones(2), dims[:1]), "v": replace(Array.of(np.ones((2, 8, 3)), dims), is_vector=True)}
    recipe = ReadSpec(roles=Roles.given(params="k", outputs="v"), **keys)
    contents, _ = file_set_of([Contents(arrays), Contents(arrays)], recipe).whole()
    assert contents["v"].is_vector and not contents["k"].is_vector
