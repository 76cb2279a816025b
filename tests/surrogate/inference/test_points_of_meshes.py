import numpy as np
import problems
import pytest
import torch

import multiop

LOADS = np.linspace(1, 2, 12)
GRID = np.stack(np.meshgrid(np.linspace(0, 1, 21), np.linspace(0, 1, 11), indexing="ij"), axis=-1).reshape(-1, 2)
PLATE = GRID[np.linalg.norm(GRID - 0.5, axis=1) > 0.25]
SOLID, HOLE = np.array([[0.12, 0.33], [0.86, 0.71]]), np.array([[0.5, 0.52]])


def plane(points):
    return LOADS[:, None] * (1 + points[..., 0] + 2 * points[..., 1])


def fitted(coords, values, model="ridge"):
    """`coords` has the coordinates by their names with dimensions."""
    arrays = {"a": LOADS, "p": values} | {spec.split(":")[0]: coord for spec, coord in coords.items()}
    data = multiop.OperatorData(arrays, params="a", outputs="p:sample,node", coords=list(coords))
    return problems.fit(data, model, 2)


@pytest.mark.parametrize("model", ["ridge", "mno"])
def test_a_point_in_a_hole_draws_a_warning(model):
    surrogate = fitted({"X:node,xy": PLATE}, plane(PLATE), model)
    surrogate.predict({"a": LOADS}, at=SOLID)
    points = np.vstack([SOLID, HOLE])
    with pytest.warns(multiop.MultiopWarning, match=r"1 of 3 points of 'X', such as \(0.5, 0.52\), .* in a hole"):
        surrogate.predict({"a": LOADS}, at=points)
    with pytest.warns(multiop.MultiopWarning, match="in a hole"):
        surrogate.evaluate({"a": LOADS + 0.01, "X": points, "p": plane(points)})


@pytest.mark.slow
@pytest.mark.parametrize("model", ["ridge", "mno"])
def test_the_hole_of_a_deforming_mesh_does_too(model):
    meshes = PLATE * (1 + 0.02 * LOADS[:, None, None])
    surrogate = fitted({"X:sample,node,xy": meshes}, plane(meshes), model)
    surrogate.predict({"a": LOADS, "X": meshes}, at=SOLID)
    with pytest.warns(multiop.MultiopWarning, match="in a hole"):
        surrogate.predict({"a": LOADS, "X": meshes}, at=HOLE)


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("height", [0, 0.1])
def test_a_flat_mesh_with_a_constant_third_coordinate(separate, height):
    units, zeros = np.array([1000, 1000, 1]), np.array([4.5e5, 5.4e6, height])
    nodes, points = (np.pad(part, [(0, 0), (0, 1)]) * units + zeros for part in (GRID, SOLID))
    coords = dict(zip(["x:node", "y:node", "z:node"], nodes.T, strict=True)) if separate else {"X:node,xyz": nodes}
    surrogate = fitted(coords, plane(GRID))
    np.testing.assert_allclose(surrogate.predict({"a": LOADS}, at=points).p, plane(SOLID), rtol=1e-6)
    at = torch.tensor(points, requires_grad=True)
    surrogate.to_torch()({"a": [1.0]}, at=at)["p"].sum().backward()
    np.testing.assert_allclose(at.grad, [[1e-3, 2e-3, 0]] * 2, atol=1e-8)
    with pytest.warns(multiop.MultiopWarning, match="outside the range"):
        surrogate.predict({"a": LOADS}, at=points + np.array([0, 0, 5]))


def test_each_component_has_its_own_range():
    surrogate = fitted({"X:node,xy": GRID * [100, 1]}, plane(GRID), "mno")
    with pytest.warns(multiop.MultiopWarning, match="outside the range"):
        surrogate.predict({"a": LOADS}, at=[[50, 1.5]])


def test_the_two_sides_of_a_crack_keep_their_values_when_the_nodes_are_rounded():
    lips = GRID[(GRID[:, 1] == 0.5) & (GRID[:, 0] < 0.5)]
    nodes = np.vstack([GRID, lips]) * np.pi
    is_above = np.append(GRID[:, 1] > 0.5, np.full(len(lips), True))
    values = LOADS[:, None] * (1 + is_above)
    surrogate, rounded = fitted({"X:node,xy": nodes}, values), np.char.mod("%.5g", nodes).astype(float)
    assert surrogate.evaluate({"a": 0.99 * LOADS, "X": rounded, "p": 0.99 * values})["relative_l2"] < 1e-6
    np.testing.assert_allclose(surrogate.predict({"a": LOADS}, at=rounded).p, values, rtol=1e-6)
    np.testing.assert_allclose(surrogate.to_torch()({"a": LOADS}, at=rounded)["p"][:, -10:], values[:, -10:], rtol=1e-6)
    with pytest.warns(multiop.MultiopWarning, match="as along a crack"):
        surrogate.predict({"a": LOADS}, at=rounded[::-1])


