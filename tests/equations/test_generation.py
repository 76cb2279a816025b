import numpy as np
import pytest

import multiop
from multiop.equations import FAMILIES


def generate(family="klein-gordon", **arguments):
    return multiop.generate(family, progress=False, **{"samples": 8} | arguments).dataset


@pytest.mark.parametrize(("family", "sensors"), list(zip(FAMILIES, (4, 5, 3, 129, 64), strict=False)))
def test_shapes_and_points(family, sensors):
    data = generate(family)
    assert (data.u0.shape, data.alpha.shape, data.solution.shape) == ((8, 64), (8, sensors), (8, 32, 64))
    assert np.allclose(data.x, (np.arange(64) + 0.5) / 32) and np.allclose(data.t, np.arange(1, 33) / 16)
    assert np.isfinite(data.solution).all() and data.u0.min() >= 0 and 0.95 < data.u0.max() <= 1


@pytest.mark.parametrize(("family", "top"), [("diffusion-reaction", 0.01), ("wave", 1)])
def test_coefficient_functions_span_their_range(family, top):
    alpha = generate(family).alpha.values
    assert np.allclose(alpha.min(axis=1), 0) and np.allclose(alpha.max(axis=1), top)
    assert family == "wave" or (alpha[:, 0] == alpha[:, -1]).all()


@pytest.mark.parametrize(
    ("family", "centre", "wider"),
    [
        ("conservation", [1, 1, 1, 0.1], 0.2),
        ("diffusion-reaction-advection", [0.01, 1, 1], 0.2),
        ("klein-gordon", [1] * 3, 0.15),
    ],
)
def test_parameter_ranges(family, centre, wider):
    for ood, spread in ((False, 0.1), (True, wider)):
        alpha = FAMILIES[family].draw_alpha(np.random.default_rng(0), 4000, ood=ood)[:, : len(centre)]
        assert np.allclose(np.abs(alpha / centre - 1).max(axis=0), spread, rtol=0.01)


def test_splits_share_no_stream_whatever_the_seeds():
    sets = [generate(split=split, seed=seed, per_operator=1) for split in ("train", "test", "ood") for seed in range(3)]
    for name in ("u0", "alpha"):
        rows = np.concatenate([data[name] for data in sets])
        assert len(np.unique(rows, axis=0)) == len(rows)


def test_a_seed_repeats_and_more_samples_only_add_rows():
    assert np.allclose(generate(samples=4).solution, generate(samples=8).solution[:4], atol=1e-6)


def test_samples_share_operators():
    assert np.unique(generate(split="test", samples=100).alpha, axis=0, return_counts=True)[1].tolist() == [50, 50]


def test_unscaled_conditions_leave_the_unit_range_and_stay_stable():
    data = generate("conservation", unscaled=True, samples=4)
    assert data.u0.min() < -0.5 and np.abs(data.solution).max() <= np.abs(data.u0).max() * 1.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "klein"}, "Did you mean 'klein-gordon'"),
        ({"family": "wave", "split": "ood"}, "no ood split"),
        ({"family": "diffusion-reaction", "unscaled": True}, "negative u"),
        ({"samples": 0}, "at least 1"),
        ({"samples": 10**12}, "GB"),
        ({"seed": -1}, "at least 0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        generate(**arguments)
