"""The short cuts for wide data agree with the plain computations."""

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.data.operator_data import layout_of
from multiop.models import MODELS, coordinate_network
from multiop.surrogate.scaling import Scaling, whole
from multiop.surrogate.scaling.moments import Moments
from multiop.training import validation
from multiop.training.dataset import plan, thinning


def channels_on_a_mesh(count=8, nodes=15_000):
    random = np.random.default_rng(0)
    points, a = random.random((nodes, 2)), random.uniform(1, 2, count)
    y = np.sin(a[:, None, None] * points) * [1, 1000] + [0, 5e4]
    y[:, ::7] = np.nan
    return multiop.OperatorData({"a": a, "X": points, "y": y.astype(np.float32)}, params="a", outputs="y", coords="X")


def own_points_arrays(count=60, nodes=50):
    random = np.random.default_rng(0)
    a, x = random.uniform(1, 2, count), random.random((count, nodes, 2))
    x[0, 35:] = np.nan
    y = np.sin(a[:, None, None] * x[:, None, :, 0] * np.linspace(0.1, 1, 6)[:, None])
    return {"a": a, "X": x, "y": y}


def own_points(**sizes):
    roles = {"params": "a", "outputs": "y:sample,t,node", "coords": "X:sample,node,xy"}
    return multiop.OperatorData(own_points_arrays(**sizes), **roles)


def scaled(data):
    rows = np.arange(len(data))
    scaling = Scaling.measured(layout_of(data), data, rows)
    return scaling, scaling.samples(data, rows)


def test_moments_give_the_statistics_of_channels():
    values = 1e6 + np.random.default_rng(0).normal(size=(40, 9000, 2)) * [1, 50]
    values[::3, :4000] = np.nan
    moments = Moments.of(values, lambda some: torch.tensor(some).flatten(1))
    centres = moments.centres((1,))
    np.testing.assert_allclose(centres[0], np.nanmean(values, axis=(0, 1)), rtol=1e-12)
    np.testing.assert_allclose(moments.distances(centres, (1,))[0], np.nanstd(values, axis=(0, 1)), rtol=1e-9)


def test_scaling_in_single_precision_keeps_a_variation_under_an_offset(monkeypatch):
    data = channels_on_a_mesh()
    _, exact = scaled(data)
    monkeypatch.setattr(whole, "MOST_FLOAT64_VALUES", 0)
    _, single = scaled(data)
    assert torch.allclose(single.y, exact.y.float(), rtol=0, atol=1e-6)
    assert torch.equal(single.mask, exact.mask)
    assert torch.allclose(single.norms, exact.norms)


def test_a_check_at_some_points_estimates_the_whole_error():
    scaling, samples = scaled(channels_on_a_mesh())
    torch.manual_seed(0)
    model, checks = MODELS["deeponet"].build(scaling.layout, samples), validation.Validation(samples, scaling)
    whole_error = checks.error(checks.predictions(model))
    assert checks.quick(model) == pytest.approx(whole_error, rel=0.02)
    assert checks.checks_per_pass(model) == samples.values_per_sample / validation.WATCHED_POINTS


def test_a_coordinate_network_answers_alike_in_parts(monkeypatch):
    scaling, samples = scaled(own_points())
    model = MODELS["mno"].build(scaling.layout, samples)
    at_once = model.predict(samples).detach()
    monkeypatch.setattr(coordinate_network, "VALUES_PER_PART", 1)
    assert torch.allclose(validation.predicted(model, samples), at_once, atol=1e-5)


def test_thinned_samples_keep_values_with_their_points(monkeypatch):
    data = own_points()
    scaling, samples = scaled(data)
    monkeypatch.setattr(thinning, "VALIDATION_VALUES", 1)
    thinned = thinning.at_some_nodes(samples, scaling.layout)
    assert thinned.y.shape == (32, 6 * 32)
    assert thinned.mask.all()
    times, x, _ = thinned.points[0].unbind(-1)
    expected = torch.sin(torch.tensor(data.dataset["a"].values[:32, None]) * x * (0.1 + 0.9 * times * 6 / 5))
    assert torch.allclose(scaling.outputs[0].decode(thinned.y), expected, atol=1e-6)


def test_a_window_counts_the_coordinates_of_own_points():
    data = own_points(count=400)
    of_points = plan._bytes_of_points(layout_of(data))
    assert of_points == scaled(data)[1].points[0][0].nbytes
    assert plan._capacity(data, of_points, 1e-3) * of_points < 2.5 * data.dataset.nbytes
    assert plan._capacity(data, of_points, 1) >= len(data)


@pytest.mark.filterwarnings("ignore:This closed form saw")
def test_a_fit_on_many_own_points_reports_its_true_error(monkeypatch):
    monkeypatch.delitem(MODELS, "point-kernel")
    monkeypatch.setattr(thinning, "MANY_VALUES", 0)
    monkeypatch.setattr(thinning, "VALIDATION_VALUES", 1)
    surrogate = problems.fit(own_points(count=200), "point-ridge")
    new = {name: values[200:] for name, values in own_points_arrays(400).items()}
    reported = surrogate.describe()["training"]["validation_error"]
    assert reported == pytest.approx(surrogate.evaluate(new)["relative_l2"], rel=0.3)