@pytest.mark.slow
@pytest.mark.parametrize("length", [10, 1000])
def test_a_deforming_mesh_in_another_order_draws_a_warning(length):
    meshes = GRID * np.column_stack([np.full(12, length), 1 + 0.1 * LOADS])[:, None]
    surrogate = fitted({"X:sample,node,xy": meshes}, plane(GRID))
    np.testing.assert_allclose(surrogate.predict({"a": LOADS, "X": meshes}).p, plane(GRID), rtol=1e-6)
    flipped, swapped = np.arange(len(GRID)).reshape(21, 11)[:, ::-1].ravel(), np.arange(len(GRID))
    swapped[[30, 200]] = 200, 30
    for order in (flipped, swapped):
        mixed = np.concatenate([meshes[:-1], meshes[-1:, order]])
        with pytest.warns(multiop.MultiopWarning, match="in another order"):
            surrogate.predict({"a": LOADS, "X": mixed})
        with pytest.raises(multiop.MultiopError, match="each sample has its own points"):
            fitted({"X:sample,node,xy": mixed}, plane(GRID))


@pytest.mark.slow
def test_a_deforming_mesh_may_have_a_variable_for_each_component_and_a_constant_one():
    meshes = GRID * (1 + 0.1 * LOADS[:, None, None])
    columns = {"x": 1.7e9 + 60 * meshes[..., 0], "y": 1e-9 * meshes[..., 1], "z": np.zeros(meshes.shape[:2])}
    surrogate = fitted({f"{name}:sample,node": column for name, column in columns.items()}, plane(meshes))
    at = np.column_stack([1.7e9 + 60 * SOLID[:, 0], 1e-9 * SOLID[:, 1], [0, 0]])
    expected = surrogate.predict({"a": LOADS} | columns).p.values
    found = surrogate.predict({"a": LOADS} | columns, at=at).p
    np.testing.assert_allclose(expected, plane(meshes), rtol=0.02)
    np.testing.assert_allclose(found, plane(SOLID), rtol=0.02)


def test_training_further_compares_points_whatever_their_zero():
    def data(start):
        return problems.heat(12, seed=round(start) % 7, times=problems.TIMES).dataset.assign_coords(
            t=start + 60 * np.arange(4)
        )

    first = problems.fit(multiop.OperatorData(data(1.7e9), **problems.HEAT), "pod-mno", 2)
    with pytest.raises(multiop.MultiopError, match="other points"):
        problems.fit(multiop.OperatorData(data(1.7e9 + 60), **problems.HEAT), steps=2, init=first)


@pytest.mark.parametrize("stray", [np.nan, np.inf, 1e300])
def test_a_point_that_lies_nowhere_is_refused(stray):
    surrogate, points = fitted({"X:node,xy": GRID}, plane(GRID)), np.array([[stray, 0.5]])
    for answer in (surrogate.predict, surrogate.to_torch()):
        with pytest.raises(multiop.MultiopError):
            answer({"a": LOADS}, at=points)


@pytest.mark.parametrize(("model", "is_own"), [("ridge", False), ("mno", False), ("point-mno", True)])
def test_a_coordinate_on_a_log_scale_may_reach_zero(model, is_own, tmp_path):
    frequencies = np.append(0, np.geomspace(0.1, 1e4, 11))
    levels = np.append(np.log(0.1) - 1, np.log(frequencies[1:]))
    order = np.argsort(np.random.default_rng(0).random((len(LOADS), 12))) if is_own else np.arange(12)
    arrays = {"a": LOADS, "f": frequencies[order], "p": LOADS[:, None] * levels[order]}
    coords = "f:sample,node" if is_own else "f:node"
    data = multiop.OperatorData(arrays, params="a", outputs="p:sample,node", coords=coords, log="f")
    problems.fit(data, model, 2).save(tmp_path / "model.safetensors")
    surrogate, at = multiop.load(tmp_path / "model.safetensors"), np.array([0, 0.05, 2])
    found = surrogate.predict({"a": [1.5]}, at=at).p
    np.testing.assert_allclose(surrogate.to_torch()({"a": [1.5]}, at=at)["p"], found, atol=1e-4, equal_nan=False)
    if model == "ridge":
        np.testing.assert_allclose(found[0], 1.5 * (np.log([0.1, 0.1, 2]) - [1, 0.5, 0]), rtol=1e-5)
    with pytest.raises(multiop.MultiopError, match="positive or zero"):
        surrogate.predict({"a": [1.5]}, at=[-1.0])
