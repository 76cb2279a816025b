"""The derivatives of a rollout's outputs, by carrying sensitivities forward through its steps."""

import torch
from torch import Tensor

from multiop.models.causal.sequences import Sequences
from multiop.models.causal.state_space import StateSpace


def residuals_of(model: StateSpace, states: Tensor, sequences: Sequences) -> Tensor:
    """Return the errors of the states' outputs as (history, step × output), with zero where nothing is known."""
    true = sequences.outputs[..., : model.rank]
    return (states[..., : model.rank] - true).where(~true.isnan(), 0.0).flatten(1)


def states_before(before: Tensor, states: Tensor, sequences: Sequences) -> Tensor:
    """Return the state before each step, and zero in the padding, where a rollout may have run away."""
    return torch.cat([before[:, None], states[:, :-1]], dim=1).where(sequences.is_active[..., None], 0.0)


def by_state(model: StateSpace, earlier: Tensor, sequences: Sequences, *, steps_first: bool = True) -> Tensor:
    """Return the derivative of the residuals by the starting state, as (history, step × output, entry).

    `earlier` holds the state before each step. Without `steps_first`, the starting state is that of the first time.
    """
    sensitivity = torch.eye(model.size, dtype=torch.float64).expand(len(sequences), -1, -1)
    rows = []
    for step in range(sequences.steps):
        if step or steps_first:
            jacobian = model.jacobian(earlier[:, step], sequences.forcing[:, step], sequences.pace[:, step])
            sensitivity = jacobian @ sensitivity
        rows.append(sensitivity[:, : model.rank])
    is_known = ~sequences.outputs[..., : model.rank, None].isnan()
    return torch.stack(rows, dim=1).where(is_known, 0.0).flatten(1, 2)


def by_weights_and_state(model: StateSpace, earlier: Tensor, sequences: Sequences) -> Tensor:
    """Return the derivative of the residuals by `weights`, `hidden` and the starting state, side by side.

    It is (history, step × output, coefficient), in float32, which halves the work and only shapes the step.
    """
    at = earlier, sequences.forcing, sequences.pace
    is_active = sequences.is_active[..., None, None]
    jacobians = (model.jacobian(*at) * is_active).float().unbind(1)
    slopes = model.slopes(*at).float()[..., None].unbind(1)
    features = model.features(*at).float()
    joined = features[:, :, None, None, : model.hidden.shape[1]].unbind(1)
    count, size, outer, inner = len(sequences), model.size, model.weights.numel(), model.hidden.numel()

    # Two buffers take turns, so that the loop allocates nothing.
    buffers = torch.zeros(2, count, size, outer + inner + size)
    buffers[1, :, :, outer + inner :] = torch.eye(size)
    of_weights = [b[..., :outer].unflatten(2, model.weights.shape).diagonal(dim1=1, dim2=2).mT for b in buffers]
    of_hidden = [b[..., outer : outer + inner].unflatten(2, model.hidden.shape) for b in buffers]
    whole, of_outputs = buffers.unbind(0), buffers[:, :, : model.rank].unbind(0)
    result = torch.empty(count, sequences.steps, model.rank, buffers.shape[-1])
    for step, (row, feature) in enumerate(zip(result.unbind(1), features[:, :, None].unbind(1), strict=True)):
        now = step % 2
        torch.bmm(jacobians[step], whole[1 - now], out=whole[now])
        of_weights[now].add_(feature)
        of_hidden[now].addcmul_(slopes[step], joined[step])
        row.copy_(of_outputs[now])
    result[sequences.outputs[..., : model.rank].isnan()] = 0
    return result.flatten(1, 2)
