"""Roles as they are stored, as they are parsed, and as messages spell them."""

import numpy as np
import pytest

import multiop
from multiop.data.schema.roles import Roles, format_spec, role_arguments, split_spec
from multiop.errors import speaking_of_flags


def test_parsing_splits_each_spec_unless_the_file_has_it_whole():
    roles = Roles.given(outputs=["U:0", "U:1:sample,x", "p:0"], params="k", coords="X:")
    assert roles.parse({"U:0", "U:1"}).entries == (
        ("param", "k", None),
        ("output", "U:0", None),
        ("output", "U:1", ("sample", "x")),
        ("output", "p", ("0",)),
        ("coord", "X", ()),
    )


@pytest.mark.parametrize("dims", [None, (), ("sample", "Points:0", "x, mm")])
def test_a_spec_gives_back_its_name_and_dimensions(dims):
    assert split_spec(format_spec("U:0", dims), {"U:0"}) == ("U:0", dims)


def test_the_json_that_checkpoints_hash_is_unchanged():
    assert Roles.given(inputs="u:sample,x", outputs="y", periodic="x").model_dump_json() == (
        '{"inputs":["u:sample,x"],"params":[],"outputs":["y"],"coords":[],"periodic":{"x":null},"along":{},'
        '"group":null,"log":[],"labels":[]}'
    )


def test_two_variables_of_one_role_are_one_keyword_but_two_flags():
    specs = ("input", "a"), ("input", "b"), ("output", "y:x,sample")
    assert role_arguments(*specs) == "inputs=['a', 'b'], outputs='y:x,sample'"
    with speaking_of_flags():
        assert role_arguments(*specs) == "--input a --input b --output y:x,sample"


@pytest.mark.parametrize(
    ("roles", "in_python", "in_command"),
    [
        ({"outputs": ()}, "in outputs=", "one --output"),
        ({"periodic": "x"}, "Pass periodic={'x': PERIOD}.", "Pass --periodic x=PERIOD."),
        ({"periodic": "t"}, "inputs='NAME:sample,t'", "--input NAME:sample,t"),
        ({"along": {"s": "x"}}, "along={'s': 'x'} needs", "--along s=x needs"),
        ({"sample_id": "u"}, "use group=", "use --group"),
    ],
)
def test_a_refusal_speaks_in_the_callers_terms(roles, in_python, in_command):
    arrays = {"u": np.ones((3, 2)), "y": np.ones((3, 4)), "x": np.array([0, 1, 2, 9])}
    roles = {"inputs": "u:sample,s", "outputs": "y:sample,x"} | roles
    with pytest.raises(multiop.MultiopError) as python:
        multiop.OperatorData(arrays, **roles)
    with speaking_of_flags(), pytest.raises(multiop.MultiopError) as command:
        multiop.OperatorData(arrays, **roles)
    assert in_python in str(python.value) and "--" not in str(python.value)
    assert in_command in str(command.value)
