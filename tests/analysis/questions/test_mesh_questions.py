"""Plates of any width and height, each with its own mesh, whose temperature is T = x y."""

import sys

import numpy as np
import paths
import pytest

import multiop
from multiop.analysis.questions.meshes.response import ResponseSurface
from multiop.analysis.questions.syntax import as_quantities

pytestmark = pytest.mark.filterwarnings("ignore::multiop.MultiopWarning")

SOLVER = """import sys
width, height = map(float, sys.argv[1:3])
nx, ny = round(6 * width), round(6 * height)
points = [(width * i / nx, height * j / ny) for j in range(ny + 1) for i in range(nx + 1)]
lines = ["# vtk DataFile Version 3.0", "plate", "ASCII", "DATASET STRUCTURED_GRID", f"DIMENSIONS {nx + 1} {ny + 1} 1"]
lines += [f"POINTS {len(points)} double", *(f"{x} {y} 0" for x, y in points), f"POINT_DATA {len(points)}"]
lines += ["SCALARS T double", "LOOKUP_TABLE default", *(str(x * y) for x, y in points)]
open(sys.argv[3] + "/result.vtk", "w").write("\\n".join(lines) + "\\n")
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    (folder / "solve.py").write_text(SOLVER)
    command = [sys.executable, str(folder / "solve.py"), "{width}", "{height}", "{folder}"]
    designs = multiop.suggest(count=16, vary={"width": (1, 2), "height": (1, 2)})
    multiop.run_designs(designs, folder / "runs", command)
    data = multiop.read(folder / "runs", outputs="T")
    assert [variable.name for variable in data.task.with_role("param")] == ["width", "height"]
    return multiop.fit(data, model="morph", steps=1, progress=False), folder / "runs", command


def test_further_runs_are_suggested_with_or_without_the_meshes(study, tmp_path):
    surrogate, runs, _ = study
    surrogate.save(tmp_path / "m.safetensors")
    more = multiop.suggest(multiop.load(tmp_path / "m.safetensors"), count=5)
    assert list(more) == ["width", "height"] and all(((own > 1) & (own < 2)).all() for own in more.values())
    near = multiop.suggest(surrogate, count=4, quantities="top=max(T)", event="top>2.5", data=runs)
    np.testing.assert_allclose(near["width"] * near["height"], 2.5, atol=0.15)
    with pytest.raises(multiop.MultiopError, match="keeps none"):
        multiop.suggest(surrogate, count=4, quantities="top=max(T)")


def test_a_peak_is_followed_on_a_body_that_grows_and_a_repeated_design_counts_once(study):
    surrogate, runs, _ = study
    found = multiop.optimize(surrogate, minimize="top=max(T)", fixed={"height": 1.5}, meshes=runs)
    assert found["best"]["width"] < 1.1
    assert found["quantities"]["top"] == pytest.approx(1.5 * found["best"]["width"], rel=0.02)
    surface = ResponseSurface(surrogate, as_quantities("top=max(T)"), [], progress=False)
    rows = surface.measure(runs, predicts_unsolved=False)
    assert len(surface.table(rows + rows)["width"]) == len(rows)


def test_the_errors_of_two_components_do_not_cancel_in_their_difference():
    path = paths.FIXTURES / "meshes-v2" / "mesh-mno.safetensors"
    formulas = ["first=mean(U[0])", "second=mean(U[1])", "gap=mean(U[0]-U[1])"]
    found = multiop.predict_quantities(multiop.load(path), path.with_suffix(".vtu"), formulas, interval=0.9)
    first, second, gap = (found[f"{name}_upper"] - found[name] for name in ("first", "second", "gap"))
    np.testing.assert_allclose(gap, np.hypot(first, second), rtol=1e-4)
    assert (first > 0).all()


def test_quantities_are_those_of_each_mesh(study):
    surrogate, runs, _ = study
    formulas = ["area=volume(T)", "heat=integral(T)", "rim=integral(1 + 0*T[outer])", "push=force(T[outer])[0]"]
    found = multiop.predict_quantities(surrogate, runs, formulas, interval=0.9)
    width, height = found.width, found.height
    np.testing.assert_allclose(found.area, width * height, rtol=1e-5)
    np.testing.assert_allclose(found.rim, 2 * (width + height), rtol=1e-5)
    np.testing.assert_allclose(found.heat, (width * height) ** 2 / 4, rtol=0.02)
    np.testing.assert_allclose(found.push, width * height**2 / 2, rtol=0.02)
    assert (found.heat_lower < found.heat).all() and (found.heat < found.heat_upper).all()
    assert multiop.evaluate_quantities(surrogate, runs, "peak=max(T)")["peak"]["relative_l2"] < 0.02


def test_the_commands_take_quantities_of_meshes(study, run):
    surrogate, runs, _ = study
    surrogate.save("m.safetensors")
    peak = ["--quantity", "peak=max(T)"]
    assert run("predict", "m.safetensors", runs, *peak, "-o", "p.csv", "--json").json["samples"] == 16
    assert "By quantity" in run("evaluate", "m.safetensors", runs, *peak).out
    assert "--meshes runs" in run("sensitivity", "m.safetensors", *peak, status=2).err
    ranges = ["--vary", "width=1.1:1.9", "--vary", "height=1.1:1.9", "--meshes", runs, "--json"]
    total = run("sensitivity", "m.safetensors", *peak, *ranges).json["total"]["peak"]
    assert total == pytest.approx({"width": 0.506, "height": 0.506}, abs=0.02)
    found = run("propagate", "m.safetensors", "--event", "max(T)/height>1.7", *ranges).json
    assert found["probability"] == pytest.approx(0.25, abs=0.02)


def test_the_loop_finds_the_shortest_rim_round_an_area(study):
    surrogate, runs, command = study
    problem = {"minimize": "width+height", "subject_to": "volume(T)>2.25"}
    found = multiop.optimize(surrogate, **problem, command=command, runs=4, path=runs)
    width, height = found["best"].values()
    assert found["verified"] and width * height > 2.25 and width + height < 3.01
