"""A model must be asked at points with the same columns and order as those that it was trained on."""

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.surrogate.inference.points import place_points, sample_meshes


def transposed_mesh():
    """A structured mesh whose axes are in another order than the output's, with a time between them."""
    random = np.random.default_rng(0)
    arrays = {"a": random.random(5), "X": random.random((5, 3, 4, 2)), "y": random.random((5, 4, 7, 3))}
    arrays["t"] = np.linspace(0, 1, 7)
    return multiop.OperatorData(arrays, params="a", outputs="y:sample,j,t,i", coords="X:sample,i,j,xy")


def shared_mesh():
    return multiop.OperatorData(problems.mesh_arrays(5), **problems.MESH)


@pytest.mark.parametrize("make", [problems.advection, problems.ragged, shared_mesh, transposed_mesh])
def test_points_are_those_of_training(make):
    data = make()
    layout = layout_of(data)
    (output,) = layout.description.outputs
    arrays = {name: variable.values for name, variable in data.dataset.variables.items()}
    points = place_points(layout, output, output.dims, sample_meshes(layout, arrays), torch.device("cpu"))
    np.testing.assert_array_equal(points.positions, layout.points(output, arrays))
    assert points.shape == output.shape


@pytest.mark.slow
def test_padding_spoils_no_gradient():
    arrays = problems.ragged_arrays(3, seed=1)
    given = {name: torch.tensor(arrays[name], requires_grad=True) for name in ("a", "x")}
    y = problems.fit(problems.ragged(), "mno", 2).to_torch()(given)["y"]
    np.testing.assert_array_equal(y.isnan(), np.isnan(arrays["x"]))
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(y.nansum(), list(given.values())))
