import mesh_studies
import numpy as np
import pytest
import pyvista
from launching import torchrun
from mesh_studies import design, designs, fit

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.training.checkpoints import Checkpoints

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*unlike those of training")]


def error_of(surrogate, meshes, name="U"):
    return surrogate.evaluate(meshes)["outputs"][name]["relative_l2"]


def saved(meshes, folder):
    folder.mkdir()
    for number, mesh in enumerate(meshes):
        mesh.save(folder / f"run_{number}.vtu")
    return folder


def test_holes_may_come_and_go():
    def study(first):
        return [design(seed, holes=seed % 3) for seed in range(first, first + 30)]

    surrogate = fit(study(0), model="auto", steps=500)
    assert surrogate.describe()["training"]["chosen"] == {"U": "mesh-mno", "p": "mesh-mno"}
    assert error_of(surrogate, study(100)[:6]) < 0.05
    with pytest.raises(MultiopError, match="cannot be morphed"):
        fit(study(0)[:6], model="morph", options={})


def test_structured_meshes_are_learned_between_their_nodes_too():
    def rectangle(seed, cells):
        width, speed = np.random.default_rng(seed).uniform([0.8, 1], [1.2, 2])
        grid = pyvista.ImageData(dimensions=(cells + 1, cells + 1, 1), spacing=(width / cells, 1 / cells, 1))
        grid = grid.cast_to_unstructured_grid()
        grid["U"] = np.sin(3 * speed * grid.points[:, 0]) + np.cos(5 * grid.points[:, 1])
        grid.field_data["speed"] = [speed]
        return grid

    surrogate = fit([rectangle(seed, 12) for seed in range(24)], outputs=["U"], steps=700)
    assert error_of(surrogate, [rectangle(seed, 24) for seed in (100, 101, 102)]) < 0.05


def test_units_change_nothing():
    def in_other_units(mesh):
        other = mesh.scale(1000).translate((5000, -300, 0))
        other["U"], other.field_data["speed"] = mesh["U"] * 1e-6, mesh["speed"] * 3.6
        return other

    meshes, new = designs(8), design(100)
    plain, scaled = (
        fit(study, outputs=["U"], steps=20, optimizer="adamw") for study in (meshes, [*map(in_other_units, meshes)])
    )
    assert mesh_studies.relative_error(scaled.predict(in_other_units(new))["U"] * 1e6, plain.predict(new)["U"]) < 0.02


def test_auto_morphs_designs_that_stretch_one_mesh(tmp_path):
    def stretched(seed):
        width, height = np.random.default_rng(seed).uniform(1, 2, 2)
        mesh = mesh_studies.square_with_holes([np.array([0.5, 0.5])]).scale((width, height, 1))
        mesh["T"] = 1 + np.sin(mesh.points[:, 0]) * mesh.points[:, 1] * width
        return mesh

    fit([stretched(seed) for seed in range(25)], ["T"], (), model="auto", steps=50).save(tmp_path / "m.safetensors")
    surrogate = multiop.load(tmp_path / "m.safetensors")
    result = surrogate.evaluate([stretched(seed) for seed in range(100, 110)])["outputs"]["T"]
    assert surrogate.describe()["model"] == "morph"
    assert result["relative_l2"] < 1e-3 and result["coverage"] > 0.5


@pytest.mark.parametrize("model", ["mesh-mno", "morph"])
def test_an_input_field_is_read_from_near_and_far(model, tmp_path):
    def loaded(seed):
        mesh, random = design(seed), np.random.default_rng(seed)
        level, slope = random.normal(size=2)
        mesh.cell_data["load"] = 3 + level + slope * np.sin(4 * mesh.cell_centers().points[:, 0])
        mesh.point_data["T"] = 3 + level + slope * np.sin(4 * mesh.points[:, 0]) / 2
        return mesh

    options = {} if model == "morph" else mesh_studies.QUICK["options"]
    fit([loaded(seed) for seed in range(25)], ["T"], (), "load", model=model, options=options).save(tmp_path / "m")
    assert error_of(multiop.load(tmp_path / "m"), [loaded(seed) for seed in range(100, 105)], "T") < 0.05


def test_a_load_in_other_places_of_one_mesh_is_another_run():
    meshes = [pyvista.Plane(i_resolution=8, j_resolution=8).cast_to_unstructured_grid() for _ in range(4)]
    for mesh, centre in zip(meshes, [(-1, -1, 0), (-1, 1, 0), (1, -1, 0), (1, 1, 0)], strict=True):
        mesh["q"] = mesh["T"] = np.square(4 * mesh.points - centre).sum(axis=1)
    assert fit(meshes, ["T"], (), "q", steps=1).describe()["training"]["samples"] == 4


def test_each_number_has_its_own_error_and_a_constant_field_has_no_variation():
    meshes = designs(14)
    for mesh, noise in zip(meshes, np.random.default_rng(0).uniform(1, 2, 14), strict=True):
        mesh.field_data["noise"], mesh["c"] = [1e-3 * noise], np.full(mesh.n_points, 5.0)
    surrogate = fit(meshes[:12], ["c", "drag", "noise"], steps=1)
    errors = surrogate.describe()["training"]["errors"]
    assert errors["drag"]["kernel"] < errors["noise"]["kernel"] / 2
    result = surrogate.evaluate(meshes[12:])
    assert result["outputs"]["c"]["variation_error"] is None and result["variation_error"] < 3


