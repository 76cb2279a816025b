import numpy as np
import problems
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import multiop
from multiop.data.contents import Array
from multiop.data.geometry.interpolation import along_axis
from multiop.data.inspect.hints import advice
from multiop.data.operator_data import layout_of
from multiop.data.schema.axis import Axis


def zeros(**shapes):
    return {name: np.zeros(shape) for name, shape in shapes.items()}


def test_only_inputs_and_outputs_of_identical_shape_share_axes():
    arrays = zeros(u=(5, 8, 9), a=(5, 8, 9), y=(5, 8, 9), z=(5, 3, 9))
    dataset = multiop.OperatorData(arrays, inputs="u", params="a", outputs=["y", "z"]).dataset
    assert dataset.u.dims == dataset.y.dims
    assert set(dataset.u.dims) & {*dataset.a.dims, *dataset.z.dims} == {"sample"}


def test_variables_called_x_and_y_stay_variables():
    data = multiop.OperatorData(
        {"x": torch.ones(4, 6, 6, dtype=torch.bool), "y": torch.ones(4, 6, 6)}, inputs="x", outputs="y"
    )
    assert set(data.dataset.data_vars) == {"x", "y"} and data.dataset.x.dtype == np.float32


def test_samples_come_first_whatever_the_files_order():
    forcing = np.arange(12.0).reshape(3, 4)
    data = multiop.OperatorData({"F": forcing, "U": forcing[:2]}, inputs="F:y,sample", outputs="U:x,sample")
    assert np.array_equal(data.dataset.F, forcing.T)


def test_an_exact_name_wins_over_a_colon():
    data = multiop.OperatorData(zeros(**{"a:b": (4, 2), "c:d": (2, 4)}), inputs="a:b", outputs="c:d:x,sample")
    assert data.dataset["c:d"].shape == (4, 2)


def test_a_files_own_word_for_samples_is_found():
    dataset = xr.Dataset(
        {"u": (("x", "run"), np.zeros((6, 4))), "a": ("run", np.ones(4)), "y": (("x", "run"), np.ones((6, 4)))}
    )
    assert len(multiop.OperatorData(dataset, inputs="u", params="a", outputs="y")) == 4
    assert multiop.OperatorData(dataset, inputs="u", outputs="y:x,sample").dataset.u.dims == ("sample", "x")


def test_a_time_axis_is_never_taken_for_samples_unasked():
    dataset = xr.Dataset({name: (("t", "x"), np.ones((4, 6))) for name in "uy"}, {"t": np.arange(4) / 10})
    with pytest.raises(multiop.MultiopError, match="none clearly counts"):
        multiop.OperatorData(dataset, inputs="u", outputs="y")


def test_one_parameter_value_serves_every_sample():
    data = multiop.OperatorData(zeros(u=(5, 3), visc=(1, 1), y=(5, 2)), inputs="u", params="visc", outputs="y")
    assert data.dataset.visc.shape == (5, 1)


def test_a_period_defaults_to_the_points_times_their_spacing():
    arrays = zeros(u=(3, 8), y=(3, 8))
    roles = {"inputs": "u:sample,x", "outputs": "y", "periodic": "x"}
    assert layout_of(multiop.OperatorData(arrays, **roles)).axis("x").period == 1
    assert layout_of(multiop.OperatorData(arrays | {"x": 0.25 + np.arange(8) / 2}, **roles)).axis("x").period == 4


@pytest.mark.slow
def test_a_period_stored_with_both_ends_still_trains_as_a_ring():
    arrays = problems.advection_arrays(200)
    closed = {name: np.concatenate([arrays[name], arrays[name][..., :1]], axis=-1) for name in "uy"}
    data = multiop.OperatorData(
        arrays | closed | {"x": np.linspace(0, 1, 17)}, **problems.ADVECTION | {"periodic": {"x": 1}}
    )
    y = problems.fit(data, "local-mno", 100).predict(data).y.values
    assert np.allclose(y[..., 0], y[..., -1], atol=1e-5)


def with_value(name, value):
    arrays = problems.advection_arrays(6)
    arrays[name][4, 0] = value
    return arrays


