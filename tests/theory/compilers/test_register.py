import numpy as np
import pytest
import sources
import torch

from multiop import MultiopError
from multiop.theory import Polynomial, compile_register


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "depth", "accept"),
    [("relu", 657, 1e-9), ("gelu", 657, 1e-9), ("tanh", 401, 1e-9), ("sigmoid", 401, 1e-6)],
)
def test_any_net_at_width_m_plus_n_plus_five(activation, depth, accept):
    source, inputs = sources.net(64, 2, 16, 16, activation), sources.rows(200, 66)
    network = compile_register(source)
    assert (network.width, network.depth, network.precision) == (71, depth, 53)
    assert np.abs(network(inputs) - sources.values(source, inputs, 2)).max() < accept and network.error < accept


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh", "cos"])
def test_an_uneven_box_with_a_constant_input(activation):
    source, lower, upper = sources.net(3, 1, 3, 2, activation), np.array([-4, 2, 0.5, 0]), np.array([1, 3, 0.5, 9])
    inputs = np.vstack([lower, upper, lower + (upper - lower) * np.abs(sources.rows(50, 4))])
    assert np.abs(compile_register(source, (lower, upper))(inputs) - sources.values(source, inputs)).max() < 1e-6


def test_the_error_falls_fourfold_with_each_fold_and_tol_is_met():
    source = sources.net(3, 1, 4, 4)
    coarse, fine = (compile_register(source, folds=folds).error for folds in (4, 10))
    assert coarse / fine == pytest.approx(4**6, rel=0.5)
    network = compile_register(source, tol=1e-4)
    assert network.error < 1e-4 and network.depth < compile_register(source).depth / 2


def test_a_plain_network_with_one_hidden_layer_needs_no_product():
    source, inputs = sources.uniform(sources.mlp(4, 1, depth=1, width=9)), sources.rows(20, 4)
    network = compile_register(source)
    assert network.depth == 10 and np.abs(network(inputs) - sources.values(source, inputs)).max() < 1e-13


def test_the_export_is_plain_float64_layers():
    source, inputs = sources.net(3, 1, 2, 2), sources.rows(9, 4)
    layers = compile_register(source).to_sequential()
    assert [type(layer) for layer in layers] == [torch.nn.Linear, torch.nn.ReLU] * 54 + [torch.nn.Linear]
    np.testing.assert_allclose(
        layers(torch.from_numpy(inputs)).detach()[:, 0], sources.values(source, inputs), atol=1e-12
    )
    with pytest.raises(MultiopError, match="needs float64"):
        layers.float()(torch.from_numpy(inputs).float())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: compile_register(sources.net(3, 1, 2, 2), precision=24), "53 bits.*With 24 bits"),
        (lambda: compile_register(sources.net(3, 1, 2, 2))([0, 0, 1.001, 0]), r"Input 2 \('u'\) is 1.001, outside"),
        (lambda: compile_register(sources.net(3, 1, 2, 2))([0, 0, np.nan, 0]), "is nan.*masked"),
        (lambda: compile_register(sources.net(3, 1, 2, 2))([0, 0]), "needs 4 inputs"),
        (lambda: compile_register(sources.net(3, 1, 2, 2), precision="float32"), "in bits"),
        (lambda: compile_register(sources.net(3, 1, 2, 2), (1, -1)), "no lower bound above"),
        (lambda: compile_register(sources.net(3, 1, 2, 2, "sigmoid"), tol=1e-14), "errs by"),
        (lambda: compile_register(sources.net(3, 1, 2, 2, Polynomial([0, 0, 1]))), "no polynomial"),
        (lambda: compile_register(sources.net(3, 1, 2, 2, torch.nn.ELU())), "contains a ELU"),
        (lambda: compile_register(sources.SMALL["deeponet"][0]()), "takes a Net"),
        (lambda: compile_register(sources.SMALL["shallow monet"][0]()), "takes a Net"),
        (lambda: compile_register(sources.net(1500, 1, 16, 16)), "width 1506, depth 657, 53 bits and 11,921 MB"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(MultiopError, match=message):
        attempt()
