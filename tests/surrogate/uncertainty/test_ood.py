import numpy as np
import problems
import pytest

import multiop


@pytest.fixture(scope="module")
def surrogate():
    return problems.fit(problems.heat(400), "ridge")


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.parametrize("count", [100, 300])
def test_few_samples_of_the_training_distribution_are_flagged(count):
    flagged = [
        problems.fit(problems.heat(count, seed), "ridge")
        .predict(problems.heat_arrays(500, 99), interval=0.5)
        .unfamiliar
        for seed in range(4)
    ]
    assert np.mean(flagged) <= 0.02


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "nu",
            lambda nu: 0.032,
            r"'nu' lies outside its training range of 0.01.* to 0.0[23].* in 1 of 5 samples: 3 \(at 0.032\)",
        ),
        ("u", lambda u: u + 20, "'u' lies outside its training range"),
        (
            "u",
            lambda u: u + 0.1 * (-1) ** np.arange(16),
            "'u' is of a shape unlike any in training in 1 of 5 samples: 3",
        ),
        ("u", lambda u: 3.5 * np.sin(6 * np.pi * np.arange(16) / 16), "'u' is far larger or smaller"),
    ],
)
def test_it_says_what_and_where(surrogate, name, change, message):
    arrays = problems.heat_arrays(5, seed=1)
    arrays[name][3] = change(arrays[name][3])
    with pytest.warns(multiop.MultiopWarning, match=message):
        assert surrogate.predict(arrays, interval=0.5).unfamiliar.values.tolist() == [False] * 3 + [True, False]
    with pytest.warns(multiop.MultiopWarning, match=message):
        (doubt,) = surrogate.evaluate(arrays)["unfamiliar"]
    assert (doubt["variable"], doubt["samples"]) == (name, [3])


def test_an_entry_of_a_vector_is_named():
    surrogate = problems.fit(multiop.OperatorData(problems.mesh_arrays(), **problems.MESH), "ridge")
    with pytest.warns(multiop.MultiopWarning, match="Entry 1 of 'slopes' lies outside"):
        surrogate.predict({"slopes": [0.0, 9.0]})


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
def test_after_fine_tuning_both_ranges_are_familiar():
    arrays = problems.heat_arrays(100, seed=1)
    arrays["nu"] += 0.02
    arrays["u"] += 0.1 * (-1) ** np.arange(16)
    first = problems.fit(problems.heat(), "pod-mno", 2)
    tuned = problems.fit(multiop.OperatorData(arrays, **problems.HEAT), steps=2, init=first)
    assert first.predict(arrays, interval=0.5).unfamiliar.all()
    assert all(tuned.predict(data, interval=0.5).unfamiliar.mean() < 0.03 for data in (arrays, problems.heat_arrays()))
