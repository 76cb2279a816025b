"""The `Batch` protocol, tried with a second form in which samples of any length lie end to end."""

from dataclasses import dataclass, replace

import numpy as np
import problems
import pytest
import torch
from torch import Tensor, nn

from multiop.data.operator_data import layout_of
from multiop.data.schema.layout import Geometry
from multiop.models import MODELS
from multiop.models.base import Network, TrainConfig
from multiop.models.batch import BYTES_PER_VALUE, Batch, OutputValues, Samples, bytes_of
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.intervals import ConformalIntervals
from multiop.surrogate.uncertainty.ood import OODDetector
from multiop.training.budget import Budget
from multiop.training.loop import Run
from multiop.training.validation import Validation


@dataclass(frozen=True)
class Packed:
    """One output with no padding. It has none of the columns of `Samples`, so code that reads those fails."""

    parameters: Tensor
    sizes: Tensor
    divisors: Tensor
    positions: Tensor
    values: Tensor

    @classmethod
    def of(cls, samples):
        known = samples.mask
        return cls(samples.alpha, known.sum(dim=1), samples.norms, samples.points[0][known], samples.y[known])

    @property
    def owners(self):
        return torch.arange(len(self)).repeat_interleave(self.sizes)

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, rows):
        of_each = torch.arange(len(self.values)).split(self.sizes.tolist())
        nodes = torch.cat([of_each[row] for row in torch.arange(len(self))[rows]])
        by_sample = (whole[rows] for whole in (self.parameters, self.sizes, self.divisors))
        return Packed(*by_sample, self.positions[nodes], self.values[nodes])

    @property
    def device(self):
        return self.values.device

    @property
    def values_per_sample(self):
        return len(self.values) // len(self)

    def to(self, device):
        return Packed(*(tensor.to(device) for tensor in vars(self).values()))

    def chunks(self, most_bytes):
        start = 0
        while start < len(self):
            count = max(1, int((self.sizes[start:].cumsum(dim=0) * BYTES_PER_VALUE <= most_bytes).sum()))
            yield self[start : start + count]
            start += count

    def errors(self, predicted):
        squares = (predicted - self.values.to(predicted.dtype)).square()
        return squares.new_zeros(len(self)).index_add(0, self.owners, squares).sqrt() / self.divisors

    def with_rms_errors(self):
        return replace(self, divisors=self.sizes.sqrt())

    def sums(self, predicted, outputs, add_up, most_bytes):
        (output,) = outputs
        sizes = self.sizes[self.sizes.cumsum(dim=0) <= len(predicted)].tolist()
        pairs = zip(
            predicted[None].split(sizes, dim=1), self.values[None, : len(predicted)].split(sizes, dim=1), strict=True
        )
        each = [OutputValues(found, true, torch.ones_like(true, dtype=torch.bool)) for found, true in pairs]
        return [np.concatenate([add_up(output, values) for values in each])]

    def constant_predictions(self, outputs, values_of):
        return torch.cat([values_of(outputs[0], size) for size in self.sizes.tolist()])

    def to_dense(self, predicted, count):
        def pad(nodes):
            return nn.utils.rnn.pad_sequence(list(nodes.split(self.sizes.tolist())), batch_first=True)

        mask = pad(torch.ones_like(self.values, dtype=torch.bool))
        u = self.parameters[:, :0]
        samples = Samples(u, self.parameters, pad(self.values), self.divisors, mask, (pad(self.positions),))
        return samples[:count], pad(predicted)[:count]


class NodeNetwork(Network):
    """A network of each node's position and its sample's parameters. It has no `forward`."""

    geometries = (Geometry.SCATTERED,)

    def __init__(self, layout):
        super().__init__(layout, None)
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1))

    def predict(self, batch):
        return self.layers(torch.cat([batch.parameters[batch.owners], 2 * batch.positions - 2], dim=1).float())[:, 0]


@pytest.fixture(scope="module")
def ragged():
    data = problems.ragged(60)
    rows = np.arange(len(data))
    scaling = Scaling.measured(layout_of(data), data, rows)
    return scaling, scaling.samples(data, rows)


@pytest.mark.parametrize("loss", ["relative-l2", "mse"])
def test_a_packed_batch_trains_validates_and_calibrates(ragged, loss):
    scaling, dense = ragged
    training, held_out = Packed.of(dense[:40]), Packed.of(dense[40:])
    assert isinstance(training, Batch)
    validation = Validation(held_out, scaling)
    torch.manual_seed(0)
    run = Run(NodeNetwork(scaling.layout), TrainConfig(2e-2, 16, loss=loss), validation.quick, seed=0)
    run.use(training)
    run.advance(Budget(steps=150), 1.0, lambda: None, annealing=(0.0, 1.0))
    assert run.best_error < 0.2 * validation.error(validation.training_mean())

    predictions = validation.predictions(run.best)
    intervals = ConformalIntervals.calibrated(
        OODDetector.measured(scaling, dense[:40], 40, None), False, held_out, predictions
    )
    padded, predictions = held_out.to_dense(predictions, len(held_out))
    widths = intervals.half_widths(0.8, padded.u, padded.alpha, padded.points, predictions)
    assert 0.7 < ((predictions - padded.y).abs() <= widths)[padded.mask].float().mean() < 0.95


@pytest.mark.parametrize("count", [60, 7])
def test_both_forms_score_the_same_predictions_alike(ragged, count):
    scaling, dense = ragged
    predictions = (dense.y + 0.1 * dense.points[0][..., 0])[:count]
    expected = Validation(dense, scaling).errors(predictions)
    found = Validation(Packed.of(dense), scaling).errors(predictions[dense.mask[:count]])
    assert found.relative_l2 == pytest.approx(expected.relative_l2)
    np.testing.assert_allclose(found.variation.by_sample, expected.variation.by_sample)


@pytest.mark.parametrize(("samples_per_chunk", "lengths"), [(25, [25, 25, 10]), (0, [1] * 60), (99, [60])])
def test_dense_chunks_cover_the_samples_in_order(ragged, samples_per_chunk, lengths):
    _, dense = ragged
    chunks = list(dense.chunks(bytes_of(dense, samples_per_chunk)))
    assert list(map(len, chunks)) == lengths and torch.equal(torch.cat([chunk.y for chunk in chunks]), dense.y)


def test_a_dense_model_says_what_it_lacks_for_a_packed_batch():
    model, samples = problems.built(MODELS["mno"], problems.ragged(5), width=4)
    with pytest.raises(TypeError, match="got a Packed"):
        model.predict(Packed.of(samples))


@pytest.mark.parametrize("name", MODELS)
def test_a_model_refuses_the_geometries_that_it_does_not_list(name):
    for layout in map(layout_of, (problems.advection(3), problems.ragged(5))):
        if layout.geometry not in MODELS[name].geometries:
            assert MODELS[name].unsupported_reason(layout)


def test_the_base_class_gives_the_reason_for_a_geometry():
    fixed, scattered = layout_of(problems.advection(3)), layout_of(problems.ragged(5))
    assert NodeNetwork.unsupported_reason(fixed) == "all samples share their points"
    assert NodeNetwork.unsupported_reason(scattered) is None
    assert Network.unsupported_reason(scattered) == "each sample has its own points"
