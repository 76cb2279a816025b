import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import multiop

TIP = "tip=y[x=1]"


def test_sobol_indices_and_their_maps_are_the_exact_ones(line_model):
    found = multiop.sensitivity(line_model, [TIP, "whole=y"])
    # At x, the variances of a, b and c alone, and of a with c.
    x = found["dataset"].x.values
    alone = np.stack([(1 + x**2 / 2) ** 2, 4 * x**2, x**4 / 4]) / 12
    together = x**4 / 144
    variance = alone.sum(axis=0) + together
    total = alone + np.outer([1, 0, 1], together)
    assert list(found["total"]["tip"].values()) == pytest.approx(total[:, -1] / variance[-1], abs=0.005)
    assert list(found["first"]["tip"].values()) == pytest.approx(alone[:, -1] / variance[-1], abs=0.005)
    assert found["dataset"].whole_total.values == pytest.approx(total / variance, abs=0.005)
    assert list(found["total"]["whole"].values()) == pytest.approx(total.sum(axis=1) / variance.sum(), abs=0.005)
    assert found["std"]["tip"] == pytest.approx(variance[-1] ** 0.5, rel=0.005)


def test_indices_follow_the_given_distributions_and_a_table_is_one_factor(line_model):
    found = multiop.sensitivity(line_model, TIP, vary=["a=normal(0.5,0.1)", "b=normal(0.5,0.1)"], fixed={"c": 0})
    assert found["total"]["tip"] == pytest.approx({"a": 0.2, "b": 0.8}, abs=0.01)
    a = np.linspace(0.1, 0.9, 200)
    found = multiop.sensitivity(line_model, TIP, draws={"a": a, "c": 0 * a})
    assert found["total"]["tip"]["a,c"] == pytest.approx(a.var() / (a.var() + 4 / 12), abs=0.01)


def test_a_failure_probability_is_that_of_the_normal_distribution(line_model):
    vary = {"a": "normal(0.5,0.1)", "b": "normal(0.5,0.1)"}
    found = multiop.propagate(line_model, TIP, events=["tip>1.8", "tip<1.1"], vary=vary, fixed={"c": 0})
    tip = stats.norm(1.5, 0.05**0.5)
    assert found["events"]["tip>1.8"]["probability"] == pytest.approx(tip.sf(1.8), abs=0.002)
    assert found["lower"] < tip.sf(1.8) + tip.cdf(1.1) < found["upper"] < found["lower"] + 0.02
    summary = found["quantities"]["tip"]
    assert (summary["std"], summary["percentiles"]["95"]) == pytest.approx((tip.std(), tip.ppf(0.95)), rel=0.005)
    assert summary["mean_lower"] < 1.5 < summary["mean_upper"]


def test_the_bounds_of_a_probability_include_the_surrogates_error(front_model):
    # The front passes x = 0.65 at half its height, so this event is speed > 0.65.
    arguments = {"events": "S[x=0.65]>height/2", "vary": "speed=normal(0.62,0.02)", "samples": 32_768}
    found = multiop.propagate(front_model, **arguments)
    true = stats.norm.sf(1.5)
    assert found["lower"] < true < found["upper"]
    assert found["upper"] - found["lower"] > 3 * 2 * 1.645 * np.sqrt(true * (1 - true) / 32_768)
    rougher = multiop.propagate(front_model, **arguments, confidence=0.5)
    assert found["lower"] < rougher["lower"] < rougher["upper"] < found["upper"]


def test_an_event_that_never_happened_is_not_called_impossible(line_model):
    with pytest.warns(multiop.MultiopWarning, match="0 of the 1,000 designs fail"):
        found = multiop.propagate(line_model, events="max(y)>9", samples=1000)
    assert (found["probability"], found["lower"], found["upper"]) == pytest.approx((0, 0, 1 - 0.05 ** (1 / 1000)))


