from dataclasses import replace

import pytest
import torch

from multiop.models.causal.observer import Observer
from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace
from multiop.training.causal.sensitivities import by_state, by_weights_and_state, residuals_of, states_before


def random_case(is_uneven, width=4):
    random = torch.Generator().manual_seed(0)

    def draw(*shape):
        return 0.3 * torch.randn(*shape, generator=random, dtype=torch.float64)

    model = StateSpace(draw(3, 5 * (1 + is_uneven) + width), draw(width, 5), draw(3, 2), 2, is_uneven)
    sequences = Sequences(draw(2, 6, 2), 1 + is_uneven * draw(2, 6, 1).abs(), draw(2, 6, 2))
    sequences.outputs[0, 2, 1] = torch.nan
    sequences.outputs[1, 4:], sequences.pace[1, 4:] = torch.nan, 0
    return model, sequences, draw(2, 3)


@pytest.mark.parametrize("is_uneven", [False, True])
def test_sensitivities_are_those_of_autograd(is_uneven):
    model, sequences, before = random_case(is_uneven)

    def residuals(weights, hidden, before):
        changed = replace(model, weights=weights, hidden=hidden)
        return residuals_of(changed, changed.rollout(before, sequences), sequences)

    of_weights, of_hidden, of_state = torch.autograd.functional.jacobian(
        residuals, (model.weights, model.hidden, before)
    )
    of_state = of_state.sum(dim=2)
    earlier = states_before(before, model.rollout(before, sequences), sequences)
    expected = torch.cat([of_weights.flatten(2), of_hidden.flatten(2), of_state], dim=2)
    assert torch.allclose(by_weights_and_state(model, earlier, sequences).double(), expected, atol=1e-6)
    assert torch.allclose(by_state(model, earlier, sequences), of_state)


def test_the_filter_recovers_the_hidden_state_of_a_linear_system():
    model, sequences, before = random_case(is_uneven=False, width=0)
    true = model.rollout(before, sequences)[:1]
    observed = replace(sequences[:1], outputs=true[..., :2])
    zeros = torch.zeros(3, dtype=torch.float64)
    observer = Observer(zeros, torch.eye(3, dtype=torch.float64), zeros + 1e-13, zeros[:2] + 1e-13)
    assert not torch.allclose(model.rollout_from_start(observed)[:, 2:], true[:, 2:], atol=1e-4)
    assert torch.allclose(observer.states(model, observed, torch.tensor([3]))[:, 2:], true[:, 2:], atol=1e-6)


def test_gaps_are_interpolated_and_ends_are_held():
    outputs = torch.tensor([torch.nan, 1, torch.nan, torch.nan, 4, torch.nan], dtype=torch.float64)[None, :, None]
    assert Sequences(outputs, outputs, outputs).filled_outputs().flatten().tolist() == pytest.approx([1, 1, 2, 3, 4, 4])
