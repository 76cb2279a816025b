from fractions import Fraction

import numpy as np
import pytest
import sources
import torch

from multiop import MultiopError
from multiop.models import MLP
from multiop.theory import fnn_report, sawtooth, sawtooth_distance


def line(slope, intercept):
    rival = MLP(1, 1, depth=0).double()
    rival.load_state_dict({"0.weight": torch.tensor([[slope]]), "0.bias": torch.tensor([intercept])})
    return rival


@pytest.mark.parametrize("k", range(1, 7))
def test_exact_distances_to_constants(k):
    assert sawtooth_distance(k, line(0.0, 0.5)) == Fraction(1, 4)
    assert sawtooth_distance(k, line(0.0, 0.0)) == Fraction(1, 2)
    assert sawtooth_distance(k, line(0.0, 3.0)) == Fraction(5, 2)


@pytest.mark.parametrize("k", range(2, 7))
def test_no_shallow_rival_comes_close(k):
    for seed in range(3):
        rival = sources.uniform(MLP(1, 1, depth=k - 1, width=(2**k - 1) // (k - 1)), seed)
        rival[-1].bias.data += 0.5 - rival(torch.tensor([0.5]).double()).detach()
        assert sawtooth_distance(k, rival) >= Fraction(1, 64)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("gain", [1, 5, 40])
def test_the_distance_is_the_integral(k, gain):
    rival, x = sources.uniform(MLP(1, 1, depth=2, width=6), seed=k), (np.arange(400_009) + 0.5) / 400_009
    for parameter in rival.parameters():
        parameter.data *= gain**0.5
    rival[-1].bias.data += 0.5 - rival(torch.tensor([0.4]).double()).detach()
    teeth = 1 - np.abs(1 - x * 2 ** (k**3 + 3) % 2)
    integral = np.abs(teeth - sources.values(rival, x[:, None])).mean()
    assert float(sawtooth_distance(k, rival)) == pytest.approx(integral, rel=1e-5)


def test_the_sawtooth_is_at_no_distance_from_itself():
    assert sawtooth_distance(1, torch.nn.Sequential(*sawtooth(1).dense().to_sequential())) == 0


@pytest.mark.parametrize("k", [1, 4, 6])
def test_the_network_has_every_tooth(k):
    network, half_teeth = sawtooth(k), 2 ** (k**3 + 3)
    assert (network.width, network.depth) == (2, k**3 + 4)
    assert [network([Fraction(n, 3 * half_teeth)]) for n in (0, 1, 3, 4, 6)] == [
        0,
        Fraction(1, 3),
        1,
        Fraction(2, 3),
        0,
    ]


def test_its_place_in_the_class():
    report = fnn_report(sawtooth(1))
    assert [report[key] for key in ("depth", "width", "nonzeros", "largest_parameter")] == [5, 2, 20, 4]
    assert 0.99 < report["sampled_bound"] <= 1 <= report["certified_bound"]


@pytest.mark.parametrize("rival", [MLP(2, 1), MLP(1, 2), MLP(1, 1, activation="tanh"), torch.nn.Linear(1, 1)])
def test_other_rivals_are_refused(rival):
    with pytest.raises(MultiopError, match="linear and ReLU layers"):
        sawtooth_distance(2, rival)
