import dataclasses
import itertools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import multiop
from multiop import MultiopError, MultiopWarning, Surrogate
from multiop.analysis.experiments import error_model
from multiop.analysis.experiments.columns import DesignColumns
from multiop.analysis.experiments.error_model import ErrorModel
from multiop.surrogate.surrogate import fitted_model

X = np.linspace(0, 1, 16)
SQUARE = {"a": (0, 1), "b": (0, 1)}


def trained(designs, solve, **options):
    arrays = designs | {"x": X, "y": solve(**{name: values[:, None] for name, values in designs.items()})}
    data = multiop.OperatorData(arrays, params=list(designs), outputs="y:sample,x")
    return multiop.fit(data, **{"model": "kernel", "steps": 1} | options, keep_failed=True, progress=False)


def with_bump(a, b):
    return 1 + 0.3 * a * X + 0.2 * b + np.exp(-((a - 0.7) ** 2 + (b - 0.3) ** 2) / 0.02) * np.sin(np.pi * X)


def smooth(a, b):
    return np.sin(2 * a + X) + b**2 * X


def points(designs):
    return np.column_stack([designs["a"], designs["b"]])


@pytest.fixture(scope="module")
def surrogate():
    return trained(multiop.suggest(count=12, vary=SQUARE), smooth)


def test_a_first_design_has_one_run_in_each_stratum_of_every_parameter(run):
    vary = ["rate=0.3:0.6", "nu=1e-4:1:log", "metal=steel,tin,@lead", "load=normal(5,2)"]
    flags = [word for text in vary for word in ("--vary", text)]
    facts = run("suggest", *flags, "--set", "cells=40", "--count", 12, "-o", "d.csv", "--plot", "d.png", "--json").json
    table = pd.read_csv("d.csv")
    for shares in ((table.rate - 0.3) / 0.3, np.log10(table.nu) / 4 + 1, stats.norm(5, 2).cdf(table.load)):
        assert sorted(np.floor(12 * shares)) == list(range(12))
    assert table.metal.value_counts().to_dict() == {"steel": 4, "tin": 4, "'@lead": 4}
    assert table.cells.tolist() == [40] * 12 and facts["designs"]["rate"] == table.rate.tolist()
    assert Path("d.png").stat().st_size > 5000


@pytest.mark.parametrize("method", ["latin-hypercube", "sobol", "halton", "random"])
def test_each_method_follows_its_seed_and_keeps_a_narrow_range(method):
    first, again, other = (
        multiop.suggest(count=10, vary={"T": (300.0001, 300.0002)}, method=method, seed=seed)["T"] for seed in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()
    assert len(set(first)) == 10 and first.min() >= 300.0001 and first.max() <= 300.0002


def test_surprises_are_the_errors_of_refitting_without_each_run():
    runs = np.random.default_rng(0).random((15, 2))
    results = smooth(runs[:, :1], runs[:, 1:])
    model = ErrorModel.fitted(runs, results)
    covariance = 1 + error_model.matern(cdist(*[runs / model.lengths] * 2)) + error_model.NUGGET * np.eye(15)
    centred = results - results.mean(axis=0)
    for run in range(15):
        others = np.delete(np.arange(15), run)
        weights = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, run])
        deviation = np.sqrt(covariance[run, run] - weights @ covariance[others, run])
        expected = np.linalg.norm(centred[run] - weights @ centred[others]) / deviation
        assert model.surprises[run] == pytest.approx(expected, rel=1e-4)


def test_each_choice_is_the_best_given_the_earlier_ones():
    random = np.random.default_rng(1)
    runs, candidates, judges = random.random((8, 2)), random.random((30, 2)), random.random((50, 2))
    model = ErrorModel.fitted(runs, with_bump(runs[:, :1], runs[:, 1:]))

    def remaining(known):
        own, across = (1 + error_model.matern(cdist(known / model.lengths, p / model.lengths)) for p in (known, judges))
        explained = (across * np.linalg.solve(own + error_model.NUGGET * np.eye(len(known)), across)).sum(axis=0)
        return model.difficulty(judges) @ np.sqrt(2 - explained)

    for chosen in itertools.islice(model.best_first(candidates, judges, np.ones(50)), 4):
        assert chosen == np.argmin([remaining(np.vstack([runs, candidate])) for candidate in candidates])
        runs = np.vstack([runs, candidates[chosen]])


def test_a_parameter_without_effect_gets_a_long_length():
    runs = np.random.default_rng(0).random((25, 2))
    lengths = ErrorModel.fitted(runs, np.sin(6 * runs[:, :1] + X)).lengths
    assert lengths[1] > 8 * lengths[0]


def test_runs_gather_where_the_response_is_hard_and_beat_an_even_spread():
    designs = multiop.suggest(count=20, vary=SQUARE)
    for _ in range(2):
        more = multiop.suggest(trained(designs, with_bump), count=10, vary=SQUARE)
        designs = {name: np.concatenate([designs[name], more[name]]) for name in designs}
    # That disc is a fifth of the square.
    assert (np.linalg.norm(points(designs)[20:] - [0.7, 0.3], axis=1) < 0.25).mean() >= 0.4
    assert pdist(points(designs)).min() > 0.02
    test = multiop.suggest(count=200, vary=SQUARE, method="random", seed=5)
    test["y"] = with_bump(test["a"][:, None], test["b"][:, None])
    adaptive, even = (
        trained(d, with_bump).evaluate(test, keep_failed=True)
        for d in (designs, multiop.suggest(count=40, vary=SQUARE))
    )
    assert adaptive["relative_l2"] < 0.8 * even["relative_l2"]


