import numpy as np
import pytest

import multiop
from multiop import MultiopError, MultiopWarning

ROLES = {"params": ["place", "height"], "outputs": "y:sample,x"}
QUICK = {"progress": False, "threads": 1}


def fronts(count, seed, points=48, width=0.02):
    """A front whose place swings with its parameter. A coarse solver smears it."""
    place, height = np.random.default_rng(seed).uniform([0, 1], [1, 2], (count, 2)).T
    x = np.linspace(0, 1, points)
    y = height[:, None] * (2 + np.tanh((x - 0.5 - 0.3 * np.sin(6 * place[:, None])) / width))
    return {"place": place, "height": height, "x": x, "y": y}


def error_of(surrogate):
    with pytest.warns(MultiopWarning, match="outside"):
        return surrogate.evaluate(fronts(60, 9))["relative_l2"]


@pytest.mark.slow
def test_coarse_runs_on_another_grid_teach_what_a_few_fine_ones_cannot(tmp_path):
    fine = multiop.OperatorData(fronts(8, 0), **ROLES)
    alone = multiop.fit(fine, steps=500, **QUICK)
    multiop.fit(fine, coarse=fronts(100, 1, 20, 0.05), steps=1500, **QUICK).save(tmp_path / "m.safetensors")
    assert error_of(multiop.load(tmp_path / "m.safetensors")) < error_of(alone) / 2


def test_the_command_names_a_coarse_run_that_diverged(run):
    coarse = fronts(20, 1, 20)
    coarse["y"][3] *= 1e6
    np.savez("coarse.npz", **coarse)
    np.savez("fine.npz", **fronts(8, 0))
    flags = ["--param", "place", "--param", "height", "--output", "y:sample,x", "--model", "field-net", "--steps", 5]
    outcome = run("train", "fine.npz", "--coarse", "coarse.npz", *flags, "-o", "m.safetensors", "--json")
    assert "The first is sample 3" in outcome.err and outcome.json["settings"]["with_coarse_runs"]


def test_coarse_runs_are_refused_where_nothing_could_learn_from_them():
    fine = multiop.OperatorData(fronts(8, 0), **ROLES)
    with pytest.raises(MultiopError, match="Only a new 'field-net'"):
        multiop.fit(fine, coarse=fronts(20, 1), model="kernel")
    with pytest.raises(MultiopError, match=r"from 0 to 0\.5"):
        multiop.fit(fine, coarse=fronts(20, 1) | {"x": np.linspace(0, 0.5, 48)})
