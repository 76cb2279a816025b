import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models import MODELS
from multiop.models.base import Network, TrainConfig
from multiop.models.field_network import FieldNet
from multiop.models.layers.grid_view import GridView
from multiop.models.mno.grid import GridMNO, from_patches, to_patches
from multiop.models.mno.local import DrawnPatches, LocalMNO
from multiop.models.mno.spectral import SpectralMNO
from multiop.models.mno.stepping import SteppingMNO
from multiop.models.mno.window_radius import reach_of_influence
from multiop.surrogate.surrogate import fitted_model

LAYOUT, _ = problems.tensors(problems.advection(3))
NETWORKS = [kind for kind in MODELS.values() if issubclass(kind, Network) and not kind.unsupported_reason(LAYOUT)]


def drawn_errors(model, samples, batch_size, draw):
    estimator = model.error_estimator(samples, TrainConfig(1, batch_size))
    return estimator.errors(estimator.draw(draw))


def in_order(below, count):
    return torch.arange(count) % below


in_order.progress = 0.0


@pytest.mark.parametrize("kind", [kind for kind in NETWORKS if kind not in (LocalMNO, SteppingMNO, FieldNet)])
def test_the_fast_loss_is_the_plain_relative_error(kind):
    model, samples = problems.built(kind, problems.advection(20))
    plain = samples.errors(model.predict(samples)).mean()
    assert drawn_errors(model, samples, 20, in_order).mean().item() == pytest.approx(plain.item(), rel=1e-4)


@pytest.mark.parametrize("patch", [1, 3])
def test_local_rows_are_the_predictions_at_their_points(patch):
    model, samples = problems.built(LocalMNO, problems.advection(4), radius=4, patch=patch)
    errors = (model.predict(samples) - samples.y).unflatten(1, (4, 16))[..., 3 : 3 + patch]
    plain = (errors.flatten(1).norm(dim=1) * (16 / patch) ** 0.5 / samples.norms).mean()
    fast = model.error_estimator(samples, TrainConfig(1, 4)).errors(DrawnPatches(torch.arange(4), torch.full((4,), 3)))
    assert fast.mean().item() == pytest.approx(plain.item(), rel=1e-4)


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_parameter_gets_a_gradient(kind):
    model, samples = problems.built(kind, problems.advection(20))
    drawn_errors(model, samples, 20, in_order).mean().backward()
    assert [name for name, p in model.named_parameters() if p.numel() and not p.grad.any()] == []


def test_local_mno_commutes_with_shifts_once_simplified():
    model, samples = problems.built(LocalMNO, problems.advection(5))
    model, u, alpha = model.simplified(), samples.u.float(), samples.alpha.float()
    shifted = model(u, alpha).unflatten(1, (4, 16)).roll(5, dims=2).flatten(1)
    assert torch.allclose(model(u.roll(5, dims=1), alpha), shifted, atol=1e-5)


@pytest.mark.slow
def test_local_mno_keeps_position_only_where_it_matters():
    arrays = problems.advection_arrays(200)
    forced = arrays | {"y": arrays["y"] + np.sin(2 * np.pi * arrays["x"])}
    free, fixed = (
        problems.fit(multiop.OperatorData(a, **problems.ADVECTION), "local-mno", 200) for a in (arrays, forced)
    )
    assert not fitted_model(free).model.positions.any() and fitted_model(fixed).model.positions.any()
    assert fixed.describe()["training"]["validation_error"] < 0.05


def test_a_window_on_a_bounded_axis_sees_no_further_than_its_radius():
    model, samples = problems.built(LocalMNO, problems.smoothing((20,), periodic=False), radius=2)
    sensitivity = torch.autograd.functional.jacobian(lambda u: model(u, samples.alpha[:1]), samples.u[:1])[0, :, 0]
    assert torch.equal(sensitivity != 0, (torch.arange(20)[:, None] - torch.arange(20)).abs() <= 2)


def test_reach_tells_a_local_operator_from_a_global_one():
    u = np.random.default_rng(0).normal(size=(400, 64))
    reaches = []
    for shift in (2, 25):
        data = multiop.OperatorData(
            {"u": u, "y": np.roll(u, shift, 1) + u**2}, inputs="u:sample,x", outputs="y", periodic="x"
        )
        layout, samples = problems.tensors(data)
        reaches.append(reach_of_influence(GridView(layout), samples))
    assert 2 <= reaches[0] <= 10 and reaches[1] == 32


