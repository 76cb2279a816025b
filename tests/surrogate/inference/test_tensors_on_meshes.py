import numpy as np
import problems
import pytest

import multiop

NODES = problems.mesh_arrays()["X"]
POINTS = np.array([[0.3, 0.4], [0.5, 0.5], [0.8, 0.1]])
LOADS = np.linspace(1, 2, 12)


def tensor(nodes, components):
    """Linear in the position and in the component's number, so that interpolation is exact."""
    return (1 + nodes @ [1, 2])[:, None] * np.arange(1, components + 1)


def fitted(components, model="ridge"):
    arrays = {"a": LOADS, "X": NODES, "s": LOADS[:, None, None] * tensor(NODES, components)}
    return problems.fit(multiop.OperatorData(arrays, params="a", outputs="s:sample,node,c", coords="X"), model, 2)


@pytest.mark.parametrize("components", [6, 7, 9])
def test_points_of_the_mesh_alone_give_every_component(components):
    surrogate, expected = fitted(components), 1.5 * tensor(POINTS, components)[None]
    np.testing.assert_allclose(surrogate.predict({"a": [1.5]}, at=POINTS).s, expected, rtol=1e-6)
    np.testing.assert_allclose(surrogate.predict({"a": [1.5]}, at=POINTS[0]).s, expected[:, :1], rtol=1e-6)
    np.testing.assert_allclose(surrogate.to_torch()({"a": [1.5]}, at=POINTS)["s"], expected, rtol=1e-6)


def test_a_mesh_free_model_gives_every_component_too():
    surrogate = fitted(6, "mno")
    on_nodes = surrogate.predict({"a": [1.5]}).s.values[:, :5]
    np.testing.assert_allclose(surrogate.predict({"a": [1.5]}, at=NODES[:5]).s, on_nodes, rtol=1e-4)
    np.testing.assert_allclose(surrogate.to_torch()({"a": [1.5]}, at=NODES[:5])["s"], on_nodes, rtol=1e-4)


def test_an_unnamed_time_of_that_length_still_takes_a_column():
    surrogate, at = fitted(6), np.column_stack([np.full(3, 2.5 / 6), POINTS])
    expected = 1.5 * 3.5 * tensor(POINTS, 1).T
    np.testing.assert_allclose(surrogate.predict({"a": [1.5]}, at=at).s, expected, rtol=1e-6)
    np.testing.assert_allclose(surrogate.to_torch()({"a": [1.5]}, at=at)["s"], expected, rtol=1e-6)