@pytest.mark.parametrize(
    ("arrays", "roles", "message"),
    [
        (
            zeros(F=(200, 100), U=(100, 100)),
            {"inputs": "F", "outputs": "U"},
            "'U' has 100 samples but 'F' has 200.*F:f1,sample",
        ),
        (zeros(u0=(3, 2), y=(3, 2)), {"inputs": "U0", "outputs": "y"}, "Did you mean 'u0'"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u"}, "No output"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u", "outputs": "u"}, "given twice"),
        (zeros(u=(0, 2), y=(0, 2)), {"inputs": "u", "outputs": "y"}, "is empty"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u:sample", "outputs": "y"}, "one name for each axis"),
        (zeros(u=(3, 2), y=(3, 4)), {"inputs": "u:sample,x", "outputs": "y:sample,x"}, "along={'OTHER': 'x'}"),
        (zeros(x=(3, 2), y=(3, 2)), {"inputs": "x:sample,x", "outputs": "y"}, "both a dimension and"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u", "outputs": "y", "periodic": "x"}, "no dimension 'x'"),
        (zeros(u=(3, 2), y=(3, 4, 4), X=(4,)), {"inputs": "u", "outputs": "y", "coords": "X"}, "Cannot tell which"),
        (zeros(y=(3, 2)) | {"u": -np.ones((3, 2))}, {"inputs": "u", "outputs": "y", "log": "u"}, "positive or zero"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u", "outputs": "y", "vectors": "u,y"}, "need one role"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u", "outputs": "y", "vectors": "Y"}, "Did you mean 'y'"),
        (zeros(y=(3, 2)) | {"u": np.full((3, 2), "a")}, {"inputs": "u", "outputs": "y"}, "text or objects such as 'a'"),
        (zeros(y=(3, 2)) | {"u": np.ones((3, 2), complex)}, {"inputs": "u", "outputs": "y", "log": "u"}, "complex"),
        (zeros(y=(4, 2)) | {"a": ["1", "2", "x", "3"]}, {"params": "a", "outputs": "y"}, "mixes numbers with text"),
        (zeros(y=(3, 2)) | {"a": ["x", "", "z"]}, {"params": "a", "outputs": "y"}, "missing in sample 1"),
        (zeros(u=(3, 2), y=(3, 2)), {"inputs": "u", "outputs": "y", "sample_id": "u"}, "use group="),
        (with_value("u", np.inf), problems.ADVECTION, "'u' is infinite.* in sample 4"),
        (with_value("u", np.nan), problems.ADVECTION, "'u' has a missing value .* in sample 4"),
        (with_value("c", np.nan), problems.ADVECTION, "'c' is missing .* sample 4"),
    ],
)
def test_refusals(arrays, roles, message):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.OperatorData(arrays, **roles)


def test_advice_spells_a_shared_axis_and_then_a_period():
    arrays = problems.advection_arrays()
    del arrays["x"]
    (hint,) = advice(multiop.OperatorData(arrays, inputs="u", outputs="y"))
    assert "--input u:sample,x --output y:sample,dim_1,x" in hint
    (hint,) = advice(multiop.OperatorData(arrays, inputs="u:sample,x", outputs="y:sample,dim_1,x"))
    assert "--periodic x" in hint and advice(problems.advection()) == []


@given(st.lists(st.floats(0.2, 1), min_size=4, max_size=12), st.lists(st.floats(0, 1), min_size=1), st.booleans())
def test_interpolation_is_exact_for_cubics_on_any_axis(steps, fractions, falls):
    nodes = np.cumsum(steps)[:: -1 if falls else 1]
    queries = (nodes.min() + np.ptp(nodes) * np.array(fractions)).clip(max=nodes.max())
    assert np.allclose(along_axis(Axis(nodes), queries) @ (nodes**3 - nodes), queries**3 - queries)


PICKS = st.builds(slice, st.none() | st.integers(-7, 7), st.none() | st.integers(-7, 7), st.integers(1, 3))


@given(PICKS, PICKS, PICKS, st.integers(-5, 4))
def test_lazy_views_compose_like_arrays(first, second, third, entry):
    values = np.arange(210).reshape(7, 5, 6)
    assert np.array_equal(Array.of(values)[first, entry, second][third].read(()), values[first, entry, second][third])