def test_spectral_mno_is_affine_in_its_input():
    model, samples = problems.built(SpectralMNO, problems.advection(20))
    u, alpha = samples.u.float(), samples.alpha[:1].float()
    mixed = 3 * model(u[:1], alpha) - 2 * model(u[1:2], alpha)
    assert torch.allclose(model(3 * u[:1] - 2 * u[1:2], alpha), mixed, atol=1e-4)


@pytest.mark.parametrize("direction", [1, -1])
def test_spectral_mno_starts_at_the_travel_of_one_way_transport_over_several_turns(direction):
    times = np.linspace(0.2, 4, 20)
    layout, samples = problems.tensors(problems.advection(100, times=direction * times))
    model = SpectralMNO.build(layout, samples)
    assert model.mean_travel.abs().numpy() == pytest.approx(2 * np.pi * 0.5 * times, abs=0.25)


@pytest.mark.slow
def test_spectral_mno_learns_transport_in_two_dimensions():
    random, x = np.random.default_rng(0), np.arange(8) / 8
    spectra = np.fft.rfft2(random.normal(size=(100, 8, 8)))
    kx, ky = np.fft.fftfreq(8, 1 / 8)[:, None], np.arange(5)
    spectra *= (abs(kx) < 4) & (ky < 4)
    speed = random.uniform(0.15, 0.2, (100, 1, 1))
    y = np.fft.irfft2(spectra * np.exp(-2j * np.pi * speed * (kx - ky / 2)))
    arrays = {"u": np.fft.irfft2(spectra), "c": speed.ravel(), "y": y, "p": x, "q": x}
    data = multiop.OperatorData(arrays, inputs="u:sample,p,q", params="c", outputs="y", periodic=["p", "q"])
    assert problems.fit(data, "spectral-mno", 200).describe()["training"]["validation_error"] < 0.05


@pytest.mark.parametrize(("shape", "patch"), [((7,), (3,)), ((6, 5), (2, 3)), ((4, 5, 3), (2, 2, 3))])
def test_patches_go_there_and_back(shape, patch):
    fields = torch.randn(2, *shape, 3)
    assert torch.equal(from_patches(to_patches(fields, patch), patch, shape), fields)


@pytest.mark.slow
@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("shape", [(37,), (8, 10), (6, 6, 6)])
def test_grid_mno_learns_a_filter_in_one_to_three_dimensions(shape, periodic):
    training = problems.fit(problems.smoothing(shape, periodic=periodic), "grid-mno", 90).describe()["training"]
    assert training["validation_error"] < 0.6 * training["baselines"]["mean"]


def test_grid_mno_wraps_round_a_periodic_grid():
    model, samples = problems.built(GridMNO, problems.smoothing((8, 8)))
    with torch.no_grad():
        for parameter in (model.positions, *(mixer.gains for mixer in model.mixers)):
            parameter.zero_()
    u = samples.u.unflatten(1, (8, 8))
    shifted = model.predict(samples).unflatten(1, (8, 8)).roll((3, 5), (1, 2)).flatten(1)
    assert torch.allclose(model(u.roll((3, 5), (1, 2)).flatten(1), samples.alpha), shifted, atol=1e-4)


def test_the_grid_view_resamples_a_parameter_and_restores_any_order_of_axes():
    x, xa = np.arange(16) / 16, np.linspace(0, 1, 41)
    coefficients = np.random.default_rng(0).normal(size=(5, 6))
    arrays = {"u": problems.waves(x, coefficients), "a": problems.waves(xa, coefficients), "x": x, "xa": xa}
    arrays |= {"y": np.random.default_rng(1).normal(size=(5, 2, 16, 3)), "z": np.ones((5, 16))}
    outputs = ["y:sample,c,x,t", "z:sample,x"]
    data = multiop.OperatorData(
        arrays, inputs="u:sample,x", params="a:sample,xa", outputs=outputs, periodic="x", along={"xa": "x"}
    )
    layout, samples = problems.tensors(data)
    view = GridView(layout)
    fields, _ = view(torch.from_numpy(arrays["u"]), torch.from_numpy(arrays["a"]))
    assert torch.allclose(fields[..., 0], fields[..., 1], atol=1e-3)
    assert view.to_grid(samples.y).shape == (5, 16, 7)
    assert torch.equal(view.from_grid(view.to_grid(samples.y)), samples.y)
