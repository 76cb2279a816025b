import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models.base import Draw, TrainConfig
from multiop.models.field_network import FieldNet
from multiop.models.mno.grid import GridMNO
from multiop.models.mno.pod import PodMNO


@pytest.mark.parametrize("make", [problems.advection, problems.ragged, problems.front])
def test_single_points_estimate_the_error_of_whole_samples(make):
    model, samples = problems.built(FieldNet, make(20))
    estimator = model.error_estimator(samples, TrainConfig(learning_rate=0.01, batch_size=50_000))
    estimate = estimator.errors(estimator.draw(Draw(torch.Generator().manual_seed(0), samples.device)))
    whole = samples.errors(model.predict(samples)).square().mean().sqrt()
    assert estimate.item() == pytest.approx(whole.item(), rel=0.03)


def test_it_is_continuous_across_the_end_of_a_period():
    surrogate = problems.fit(problems.advection(20), "field-net", 5)
    given = {name: values[:2] for name, values in problems.advection_arrays(20).items() if name in ("u", "c")}
    ends = surrogate.predict(given, at={"x": [1e-7, 1 - 1e-7]}).y.values
    assert np.allclose(ends[..., 0], ends[..., 1], atol=1e-4)


@pytest.mark.slow
def test_each_channel_gets_its_own_front():
    arrays = problems.front_arrays(80)
    arrays["y"] = np.stack([arrays["y"], 1e6 * arrays["y"][:, ::-1], 1 - arrays["y"]], axis=-1)
    surrogate = problems.fit(multiop.OperatorData(arrays, params="p", outputs="y:sample,x,part"), "field-net", 400)
    training = surrogate.describe()["training"]
    assert training["variation_by_output"]["y"] < 0.5 * training["variation_baselines"]["mean"]


def test_auto_tries_it_only_where_a_few_numbers_describe_a_sample():
    noise = np.random.default_rng(0).normal(size=(60, 40))
    assert FieldNet.proposals(*problems.tensors(problems.front()))
    assert not FieldNet.proposals(
        *problems.tensors(multiop.OperatorData({"u": noise, "y": noise}, inputs="u", outputs="y"))
    )


@pytest.mark.parametrize(("kind", "options"), [(PodMNO, {"modes": 3}), (GridMNO, {})])
def test_no_weights_come_closer_than_the_basis_allows(kind, options):
    model, samples = problems.built(kind, problems.advection(40), **options)
    floor, errors = (samples.errors(outputs) for outputs in (model.closest_outputs(samples), model.predict(samples)))
    assert (floor < errors).all() and (floor.mean() > 0.1) == bool(options)
