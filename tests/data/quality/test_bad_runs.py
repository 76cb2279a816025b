"""Failed runs and duplicates are named and left out, and sound runs are kept."""

from pathlib import Path

import numpy as np
import problems
import pytest
import torch
import xarray as xr

import multiop
from multiop.data.quality.screening import Screening
from multiop.training.dataset import split
from multiop.training.loop import Run

X = np.linspace(0, 1, 40)
ROLES = {"params": "a", "outputs": "y"}


def study(count=60, seed=0):
    a = np.random.default_rng(seed).uniform(1, 2, (count, 2))
    return {"a": a, "y": 300 + 5 * a[:, :1] * np.sin(3 * a[:, 1:] * X)}


def found(arrays, *kinds, roles=ROLES):
    return [finding.sample for finding in Screening.of_data(multiop.OperatorData(arrays, **roles)).of_kind(*kinds)]


FAILURES = {
    "all NaN": lambda y: y * np.nan,
    "one infinity": lambda y: np.where(X == 1, np.inf, y),
    "huge": lambda y: y * 1e12,
    "a hundred times the variation": lambda y: 300 + 100 * (y - 300),
    "a spike": lambda y: np.where(X == 1, 1e5, y),
    "blows up, then NaN": lambda y: np.where(X < 0.8, y + np.exp(40 * X), np.nan),
    "oscillates": lambda y: y + 4 * (-1) ** np.arange(40),
    "never written": lambda y: 0 * y,
    "all sentinel": lambda y: np.full_like(y, -9999),
    "one sentinel": lambda y: np.where(X == 0, -999, y),
    "the least 16-bit integer": lambda y: np.where(X > 0.5, -32768, y),
    "grows a little, then NaN": lambda y: np.where(X < 0.6, y + 50 * X, np.nan),
    "never written, in another unit": lambda y: np.full_like(y, 27.0),
    "NetCDF's fill value": lambda y: np.where(X > 0.5, 9.96921e36, y),
}


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize(("count", "rows"), [(12, [7]), (60, [0, 21, 40])])
def test_a_failed_run_is_found(failure, count, rows):
    arrays = study(count)
    arrays["y"][rows] = FAILURES[failure](arrays["y"][rows])
    assert found(arrays, "failed") == rows


def test_runs_that_diverged_by_different_amounts_are_all_found():
    arrays = study()
    arrays["y"][[3, 9, 30, 31]] *= np.array([1e3, 1e30, 1e7, 1e200])[:, None]
    assert found(arrays, "failed") == [3, 9, 30, 31]


SOUND = {
    "smooth": lambda a: np.sin(a[:, :1] * X),
    "a resonance": lambda a: np.sin(3 * X) / np.hypot(1 - (a[:, :1] / 1.5) ** 2, 0.002),
    "decades": lambda a: 10 ** (8 * a[:, :1]) * np.sin(a[:, 1:] * X),
    "an ignition": lambda a: np.where(a[:, :1] > 1.75, 2000, 1) * np.sin(a[:, 1:] * X),
    "yield in a few runs": lambda a: np.maximum(a[:, :1] - 1.9, 0) * X,
    "a shock": lambda a: a[:, :1] * (a[:, 1:] - 1 > X),
    "a plume at three sensors": lambda a: np.exp(-((a[:, :1] - [1.2, 1.5, 1.8]) ** 2 + (a[:, 1:] - 1.5) ** 2) / 0.01),
    "a threshold across two parameters": lambda a: a[:, 1:] * X + 500 * X * (a[:, :1] * a[:, 1:] > 3.1),
    "a sweep of the frequency": lambda a: np.sin(2 * np.pi * X * (1 + 17 * (a[:, :1] - 1))),
    "one number": lambda a: a[:, 0] * a[:, 1],
    "no load in some runs": lambda a: np.maximum(a[:, :1] - 1.1, 0) * np.sin(a[:, 1:] * X),
}


@pytest.mark.parametrize("law", SOUND)
def test_sound_studies_lose_no_run(law):
    for seed in range(10):
        a = study(30 + 15 * seed, seed)["a"]
        assert found({"a": a, "y": SOUND[law](a)}, "failed", "copy", "conflict") == []


