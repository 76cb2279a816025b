"""The language of quantities, on plain arrays."""

import numpy as np
import pytest
import xarray as xr

import multiop
from multiop.analysis.questions.fields.axes import Boundary, PointSet
from multiop.analysis.questions.fields.scope import Scope
from multiop.analysis.questions.fields.terms import Term, reader_of
from multiop.analysis.questions.quantities import compute, parse_condition, parse_quantity, terms_of
from multiop.analysis.questions.syntax import as_quantities
from multiop.data.operator_data import layout_of

T, X = np.array([0, 0.25, 0.5, 1.0]), (np.arange(20) + 0.5) / 20
A = np.array([1.0, 2.0])
S = A[:, None, None] * (1 + T[:, None]) * X


def value(text, arrays, **roles):
    data = multiop.OperatorData(arrays, **roles)
    terms = terms_of(layout_of(data), as_quantities(text))
    values = {name: data.dataset[name].values for name in data.dataset.data_vars}
    return list(compute(terms, reader_of(values), len(data)).values())[-1]


def on_grid(text):
    return value(text, {"a": A, "t": T, "x": X, "S": S}, params="a", outputs="S:sample,t,x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max(S)", 2 * X[-1] * A),
        ("min(S[t=1, x>0.9])", 2 * 0.925 * A),
        ("mean(S[t=1])", A),
        ("integral(S)", 0.75 * A),
        ("integral(S[t=0, 0.2<x<0.6])", 0.16 * A),
        ("integral(a + 0*S[t=0, x>=0.33])", 0.67 * A),
        ("S[t=0.75, x=0.31]", 1.75 * 0.31 * A),
        ("S[x=0.31][t=0.75]", 1.75 * 0.31 * A),
        ("max(integral(S, over=x))", A),
        ("sum(S[t=0])", 10 * A),
        ("integral(x*S[t=0, x>0.5])", (X[10:] ** 2).sum() / 20 * A),
        ("max((S^2)[t=0, x<0.1])", (0.075 * A) ** 2),
        ("volume(S[t=0]>0.5)", [0.5, 0.75]),
        ("volume(S[t=1])", [1, 1]),
        ("mean(S[t=0][S[t=0]>0.5])", [0.75, 1.25]),
        ("max(S[x+t<0.5])", 0.475 * A),
        ("norm(S[t=0])", np.sqrt((X**2).mean()) * A),
        ("rms(S[t=0])", np.sqrt((X**2).mean()) * A),
        ("max(a, 1.5) − 2·pi + a²", np.maximum(A, 1.5) - 2 * np.pi + A**2),
        ("force(S[t=0, x=1]) + force(S[t=0, x=0])", (X[-1] - X[0]) * A),
        (["top=max(S)", "top/a"], [2 * X[-1]] * 2),
    ],
)
def test_formulas_on_a_grid_agree_with_their_closed_forms(text, expected):
    assert on_grid(text) == pytest.approx(expected)


def test_a_selection_reads_only_its_points():
    data = multiop.OperatorData({"a": A, "t": T, "x": X, "S": S}, params="a", outputs="S:sample,t,x")
    (term,) = terms_of(layout_of(data), as_quantities("max(S[t=1, x>0.9])")).values()
    assert term.needs["S"].ravel().tolist() == [78, 79]


def test_a_periodic_axis_is_integrated_and_interpolated_all_the_way_round():
    x = np.arange(16) / 16 * 2 * np.pi
    arrays, roles = {"a": A, "x": x, "u": A[:, None] + np.cos(x)}, {"params": "a", "outputs": "u:sample,x"}
    assert value("integral(u)", arrays, **roles, periodic="x") == pytest.approx(2 * np.pi * A)
    assert value("u[x=-pi/16]", arrays, **roles, periodic="x") == pytest.approx(A + (1 + np.cos(x[1])) / 2)


def test_names_in_quotes_keep_every_character():
    arrays = {"a": A, "U:0": 3 * S[:, 0], "area  m²": 4 * S[:, 0]}
    found = value("""max(norm('U:0', "area  m²"))""", arrays, params="a", outputs=["U:0", "area  m²"])
    assert found == pytest.approx(5 * X[-1] * A)


@pytest.mark.parametrize("text", ["U:0", "max(U:0)", "mean(S.Mises)", "max(p[U:0>1])"])
def test_a_name_that_needs_quotes_is_said_to(text):
    with pytest.raises(multiop.MultiopError, match="quotes round a name"):
        parse_quantity(text)


