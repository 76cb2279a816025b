"""The errors of whole rollouts, which start from at most the first five values of each history."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from multiop import terminal
from multiop.data.align.histories import Histories
from multiop.data.schema.checks import LARGEST
from multiop.errors import MultiopError, argument, listing, warn
from multiop.surrogate.causal.encoder import Encoder
from multiop.surrogate.causal.fitted import CausalModel, Rollout, fingerprints
from multiop.surrogate.causal.ranges import RangeReport
from multiop.surrogate.evaluation.relative_l2 import RelativeL2

MOST_GIVEN = 5
# A run has diverged if it strays this many times as far from the usual values as most runs do.
DIVERGED = 100.0
FEWEST_TO_COMPARE = 4


def given_steps(histories: Histories) -> np.ndarray:
    """Return how many first values of each history a model sees when it is scored, which is at most half."""
    return np.minimum(MOST_GIVEN, histories.lengths // 2)


def failures(histories: Histories, outputs: Iterable[str], *, keep_failed: bool) -> dict[int, str]:
    """Return the cause for each history whose outputs are missing, infinite or, unless they are kept, far astray."""
    causes: dict[int, str] = {}
    for name in outputs:
        values = histories.timed[name].reshape(len(histories), -1)
        sizes = np.fmax.reduce(np.abs(values), axis=1)
        causes |= dict.fromkeys(np.flatnonzero(np.isnan(sizes)).tolist(), f"'{name}' is missing throughout")
        causes |= dict.fromkeys(np.flatnonzero(sizes >= LARGEST).tolist(), f"'{name}' is infinite")
        sound = np.flatnonzero(sizes < LARGEST)
        if keep_failed or len(sound) < FEWEST_TO_COMPARE:
            continue
        centre = np.median(np.nanmean(values[sound], axis=1))
        reaches = np.fmax.reduce(np.abs(values[sound] - centre), axis=1)
        usual = np.quantile(reaches, 0.75, method="lower")
        for row in sound[(reaches > DIVERGED * usual) & (usual > 0)].tolist():
            causes[row] = f"'{name}' reaches a size of {sizes[row]:.3g}, far beyond that of the other runs"
    return dict(sorted(causes.items()))


@dataclass(frozen=True)
class ErrorSums:
    """Sums over the scored steps of each history, as (history, channel)."""

    errors: np.ndarray
    errors_of_mean: np.ndarray
    level_errors: np.ndarray
    level_errors_of_mean: np.ndarray
    """These four sum squares. Levels are values, or their logarithms on a log scale."""
    norms: np.ndarray
    points: np.ndarray
    largest: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, rollouts: Iterable[Rollout]) -> Self:
        """Compare rollouts with their histories' outputs, after the values that were given."""
        encoding = encoder.outputs
        parts = []
        for rollout in rollouts:
            true = encoder.joined_outputs(rollout.histories)
            levels = encoding.levels(true)
            is_scored = levels.isfinite() & encoding.is_known & torch.from_numpy(rollout.ahead > 0)[..., None]
            differences = [
                rollout.outputs - true,
                encoding.values(encoding.centre) - true,
                encoding.levels(rollout.outputs) - levels,
                encoding.centre - levels,
                true,
                torch.ones_like(true),
            ]
            # A prediction that is no number is infinitely wrong.
            sizes = [part.abs().nan_to_num(torch.inf, torch.inf).where(is_scored, 0.0) for part in differences]
            empty = true.new_zeros(len(true), int(encoding.channels.max()) + 1)
            sums = [empty.index_add(1, encoding.channels, size.square().sum(dim=1)) for size in sizes]
            largest = empty.scatter_reduce(1, encoding.channels.expand(len(true), -1), sizes[0].amax(dim=1), "amax")
            parts.append(torch.stack([*sums, largest]).numpy())
        return cls(*np.concatenate(parts, axis=1))

    @np.errstate(divide="ignore", invalid="ignore")
    def summary(self, encoder: Encoder, numbers: np.ndarray) -> dict[str, Any]:
        """Return the errors under the keys of `multiop evaluate --json`. `numbers` are the samples' numbers."""
        encoding = encoder.outputs
        variation = np.zeros(self.points.shape[1])
        variation[encoding.channels.numpy()] = encoding.variation.numpy()
        is_measured = (self.points > 0) & (variation > 0)

        def on_variation(squares: np.ndarray, axis: int) -> np.ndarray:
            errors = np.where(is_measured, np.sqrt(squares / self.points) / variation, 0.0)
            return errors.sum(axis=axis) / is_measured.sum(axis=axis).clip(min=1)

        def relative(squares: np.ndarray, channels: np.ndarray | slice = slice(None)) -> RelativeL2:
            return RelativeL2(squares[:, channels].sum(axis=1), self.norms[:, channels].sum(axis=1))

        by_sample, by_channel = on_variation(self.level_errors, 1), on_variation(self.level_errors, 0)
        has_points = self.points.any(axis=1)
        outputs = {}
        for output in encoder.layout.description.outputs:
            channels = encoding.channels[encoder.output_columns[output.name]].unique().numpy()
            outputs[output.name] = {
                "relative_l2": relative(self.errors, channels).mean,
                "training_mean": relative(self.errors_of_mean, channels).mean,
                "variation_error": float(by_channel[channels].max()),
                "variation_by_channel": by_channel[channels].tolist(),
                "rmse": float(np.sqrt(self.errors[:, channels].sum() / max(self.points[:, channels].sum(), 1))),
                "max_error": float(self.largest[:, channels].max()),
                "units": output.units,
            }
        l2 = relative(self.errors)
        errors = l2.by_sample[l2.is_defined]
        return {
            "samples": len(numbers),
            "relative_l2": l2.mean,
            "median": float(np.median(errors)),
            "worst": float(errors.max()),
            "worst_sample": int(numbers[l2.is_defined][errors.argmax()]),
            "training_mean": relative(self.errors_of_mean).mean,
            "variation_error": float(by_sample[has_points].mean()),
            "variation_median": float(np.median(by_sample[has_points])),
            "variation_worst": float(by_sample.max()),
            "variation_worst_sample": int(numbers[by_sample.argmax()]),
            "variation_training_mean": float(on_variation(self.level_errors_of_mean, 1)[has_points].mean()),
            "outputs": outputs,
        }