@pytest.mark.parametrize(("value", "law"), [(500, lambda a: a**2), (1e-4, lambda a: 1 / a)])
def test_an_extreme_run_that_its_parameter_explains_is_kept_and_named(value, law):
    a = np.append(study()["a"][:, 0], value)[:, None]
    arrays = {"a": a, "y": law(a) * np.sin(3 * X)}
    assert (found(arrays, "failed"), found(arrays, "extreme")) == ([], [60])


def test_a_regime_is_kept_among_idle_parameters_and_a_crash_beside_it_is_not():
    a = np.random.default_rng(0).uniform(0, 1, (100, 5))
    arrays, ignited = {"a": a, "y": 300 + 10 * a[:, 1:2] * X + 1500 * X * (a[:, :1] > 0.85)}, a[:, 0] > 0.85
    crashed = int(np.abs(a[:, 0] - 0.4).argmin())
    arrays["y"][crashed] *= 1e12
    assert (found(arrays, "failed"), found(arrays, "extreme")) == ([crashed], np.flatnonzero(ignited).tolist())


@pytest.mark.parametrize(
    "growth", [lambda past: 10 ** (3 + 8 * past) * (-1) ** np.arange(40), lambda past: 10 ** (2 + 200 * past) * X]
)
def test_a_limit_of_stability_is_no_regime(growth):
    arrays = study()
    unstable = arrays["a"][:, 0] > 1.88
    arrays["y"][unstable] += growth(arrays["a"][unstable, :1] - 1.88)
    assert found(arrays, "failed") == np.flatnonzero(unstable).tolist()


def test_an_output_on_a_log_scale_loses_no_run_however_many_decades_it_spans():
    for seed in range(10):
        a = study(30, seed)["a"]
        assert found({"a": a, "y": 10 ** (17 * a[:, 0] + a[:, 1])}, "failed", roles=ROLES | {"log": "y"}) == []


@pytest.mark.parametrize("number", [-1e30, -32768, 1e10, -99])
def test_a_sentinel_in_a_parameter_is_found(number):
    arrays = study()
    arrays["a"][[4, 50], 1] = number
    assert found(arrays, "failed") == [4, 50]


def test_round_numbers_in_a_sweep_are_no_sentinels():
    a = np.array([1e8, 1e9, 5e9, 1e10, 2e10, 7e10])
    assert found({"a": a, "y": 1e10 / a[:, None] * X}, "failed", "copy", "conflict") == []


def test_a_run_of_zeros_has_failed_unless_it_has_no_load():
    a = np.random.default_rng(0).uniform(1, 2, (60, 2))
    a[[3, 9]] = [1.5, 1.4], [1.3, 1.7]
    a[20, 0] = 0
    y = a[:, :1] * np.sin(6 * a[:, 1:] * X)
    y[[3, 9]] = 0
    assert found({"a": a, "y": y}, "failed") == [3, 9]


@pytest.mark.slow
@pytest.mark.parametrize("blank", [np.nan, np.inf])
def test_a_failed_run_may_lack_its_inputs_and_points_too(blank):
    for arrays, roles in (
        (problems.advection_arrays(30), problems.ADVECTION),
        (problems.ragged_arrays(30), problems.RAGGED),
    ):
        for values in arrays.values():
            if len(values) == 30:
                values[7] = blank if values is arrays["y"] else np.nan
        with pytest.warns(multiop.MultiopWarning, match="1 of 30 runs failed"):
            surrogate = problems.fit(multiop.OperatorData(arrays, **roles), steps=2, holdout=0.2)
            result = surrogate.evaluate(arrays)
        assert result["samples"] == 6 and np.isfinite(result["variation_error"])


def test_a_run_of_a_long_table_is_named_by_its_id(run):
    arrays = study(12)
    arrays["y"][5] *= 1e9
    rows = [
        f"run{112 + number},{a},{b},{x},{value}"
        for number, ((a, b), y) in enumerate(zip(*arrays.values(), strict=True))
        for x, value in zip(X, y, strict=True)
    ]
    Path("long.csv").write_text("\n".join(["case,a,b,x,y", *rows]))
    flags = "--param", "a", "--param", "b", "--coord", "x", "--output", "y", "--sample-id", "case", "--model", "ridge"
    assert "sample 5 (case = run117 in 'long.csv')" in run("train", "long.csv", *flags, "-o", "m.safetensors").err