def test_the_commands_read_a_table_of_draws_and_write_their_results(run, line_model, tmp_path):
    line_model.save("m.safetensors")
    a = np.linspace(0.1, 0.9, 101)
    pd.DataFrame({"a": a, "b": 1 - a}).to_csv("draws.csv", index=False)
    words = ["m.safetensors", "--quantity", TIP, "--draws", "draws.csv", "--set", "c=0", "--event", "tip>1.702"]
    found = run("propagate", *words, "-o", "out.csv", "--plot", "p.png", "--json").json
    assert found["probability"] == pytest.approx((2 - a > 1.702).mean())
    assert pd.read_csv("out.csv").tip.tolist() == pytest.approx(2 - a, abs=1e-3)
    assert "tip>1.702" in run("propagate", *words).out

    words = ["m.safetensors", "--quantity", TIP, "--quantity", "part=y[x>0.5]", "--samples", 256]
    found = run("sensitivity", *words, "-o", "maps.nc", "--plot", "s.png", "--json").json
    with xr.open_dataset("maps.nc") as maps:
        assert maps.part_total.sel(parameter="b").values[-1] == pytest.approx(found["total"]["tip"]["b"])
    assert "alone" in run("sensitivity", *words, "-o", "maps.csv").out
    assert set(pd.read_csv("maps.csv").parameter) == {"a", "b", "c"}
    assert (tmp_path / "p.png").exists() and (tmp_path / "s.png").exists()


def test_labels_vectors_and_input_functions_can_be_asked_about():
    random = np.random.default_rng(0)
    wood, alpha = random.choice(["oak", "ash"], 60), random.uniform(size=(60, 2))
    u = random.normal(size=(60, 1)) * np.linspace(0, 1, 8)
    y = u + (alpha @ [1, 2] + (wood == "oak"))[:, None]
    roles = {"inputs": "u:sample,x", "params": ["alpha", "wood"], "outputs": "y:sample,x"}
    data = multiop.OperatorData({"u": u, "alpha": alpha, "wood": wood, "y": y}, **roles)
    surrogate = multiop.fit(data, model="ridge", progress=False)
    with pytest.raises(multiop.MultiopError, match="needs the function 'u'"):
        multiop.sensitivity(surrogate, "q=min(y)")
    found = multiop.sensitivity(surrogate, "q=mean(y)", vary=["alpha=0.2:0.8"], fixed={"u": u[0]}, samples=512)
    assert found["total"]["q"] == pytest.approx({"alpha_0": 0.075, "alpha_1": 0.3, "wood": 0.625}, abs=0.01)
    fixed = {"alpha[0]": 0.5, "alpha_1": 0.25, "wood": "oak"}
    found = multiop.propagate(surrogate, "q=mean(y)", fixed=fixed, draws={"u": u[:20]})
    assert found["dataset"].q.values == pytest.approx(u[:20].mean(axis=1) + 2, abs=1e-4)


def test_designs_outside_the_training_range_get_a_warning(line_model):
    with pytest.warns(multiop.MultiopWarning, match="'a' lies outside its training range .* of the designs"):
        assert multiop.propagate(line_model, TIP, vary="a=0:2", samples=256)["outside_training"] > 0.4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"quantities": "y"}, "one number for each design"),
        ({"quantities": ()}, "nothing to propagate"),
        ({"vary": "d=0:1"}, "no parameter 'd'"),
        ({"vary": "a=oak,ash"}, "holds numbers"),
        ({"vary": "a=0:1", "fixed": {"a": 1}}, "given twice"),
        ({"fixed": {"a": "1,2"}}, "was given 2"),
        ({"fixed": dict.fromkeys("abc", 0.5)}, "nothing varies"),
        ({"draws": {"z": [1, 2]}}, "hold none"),
        ({"samples": 0}, "whole number"),
        ({"confidence": 90}, "is a share"),
        ({"plot": "p.txt"}, "Cannot draw"),
    ],
)
def test_a_bad_question_is_refused(line_model, arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        multiop.propagate(line_model, **{"quantities": TIP} | arguments)
