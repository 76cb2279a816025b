import mesh_studies
import numpy as np
import paths
import pytest
import pyvista
from mesh_studies import design, designs, relative_error

import multiop
from multiop import MultiopError, MultiopWarning

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def surrogate():
    return mesh_studies.fit(designs(40), outputs=("U", "p", "drag"), steps=700)


@pytest.fixture
def files(surrogate, tmp_path):
    """The surrogate and three new runs in the command's folder, with their speeds in a table."""
    surrogate.save(tmp_path / "m.safetensors")
    (tmp_path / "new").mkdir()
    rows = ["run,speed"]
    for number, mesh in enumerate(designs(3, first=100)):
        rows.append(f"run_{number},{mesh.field_data.pop('speed')[0]}")
        mesh.save(tmp_path / f"new/run_{number}.vtu")
    (tmp_path / "runs.csv").write_text("\n".join(rows))
    return ["m.safetensors", "new", "--table", "runs.csv"]


def test_new_designs_are_predicted_far_better_than_by_the_baselines(surrogate):
    result = surrogate.evaluate(designs(20, first=100))
    errors = surrogate.describe()["training"]["errors"]
    for name in ("U", "p"):
        assert result["outputs"][name]["relative_l2"] < errors[name]["nearest run"] / 4 < errors[name]["mean"]
    assert result["outputs"]["drag"]["relative_l2"] < 0.03


def test_intervals_cover_on_average_over_the_runs_that_are_left_out():
    # Six runs calibrate each fit, so one fit's share can be anywhere from 80 to 99%.
    train, test = designs(40), designs(20, first=100)
    results = [mesh_studies.fit(train, seed=seed).evaluate(test)["outputs"] for seed in range(5)]
    for name in ("U", "p"):
        assert 0.85 < np.mean([result[name]["coverage"] for result in results]) < 0.98


def test_evaluate_reports_the_plain_formulas(surrogate):
    mesh = design(100)
    predicted, errors = surrogate.predict(mesh), surrogate.evaluate(mesh)["outputs"]
    roots = np.sqrt(mesh.compute_cell_sizes()["Area"])
    assert errors["U"]["relative_l2"] == pytest.approx(relative_error(predicted["U"], mesh["U"]), rel=1e-3)
    weighted = relative_error(predicted["p"] * roots, mesh["p"] * roots)
    assert errors["p"]["weighted_relative_l2"] == pytest.approx(weighted, rel=1e-3)


def test_renumbering_changes_nothing(surrogate):
    mesh = design(101)
    other, old_numbers = mesh_studies.renumbered(mesh)
    assert np.allclose(surrogate.predict(other)["U"], surrogate.predict(mesh)["U"][old_numbers], atol=1e-3)


def test_a_mesh_twice_as_fine_is_predicted_within_two_percent(surrogate):
    # Its nodes come twice as near to the hole as any of training did.
    assert surrogate.evaluate(designs(3, 100, spacing=0.035))["outputs"]["U"]["weighted_relative_l2"] < 0.02


def test_refining_a_mesh_leaves_the_answer_at_its_old_points(surrogate):
    assert not surrogate.describe()["speckled_outputs"]
    mesh = design(100)
    fine = mesh.extract_surface(algorithm=None).subdivide(1, "linear")
    fine.field_data["speed"] = mesh["speed"]
    own = [fine.find_closest_point(point) for point in mesh.points]
    assert relative_error(surrogate.predict(fine)["U"][own], surrogate.predict(mesh)["U"]) < 2e-3


@pytest.mark.parametrize("model", ["mesh-mno", "morph"])
def test_stored_files_predict_what_they_did_when_written(model):
    path = paths.FIXTURES / "meshes-v2" / f"{model}.safetensors"
    mesh = pyvista.read(path.with_suffix(".vtu"))
    predicted = multiop.load(path).predict(mesh, interval=0.9)
    for name in ("U", "p", "p_upper", "drag"):
        np.testing.assert_allclose(predicted[name], mesh[name], atol=2e-3)