def test_evaluate_scores_a_regime_that_is_rare_in_its_data():
    def arrays(a):
        return {"a": a, "y": 300 + 10 * a[:, 1:] * X + 1500 * X * (a[:, :1] > 1.6) * (a[:, 1:] > 1.2)}

    with pytest.warns(multiop.MultiopWarning, match="extreme"):
        surrogate = problems.fit(multiop.OperatorData(arrays(study(100)["a"]), **ROLES), "kernel")
    test = study(20, 1)["a"]
    test[:, 0], test[10:, 1] = np.r_[np.linspace(1, 1.5, 10), np.linspace(1.6, 2, 10)], np.linspace(1, 1.15, 10)
    test[14, 1] = 1.5
    assert surrogate.evaluate(arrays(test))["samples"] == 20


def test_rounded_copies_of_training_runs_are_not_scored_as_held_out():
    twice = {name: np.concatenate([values, values.round(4)]) for name, values in study(50).items()}
    with pytest.warns(multiop.MultiopWarning, match="50 of 100 runs are duplicates"):
        surrogate = problems.fit(multiop.OperatorData(twice, **ROLES), "kernel", holdout=0.2)
    assert surrogate.evaluate(twice)["samples"] == 10


def test_a_copy_with_its_own_points_in_another_order_is_found():
    arrays = {name: np.concatenate([values, values[:1]]) for name, values in problems.ragged_arrays(20).items()}
    for name in "xy":
        arrays[name][20, :6] = arrays[name][20, 5::-1]
    assert found(arrays, "copy", roles=problems.RAGGED) == [20]


def test_an_extreme_input_function_or_label_explains_a_run():
    arrays = problems.linear_arrays()
    arrays["u"][5] *= 1e4
    arrays["y"][5] *= 1e4
    assert found(arrays, "failed", roles={"inputs": "u", "outputs": "y"}) == []
    arrays = study() | {"material": np.array(["rubber"] * 2 + ["steel"] * 58)}
    arrays["y"][:2] *= 1e5
    assert found(arrays, "failed", roles={"params": ["a", "material"], "outputs": "y"}) == []


@pytest.mark.parametrize("channels", [2, 8])
def test_a_failure_in_a_small_channel_is_found(channels):
    arrays = study()
    arrays["y"] = np.stack([1e5 * arrays["y"], *[1e-3 * (arrays["y"] - 300)] * (channels - 1)], axis=-1)
    arrays["y"][11, :, 1] *= 1e4
    assert found(arrays, "failed") == [11]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["kernel", "pod-mno"])
def test_training_equals_training_without_the_failed_runs(model):
    arrays, rows = study(), [0, 21, 40]
    clean = {name: np.delete(values, rows, axis=0) for name, values in arrays.items()}
    arrays["y"][rows] = [arrays["y"][0] * 1e12, arrays["y"][0] * np.nan, np.full(40, -9999)]
    with pytest.warns(
        multiop.MultiopWarning, match=r"(?s)3 of 60 runs failed.*keep_failed=True.*sample 21: 'y' is missing"
    ):
        surrogate = problems.fit(multiop.OperatorData(arrays, **ROLES), model)
    expected, test = problems.fit(multiop.OperatorData(clean, **ROLES), model), study(seed=1)
    assert np.array_equal(surrogate.predict(test).y, expected.predict(test).y)
    assert surrogate.describe()["variables"] == expected.describe()["variables"]
    assert [run["sample"] for run in surrogate.describe()["training"]["named_runs"]] == rows