def test_von_mises_is_the_same_in_every_layout_of_a_tensor():
    tensors = np.random.default_rng(0).normal(size=(2, 3, 3))
    tensors += tensors.transpose(0, 2, 1)
    deviator = tensors - np.trace(tensors, axis1=1, axis2=2)[:, None, None] * np.eye(3) / 3
    expected = np.sqrt(1.5 * (deviator**2).sum(axis=(1, 2)))
    foam = ["xx", "xy", "xz", "yy", "yz", "zz"]
    layouts = [
        (("i", "j"), tensors, {}),
        (("i",), tensors.reshape(2, 9), {}),
        (("i",), tensors[:, [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]], {}),
        (("i",), tensors[:, *np.triu_indices(3)], {"i": foam}),
    ]
    for dims, values, coords in layouts:
        dataset = xr.Dataset({"a": ("sample", A), "s": (("sample", *dims), values)}, coords)
        assert value("von_mises(s)", dataset, params="a", outputs="s") == pytest.approx(expected)
    assert value("s[xy] - s[i=yy]", dataset, params="a", outputs="s") == pytest.approx(values[:, 1] - values[:, 3])
    assert on_grid("von_mises(0, 0, a)") == pytest.approx(np.sqrt(3) * A)


@pytest.fixture(scope="module")
def plate():
    """Nodes of a 2 by 1 plate with a hole of radius 0.3, and a pressure a (1 + x) on them."""
    grid = np.stack(np.meshgrid(np.linspace(0, 2, 41), np.linspace(0, 1, 21)), axis=-1).reshape(-1, 2)
    angles = np.arange(40) / 40 * 2 * np.pi
    rim = [1, 0.5] + 0.3 * np.column_stack([np.cos(angles), np.sin(angles)])
    nodes = np.vstack([grid[np.linalg.norm(grid - [1, 0.5], axis=1) > 0.325], rim])
    arrays = {"a": A, "X": nodes, "p": A[:, None] * (1 + nodes[:, 0])}
    return lambda text: value(text, arrays, params="a", outputs="p:sample,node", coords="X:node,xy")


def test_a_point_set_is_measured_without_its_hole(plate):
    area = 2 - np.pi * 0.09
    assert plate("volume(p)") == pytest.approx([area, area], rel=0.005)
    assert plate("integral(p)") == pytest.approx(2 * area * A, rel=0.005)
    assert plate("p[x=0.33, y=0.21]") == pytest.approx(1.33 * A)
    assert plate("max(p[X[0]<0.52])") == pytest.approx(1.5 * A)
    assert plate("force(p[x=2])") == pytest.approx(3 * A)
    assert plate("force(p[y=0])") == pytest.approx(-4 * A)
    assert plate("integral(p[x=1])") == pytest.approx(2 * 0.4 * A)
    with pytest.raises(multiop.MultiopError, match="outside the mesh"):
        plate("p[x=1, y=0.5]")


def test_the_force_on_a_named_boundary_obeys_the_divergence_theorem():
    angles = np.arange(64) / 64 * 2 * np.pi
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    nodes = np.vstack([[0, 0], normals])
    wall = Boundary(np.arange(1, 65), np.full(64, 2 * np.pi / 64), normals)
    points = PointSet("node", np.arange(65), {"x": nodes[:, 0], "y": nodes[:, 1]}, boundaries={"wall": wall})
    scope = Scope({"p": Term.variable("p", [points], np.arange(65))})
    terms = {q.name: scope.define(q) for q in as_quantities(["f=force(p[wall])", "lift=f[y]", "m=mean(p['wall'])"])}
    found = compute(terms, reader_of({"p": (7 + nodes @ [2.0, -3.0])[None]}), 1)
    assert found["f"][0] == pytest.approx([2 * np.pi, -3 * np.pi])
    assert (found["lift"][0], found["m"][0]) == pytest.approx((-3 * np.pi, 7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('x')", "expected an operator"),
        ("eval('1')", "no function 'eval'"),
        ("max(s)", "Did you mean 'S'"),
        ("max(S", r"a comma or \)"),
        ("S[t=2]", "outside the points"),
        ("S[x>3]", "No point has x>3"),
        ("S[z=1]", "no coordinate 'z'"),
        ("S[x=a]", "plain number"),
        ("S[0]", "has none"),
        ("S[inlet]", "no component or boundary"),
        ("S[x<0.5]+S[x>0.5]", "different entries"),
        ("force(S[x=0.5])", "one boundary"),
        ("von_mises(S)", "3, 4, 6 or 9"),
        ("integral(a)", "single value"),
        ("a=max(S)", "name of a variable"),
        ("q=", "found its end"),
        ("1e999", "too large"),
        ("(" * 40 + "a" + ")" * 40, "nests more than"),
        (["q=a", "q=2*a"], "Two quantities"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(text, message):
    with pytest.raises(multiop.MultiopError, match=message):
        on_grid(text)


def test_names_and_conditions_are_told_from_the_signs_inside_a_formula():
    assert parse_quantity("peak stress = max(S[t=1])").name == "peak stress"
    assert parse_quantity("max(S[t=1])").name == "max(S[t=1])"
    condition = parse_condition("max(S[x>0.9]) ≤ 2*a")
    assert on_grid([condition.margin]) == pytest.approx((2 - 2 * X[-1]) * A)
    assert condition.holds(np.array([-1.0, 0.0])).tolist() == [False, True]
    for text in ("peak", "peak=3", "1<peak<2"):
        with pytest.raises(multiop.MultiopError, match="expected one"):
            parse_condition(text)