def evaluate_histories(
    fitted: CausalModel, histories: Histories, *, keep_failed: bool, progress: bool
) -> dict[str, Any]:
    """Return what `Surrogate.evaluate` does."""
    encoder = fitted.encoder
    if missing := [name for name in encoder.output_columns if name not in histories.timed]:
        raise MultiopError(f"The model predicts {listing(missing)}, which the data must hold to be scored. Add it.")
    failed = failures(histories, encoder.output_columns, keep_failed=keep_failed)
    if len(failed) == len(histories):
        raise MultiopError(f"Every run has failed, so there is nothing to score: in sample 0, {failed[0]}.")
    if failed:
        first, cause = next(iter(failed.items()))
        warn(f"{len(failed):,} failed run(s) are not scored, such as sample {first}: {cause}.")
    numbers = np.setdiff1d(np.arange(len(histories)), list(failed))
    histories = histories[numbers]
    encoder.check(histories, numbers)

    marks = fingerprints(histories)
    held_from = dict(fitted.held_out.tolist())
    rows = np.flatnonzero(np.isin(marks, list(held_from)))
    if len(rows):
        starts = np.array([held_from[mark] for mark in marks[rows].tolist()])
        histories, numbers = histories.stretches(rows, starts, histories.lengths[rows]), numbers[rows]
    trained_on = 0 if len(rows) else int(np.isin(marks, fitted.seen.numpy()).sum())
    if trained_on:
        warn(
            f"The model was trained on {trained_on} of these {len(numbers)} samples, so the error flatters it. Score "
            f"other samples, or train with {argument('holdout', 0.2)}."
        )

    ranges = RangeReport(fitted)
    given = given_steps(histories)

    def rollouts(report: terminal.Report) -> Iterable[Rollout]:
        for rollout in fitted.dynamics.rollouts(histories, given):
            ranges.add(rollout, numbers[rollout.rows])
            report(ranges.count / len(numbers), f"{ranges.count:,} of {len(numbers):,} samples")
            yield rollout

    with terminal.progress("Evaluating", shown=progress) as report:
        sums = ErrorSums.of(encoder, rollouts(report))
    if not sums.points.any():
        raise MultiopError(f"The outputs have no values after their first {given.max()}, so there is nothing to score.")
    return sums.summary(encoder, numbers) | {
        "operators": [],
        "given_steps": int(given.max()),
        "trained_on": trained_on,
        "holdout_only": bool(len(rows)),
        "failed": [{"sample": row, "kind": "failed", "cause": cause} for row, cause in failed.items()],
        "unfamiliar": ranges.reported(),
    }