def test_runs_are_named_by_file_in_inspect_train_and_evaluate(run, tmp_path):
    arrays = study(30)
    arrays["y"][17] *= 1e9
    (tmp_path / "runs").mkdir()
    for number, y in enumerate(arrays["y"]):
        np.savetxt(f"runs/run_{number + 1}.csv", np.c_[X, y], delimiter=",", header="x,y", comments="")
    np.savetxt("table.csv", np.c_[1:31, arrays["a"]], delimiter=",", header="run,a,b", comments="")
    (tmp_path / "runs.toml").write_text(
        'files = "runs/*.csv"\none_sample_per_file = true\nparams = ["a", "b"]\ncoords = "x"\noutputs = "y"\n'
        'table = { file = "table.csv", key = "run" }\nsamples.test = [16, 18]\n'
    )
    named = "sample 16 ('runs/run_18.csv'): 'y' reaches"
    assert named in run("inspect", "runs.toml").out
    assert named in run("train", "runs.toml", "--model", "kernel", "-o", "m.safetensors").err
    kept = run("train", "runs.toml", "--model", "kernel", "--keep-failed", "-o", "kept.safetensors", "--json")
    assert kept.json["training"]["samples"] == 28 and kept.json["training"]["variation_error"] > 0.01

    (tmp_path / "runs.toml").write_text((tmp_path / "runs.toml").read_text().replace("[16, 18]", '"10:20"'))
    result = run("evaluate", "m.safetensors", "runs.toml", "--json").json
    assert [failed["file"] for failed in result["failed"]] == ["runs/run_18.csv"] and result["variation_error"] < 0.01


def test_a_streamed_set_names_the_place_in_the_file(tmp_path):
    for number in range(2):
        arrays = study(100, number)
        arrays["y"][7] *= [1, np.nan][number]
        xr.Dataset({"a": (("sample", "e"), arrays["a"]), "y": (("sample", "x"), arrays["y"])}).to_netcdf(
            tmp_path / f"{number}.nc"
        )
    data = multiop.read(tmp_path / "*.nc", **ROLES, stream=True)
    with pytest.warns(multiop.MultiopWarning, match=r"sample 107 \(sample 7 of '.*1\.nc'\)"):
        surrogate = problems.fit(data, "pod-mno", memory=2e-5)
    assert surrogate.evaluate(study(seed=5))["variation_error"] < 0.2


def test_a_sentinel_in_most_runs_is_a_gap():
    def arrays(seed):
        made = study(seed=seed)
        made["y"][:, :4] = -9999
        return made

    with pytest.warns(multiop.MultiopWarning, match="-9999 in many runs"):
        surrogate = problems.fit(multiop.OperatorData(arrays(0), **ROLES), "kernel")
        result = surrogate.evaluate(arrays(1))
    predicted = surrogate.predict(arrays(1)).y.values
    assert np.isnan(predicted[:, :4]).all() and np.abs(predicted - study(seed=1)["y"])[:, 4:].mean() < 0.01
    assert result["samples"] == 60 and result["variation_error"] < 0.01


def test_too_few_runs_left_is_an_error_that_names_the_others():
    arrays = study(4)
    arrays["y"][:2] = np.nan
    with pytest.raises(multiop.MultiopError, match=r"(?s)2 of the 4 have failed.*sample 1"):
        problems.fit(multiop.OperatorData(arrays, **ROLES))


@pytest.mark.parametrize(
    "copied", [lambda values: values, lambda values: values.astype(np.float32), lambda values: values.round(3)]
)
def test_duplicates_do_not_flatter_the_error(copied):
    u = np.random.default_rng(0).normal(size=(200, 12))
    arrays = {"u": u, "y": np.sin(2 * u)}
    twice = {name: np.concatenate([values[:100], copied(values[:100])]) for name, values in arrays.items()}
    with pytest.warns(
        multiop.MultiopWarning, match=r"(?s)100 of 200 runs are duplicates.*sample 100: it repeats sample 0"
    ):
        surrogate = problems.fit(multiop.OperatorData(twice, inputs="u", outputs="y"), "kernel")
    true = surrogate.evaluate({name: values[100:] for name, values in arrays.items()})["variation_error"]
    assert surrogate.describe()["training"]["variation_error"] == pytest.approx(true, rel=0.2)


def test_runs_that_repeat_their_inputs_stay_on_one_side_of_the_split():
    random = np.random.default_rng(0)
    u = np.tile(random.normal(size=(60, 12)), (3, 1))
    data = multiop.OperatorData(
        {"u": u, "y": np.sin(2 * u) + 0.01 * random.normal(size=u.shape)}, inputs="u", outputs="y"
    )
    with pytest.warns(multiop.MultiopWarning, match="120 of 180 runs repeat another run's inputs"):
        assert problems.fit(data, "kernel").describe()["training"]["variation_error"] > 0.5