def test_a_saved_surrogate_predicts_the_same(surrogate, tmp_path):
    surrogate.save(tmp_path / "m.safetensors")
    loaded, mesh = multiop.load(tmp_path / "m.safetensors"), design(100)
    first, second = (one.predict(mesh, interval=0.9) for one in (surrogate, loaded))
    for name in ("U", "p_upper", "drag", "drag_lower"):
        assert np.array_equal(first[name], second[name])
    assert (first["U_lower"] < first["U"]).all() and (first["U"] < first["U_upper"]).all()
    assert repr(loaded) == repr(surrogate)


@pytest.mark.parametrize(
    ("mesh", "params", "cause"),
    [
        (design(100, holes=2), None, "number of holes is 2, where training had 1"),
        (design(100).scale(1e-3), None, "largest x is 0.001"),
        (design(100), {"speed": 5}, "'speed' is 5"),
    ],
)
def test_an_unfamiliar_design_is_named_with_the_cause(surrogate, mesh, params, cause):
    with pytest.warns(MultiopWarning, match=cause):
        surrogate.predict(mesh, params=params)


def test_a_diverged_run_is_named_and_not_scored(surrogate):
    meshes = designs(3, first=100)
    meshes[1]["U"][5] = 1e9
    with pytest.warns(MultiopWarning, match=r"mesh_1.*seems to have diverged"):
        assert surrogate.evaluate(meshes)["samples"] == 2
    assert surrogate.evaluate(meshes, keep_failed=True)["worst_sample"] == 1


def test_what_a_surrogate_of_meshes_cannot_do_is_refused_plainly(surrogate, tmp_path):
    with pytest.raises(MultiopError, match="cannot be written as ONNX"):
        surrogate.export(tmp_path / "m.onnx")
    with pytest.raises(MultiopError, match="a volume in x, y, z, but those of the study are each a surface in x, y"):
        surrogate.predict(pyvista.ImageData(dimensions=(3, 3, 3)), params={"speed": 1.5})
    with pytest.raises(MultiopError, match=r"Put \{\} where"):
        surrogate.predict_to(tmp_path / "one.vtu", designs(2))


def test_the_commands_take_a_folder_and_its_table(files, run, surrogate, tmp_path):
    expected = surrogate.predict(design(101))
    run("predict", *files, "-o", "predicted/{}.vtu")
    written = pyvista.read(tmp_path / "predicted/run_1.vtu")
    assert np.allclose(written["U"][:, :2], expected["U"], atol=1e-5) and np.allclose(written["p"], expected["p"])
    assert run("evaluate", *files, "--json").json["samples"] == 3
    assert "in the 90% interval" in run("evaluate", *files).out
    assert "nearest run" in run("inspect", "m.safetensors").out
    facts = run("predict", "m.safetensors", "new/run_0.vtu", "--set", "speed=1.5", "-o", "one.vtu", "--json").json
    assert facts["files"] == ["one.vtu"] and 2.5 < facts["numbers"]["run_0"]["drag"] < 4.2
    assert "would be replaced" in run("predict", *files, "-o", "new/{}.vtu", status=2).err


def test_plots_and_reports_show_the_runs(files, run, tmp_path):
    run("plot", *files, "--sample", "worst", "-o", "worst.png")
    assert (tmp_path / "worst.png").read_bytes().startswith(b"\x89PNG")
    worst = run("report", *files, "-o", "report.html", "--json").json["worst_run"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert worst in page and page.count("data:image/png") == 2


def test_calibration_recovers_the_speed(surrogate):
    meshes = designs(2, first=100)
    speeds = [mesh.field_data.pop("speed")[0] for mesh in meshes]
    found = multiop.calibrate(surrogate, meshes)
    assert np.allclose(found["speed"], speeds, atol=0.03) and not found["speed_poorly_determined"].any()