def test_a_mesh_that_cannot_be_used_does_not_stop_a_batch(tmp_path):
    folder = saved(designs(6), tmp_path / "runs")
    surrogate = fit(designs(6), steps=1)
    (folder / "run_1.vtu").write_text("")
    with pytest.warns(MultiopWarning, match="1 of 6 meshes cannot be used"):
        facts = surrogate.predict_to(tmp_path / "predicted" / "{}.vtu", folder)
    assert len(facts["files"]) == 5 and facts["failed"][0]["name"] == "run_1"


def test_point_clouds_are_learned_from_their_neighbours():
    def cloud(seed):
        points = np.random.default_rng(seed).random((60, 2))
        mesh = pyvista.PolyData(np.c_[points, np.zeros(60)])
        mesh["crowding"] = np.exp(-np.square(points - points[:, None]).sum(axis=2) / 0.03).sum(axis=1)
        return mesh

    surrogate = fit([cloud(seed) for seed in range(30)], ["crowding"], ())
    assert error_of(surrogate, [cloud(seed) for seed in range(100, 105)], "crowding") < 0.05


def test_a_symmetry_is_found_only_where_the_runs_have_it():
    def study(first, count):
        meshes = designs(count, first)
        for mesh in meshes:
            # Nothing but the inlet tells left from right.
            mesh["U"] = mesh["U"] * (1 + mesh.points[:, :1])
        return meshes

    surrogate = fit(study(0, 24), ["U"], steps=310)
    assert surrogate.describe()["training"]["mirrored_axes"] == ["y"]
    assert error_of(surrogate, study(100, 5)) < 0.02


def test_a_level_that_follows_the_parameters_does_not_hide_the_pattern():
    def heated(seed, faster=0):
        mesh = design(seed, holes=1 + seed % 2)
        mesh.field_data["speed"] = mesh["speed"] + faster
        mesh["T"] = 300 * mesh["speed"] ** 2 + np.linalg.norm(mesh["U"], axis=1)
        return mesh

    surrogate = fit([heated(seed) for seed in range(24)], ["T"])
    assert surrogate.evaluate([heated(seed) for seed in range(100, 106)])["outputs"]["T"]["rmse"] < 0.15
    further = fit([heated(seed, 2) for seed in range(30, 46)], ["T"], steps=100, init=surrogate, options={})
    assert further.evaluate([heated(seed, 2) for seed in range(100, 106)])["outputs"]["T"]["rmse"] < 0.5


def test_a_causal_study_of_meshes_is_refused_when_it_is_read():
    with pytest.raises(MultiopError, match="Leave out causal"):
        multiop.read(designs(2), outputs="U", causal="t")


def test_bad_runs_are_named_and_left_out():
    meshes = designs(14)
    meshes[2]["U"] *= 1e7
    meshes[5].point_data.remove("U")
    meshes[7] = meshes[7].scale(1000)
    meshes[9] = meshes[0].copy()
    meshes[11]["U"] *= 0
    meshes[11]["p"] *= 0
    with pytest.warns(MultiopWarning) as warned:
        training = fit(meshes, steps=1).describe()["training"]
    causes = {run["sample"]: run["cause"] for run in training["named_runs"] if run["left_out"]}
    assert list(causes) == [2, 5, 7, 9, 11] and training["samples"] == 9 and "same everywhere" in causes[11]
    assert "span of U" in causes[2] and "'U'" in causes[5] and "units" in causes[7] and "repeats" in causes[9]
    assert "4 of 14 runs failed" in str(warned[0].message)


def test_too_few_runs_and_models_of_arrays_are_refused():
    with pytest.raises(MultiopError, match="at least 4 runs"):
        fit(designs(3))
    with pytest.raises(MultiopError, match="must be one of 'auto', 'mesh-mno', 'morph'"):
        fit(designs(4), model="kernel")


def test_only_held_out_runs_are_scored():
    meshes = designs(10)
    result = fit(meshes, steps=1, holdout=0.3).evaluate(meshes)
    assert result["holdout_only"] and result["samples"] == 3


def test_training_goes_on_from_an_earlier_model():
    earlier, new = fit(designs(12), steps=200), designs(4, first=100)
    before = error_of(earlier, new)
    further, afresh = (fit(designs(12, first=20), steps=20, **how) for how in ({"init": earlier, "options": {}}, {}))
    assert error_of(further, new) < error_of(afresh, new) / 2
    assert error_of(earlier, new) == before


def test_a_killed_fit_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    meshes, stored = designs(6), {"checkpoint": tmp_path / "state", "checkpoint_every": 15}
    after_step = Checkpoints.after_step

    def killed(checkpoints, budget, *others):
        after_step(checkpoints, budget, *others)
        if budget.steps_taken == 20:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Checkpoints, "after_step", killed)
        fit(meshes, steps=40, **stored)
    fit(meshes, steps=40, resume=True, **stored).save(tmp_path / "resumed")
    fit(meshes, steps=40).save(tmp_path / "whole")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_two_processes_train_one_model(run, tmp_path):
    saved(designs(12), tmp_path / "runs")
    words = ["--param", "speed", "--output", "U", "--model", "mesh-mno", "--steps", 150, "--batch-size", 64]
    ended = torchrun("-m", "multiop", "train", "runs", *words, "-o", "two.safetensors")
    assert ended.returncode == 0, ended.stderr
    assert error_of(multiop.load(tmp_path / "two.safetensors"), designs(3, first=100)) < 0.1