def test_point_loads_at_different_places_and_a_dense_sweep_are_no_duplicates():
    assert (
        found({"u": np.eye(50), "y": np.ones((50, 3))}, "copy", "conflict", roles={"inputs": "u", "outputs": "y"}) == []
    )
    for a in (np.random.default_rng(0).uniform(1, 2, (2000, 1)), np.geomspace(1e-12, 1, 200)[:, None]):
        assert found({"a": a, "y": a * X}, "copy", "conflict") == []


@pytest.mark.parametrize("seed", range(6))
def test_the_reported_error_is_true_of_the_saved_model_wherever_a_bad_run_falls(seed):
    arrays = study(40)
    arrays["y"][0] *= 1e6
    with pytest.warns(multiop.MultiopWarning):
        surrogate = problems.fit(multiop.OperatorData(arrays, **ROLES), "kernel", seed=seed, keep_failed=True)
    assert (
        surrogate.evaluate(study(seed=1))["variation_error"] < 3 * surrogate.describe()["training"]["variation_error"]
    )


def test_a_closed_form_that_its_refit_would_ruin_is_saved_as_validated():
    arrays, test = study(40), study(seed=1)
    validation = split.set_aside(np.arange(40), split.validation_count(40), None, np.random.default_rng(0))[1]
    arrays["y"][validation[0]] += 40 * X
    with pytest.warns(multiop.MultiopWarning, match="saved as it was validated"):
        surrogate = problems.fit(multiop.OperatorData(arrays, **ROLES), "kernel")
    assert not surrogate.describe()["training"]["refitted"] and surrogate.evaluate(test)["variation_error"] < 0.01


def test_a_network_that_its_refit_ruins_is_saved_as_validated(monkeypatch):
    advance = Run.advance

    def ruinous(run, budget, until, *others):
        advance(run, budget, until, *others)
        # A run that is no longer learning is not refitted, and chance decides that.
        run.error = run.best_error
        if budget.spent >= 1:
            with torch.no_grad():
                run.best.branch.last.bias += 10

    monkeypatch.setattr(Run, "advance", ruinous)
    with pytest.warns(multiop.MultiopWarning, match="saved as it was validated"):
        surrogate = problems.fit(multiop.OperatorData(study(), **ROLES), "pod-mno", 100)
    reported = surrogate.describe()["training"]["variation_error"]
    assert surrogate.evaluate(study(seed=1))["variation_error"] < 3 * reported < 0.3


@pytest.mark.slow
def test_runs_without_load_spoil_neither_training_nor_the_error():
    def arrays(seed, unloaded):
        u = problems.advection_arrays(200, seed)["u"]
        u[:unloaded] = 0
        return {"u": u, "y": np.tanh(2 * u)}

    roles = {"inputs": "u:sample,x", "outputs": "y:sample,x", "periodic": "x"}
    errors = []
    for unloaded in (0, 1):
        surrogate = problems.fit(multiop.OperatorData(arrays(0, unloaded), **roles), "local-mno", 100)
        errors.append(surrogate.evaluate(arrays(1, 0))["relative_l2"])
    with pytest.warns(multiop.MultiopWarning) as warned:
        errors.append(surrogate.evaluate(arrays(1, 1))["relative_l2"])
    assert any("such as sample 0, are zero throughout" in str(warning.message) for warning in warned)
    assert max(errors) < 2 * min(errors)


def test_a_label_that_no_usable_run_has_is_refused():
    arrays = problems.labelled_arrays()
    arrays["y"][arrays["kind"] == "c"] = np.nan
    with pytest.warns(multiop.MultiopWarning, match="20 of 60 runs failed"):
        surrogate = problems.fit(multiop.OperatorData(arrays, **problems.LABELLED))
    with pytest.raises(multiop.MultiopError, match="no label 'c'"):
        surrogate.predict(arrays)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_rare_label_is_never_set_aside_whole(seed):
    arrays = study(10) | {"kind": np.array(["rare"] + ["common"] * 9)}
    data = multiop.OperatorData(arrays, params=["a", "kind"], outputs="y")
    surrogate = problems.fit(data, "ridge", holdout=0.5, seed=seed)
    with pytest.warns(multiop.MultiopWarning, match="trained on 1 of these"):
        surrogate.evaluate(data[0])