def test_runs_for_an_event_lie_along_its_limit(surrogate):
    more = multiop.suggest(surrogate, count=6, quantities="end=y[x=1]", event="end>1")
    assert np.abs(smooth(more["a"][:, None], more["b"][:, None])[:, -1] - 1).max() < 0.1
    assert np.ptp(more["a"]) > 0.5
    with pytest.warns(MultiopWarning, match="nowhere within these ranges"):
        multiop.suggest(surrogate, count=2, event="max(y)>50")


def test_a_network_keeps_its_runs_in_its_file_with_labels_logs_and_vectors(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"k": random.random((14, 2)), "nu": np.geomspace(1e-4, 1, 14), "metal": np.array(["tin", "lead"] * 7)}
    arrays["y"] = arrays["k"][:, :1] * X + np.log(arrays["nu"])[:, None] + (arrays["metal"] == "tin")[:, None]
    data = multiop.OperatorData(arrays, params=["k", "nu", "metal"], outputs="y", log="nu")
    multiop.fit(data, model="pod-mno", steps=20, progress=False).save(tmp_path / "m.safetensors")
    loaded = multiop.load(tmp_path / "m.safetensors")
    runs = DesignColumns(fitted_model(loaded)).stored_runs()
    order = np.argsort(runs["nu"])
    np.testing.assert_allclose(runs["nu"][order], arrays["nu"], rtol=1e-5)
    np.testing.assert_allclose(runs["k_1"][order], arrays["k"][:, 1], atol=1e-5)
    assert runs["metal"][order].tolist() == arrays["metal"].tolist()

    more = multiop.suggest(loaded, count=8, vary="k[0]=2:3", fixed={"k_1": 0.5})
    assert list(more) == ["k_0", "k_1", "nu", "metal"] and set(more["metal"]) == {"tin", "lead"}
    assert more["k_0"].min() >= 2 and set(more["k_1"]) == {0.5} and more["nu"].min() < 0.01


def test_a_model_without_its_runs_takes_them_as_data(surrogate):
    old = Surrogate(dataclasses.replace(fitted_model(surrogate), design=None))
    with pytest.raises(MultiopError, match="does not keep its runs"):
        multiop.suggest(old, count=3)
    found = multiop.suggest(old, count=3, data=multiop.suggest(count=12, vary=SQUARE))
    np.testing.assert_allclose(points(found), points(multiop.suggest(surrogate, count=3)))


def test_choices_that_were_run_are_not_suggested_again():
    levels = {"a": ["0", "0.5", "1"], "b": ["0", "1"]}
    model = trained({"a": np.array([0, 0, 1, 1.0]), "b": np.array([0, 1, 0, 1.0])}, smooth)
    assert multiop.suggest(model, count=2, vary=levels)["a"].tolist() == ["0.5", "0.5"]
    with pytest.raises(MultiopError, match="Only 2 designs"):
        multiop.suggest(model, count=3, vary=levels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vary": "c=0:1"}, "no parameter 'c'"),
        ({"vary": "a=0:1", "fixed": {"a": 1}}, "both varied and fixed"),
        ({"fixed": {"a": 1, "b": 0}}, "Every parameter is fixed"),
        ({"fixed": {"a": "tin"}}, "'a' is a number"),
        ({"event": "y>1"}, "must be one number"),
        ({"method": "sobol"}, "without a model"),
        ({"count": 0}, "whole number from 1"),
    ],
)
def test_mistakes_are_named(surrogate, arguments, message):
    with pytest.raises(MultiopError, match=message):
        multiop.suggest(surrogate, **{"count": 3} | arguments)


def test_a_study_with_input_functions_keeps_no_runs_and_is_refused():
    model = multiop.fit(problems.advection(20), model="ridge", progress=False)
    assert not model.describe()["embeds_design"]
    with pytest.raises(MultiopError, match="also takes the function"):
        multiop.suggest(model, count=3)


SOLVER = """
import math, sys
rate, taper, folder = float(sys.argv[1]), float(sys.argv[2]), sys.argv[3]
rows = [f"{i / 9},{math.exp(-9 * rate * i / 9) + taper * i / 9}" for i in range(10)]
open(folder + "/profile.csv", "w").write("\\n".join(["x,S", *rows]))
"""


def test_the_loop_from_designs_to_a_better_model(run):
    Path("solve.py").write_text(SOLVER)
    solve = ["-o", "runs", "--jobs", 2, "--", sys.executable, "-S", "solve.py", "{rate}", "{taper}", "{folder}"]
    train = ["train", "runs", "--param", "rate", "--param", "taper", "--output", "S", "--model", "kernel"]
    run("suggest", "--vary", "rate=0.3:0.6", "--vary", "taper=-0.4:0.4", "--count", 8, "-o", "designs.csv")
    run("run", "designs.csv", *solve)
    run(*train, "-o", "model.safetensors")
    run("suggest", "model.safetensors", "--count", 4, "-o", "more.csv", "--plot", "more.png")
    run("run", "more.csv", *solve)
    assert run(*train, "-o", "model.safetensors", "--json").json["training"]["samples"] == 12
    predicted = multiop.load("model.safetensors").predict({"rate": 0.45, "taper": 0.1}).S
    np.testing.assert_allclose(predicted[0], np.exp(-9 * 0.45 * predicted.x) + 0.1 * predicted.x, atol=2e-3)
