"""From a study of meshes to a fitted model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from multiop import terminal
from multiop.data.meshes.study import MeshData, meshes_for
from multiop.data.operator_data import OperatorData
from multiop.devices import checked_device, isolated_torch_state
from multiop.errors import MultiopError, argument, warn
from multiop.models.meshes.network import NAME as MESH_MNO
from multiop.surrogate.io.container import part_of
from multiop.surrogate.meshes.design import Encoding, output_fields, output_numbers
from multiop.surrogate.meshes.familiarity import Familiarity
from multiop.surrogate.meshes.fields import FieldModel
from multiop.surrogate.meshes.fitted import MORPH, FittedMeshModel, MeshTraining
from multiop.surrogate.meshes.summaries import RunSummary
from multiop.surrogate.surrogate import Surrogate
from multiop.terminal import Report
from multiop.training.arguments import FitArguments
from multiop.training.checkpoints import Checkpoints, State
from multiop.training.distributed.group import ProcessGroup
from multiop.training.meshes.comparison import Comparison
from multiop.training.meshes.fields import continued_model, left_out_runs, new_field_model
from multiop.training.meshes.loop import RECIPE, TRAIN, NetworkTraining
from multiop.training.meshes.morphing import Morphing, try_morphing
from multiop.training.meshes.numbers import fit_numbers
from multiop.training.meshes.pilot import encoding_for
from multiop.training.meshes.request import MeshChoice
from multiop.training.meshes.rows import Mirror, TrainingRows
from multiop.training.meshes.sampling import Sample, SampledRun, Sampler
from multiop.training.meshes.screening import FEWEST_RUNS, usable_runs
from multiop.training.meshes.speckle import SPECKLE_SHARE, has_stencils, keep_confirmed_speckle, train_speckle
from multiop.training.meshes.symmetry import PILOT_STEPS, find_mirrors
from multiop.training.record import versions
from multiop.training.selection.train_config import FINE_TUNING_RATE
from multiop.training.threads import ThreadTuner, use_free_cores

# Judging the models and fitting the intervals take about this long, and at most a fifth of the budget is kept for it.
SECONDS_AT_THE_END = 2.0
MOST_AT_THE_END = 0.2
# The search for mirrors and the speckle each take a second or two, which a shorter budget cannot spare.
FEWEST_SECONDS_FOR_EXTRAS = 15.0


@dataclass
class MeshFit:
    """One call of `fit` on a study of meshes. `fit_arrays` fits the outputs that a run has once."""

    data: MeshData
    choice: MeshChoice
    arguments: FitArguments
    checkpoints: Checkpoints
    fit_arrays: Callable[[OperatorData], Surrogate]
    process_group: ProcessGroup = field(default_factory=ProcessGroup)

    def __post_init__(self) -> None:
        self.budget = self.arguments.start_budget()
        if self.choice.earlier is not None:
            # The earlier model knows labels by their places among its own categories.
            self.data = meshes_for(self.choice.earlier.encoding.task, self.data, with_outputs=True)

    def run(self, device: str, progress: bool) -> FittedMeshModel:
        """Read the runs, leave out the bad ones, and train."""
        torch_device = checked_device(device)
        with isolated_torch_state(self.arguments.seed, self.arguments.threads, torch_device):
            most_threads = None
            if self.budget.seconds and self.process_group.size == 1 and torch_device.type == "cpu":
                most_threads = use_free_cores()
            with terminal.progress("Reading", shown=progress) as report:
                encoding = self.choice.earlier.encoding if self.choice.earlier else encoding_for(self.data)
                sampler = Sampler(self.data, encoding, self.budget, self.arguments.memory, self.arguments.seed)
                sample = sampler.sample(report)
            usable, named_runs = usable_runs(self.data, sample, keep_failed=self.arguments.keep_failed)
            runs, held_out = self._split(usable)
            if not self._are_new(runs).any():
                warn("The earlier model has seen all these runs, so the errors and the intervals will be too small.")
            stored = self.checkpoints.start(self._settings(), _checksum(runs))
            with self.budget.ended_by_ctrl_c(), terminal.progress("Training", shown=progress) as report:
                fitted = self._train(encoding, sample, runs, stored, torch_device, ThreadTuner(most_threads), report)
        if self.budget.interrupted:
            warn("Training was interrupted. This is the best model so far.")
        record = {"named_runs": tuple(named_runs), "held_out": tuple(run.fingerprint for run in held_out)}
        return replace(fitted, training=fitted.training.model_copy(update=record))

    def _split(self, runs: list[SampledRun]) -> tuple[list[SampledRun], list[SampledRun]]:
        """Return the runs to train on, and those that `holdout` sets aside."""
        if self.arguments.holdout is None:
            return runs, []
        count = max(1, round(self.arguments.holdout * len(runs)))
        if len(runs) - count < FEWEST_RUNS:
            raise MultiopError(f"{argument('holdout')} leaves fewer than {FEWEST_RUNS} of the {len(runs)} runs.")
        is_held = np.random.default_rng([self.arguments.seed, 1]).permutation(len(runs)) < count
        pairs = list(zip(runs, is_held, strict=True))
        return [run for run, held in pairs if not held], [run for run, held in pairs if held]

    def _settings(self) -> dict[str, Any]:
        """Return what the surrogate records, and what a resumed fit must share with its checkpoint."""
        arguments = self.arguments
        return {
            "model": self.choice.name,
            "time": self.budget.seconds,
            "steps": self.budget.steps,
            "seed": arguments.seed,
            "holdout": arguments.holdout,
            "memory": arguments.memory,
            "options": self.choice.options.model_dump(),
            "init": self.choice.earlier and self.choice.earlier.training.steps,
        } | arguments.train_config

    def _train(
        self,
        encoding: Encoding,
        sample: Sample,
        runs: list[SampledRun],
        stored: State | None,
        device: torch.device,
        tuner: ThreadTuner,
        report: Report,
    ) -> FittedMeshModel:
        task, earlier = encoding.task, self.choice.earlier
        comparison = Comparison(task, runs, self._left_out(runs))
        numbers = fields = morphing = None
        mirrors: list[Mirror] = []
        if outputs := output_numbers(task):
            numbers = fit_numbers(runs, outputs, self.fit_arrays)
            comparison.add_numbers(numbers)
        if output_fields(task):
            if earlier and earlier.fields:
                fields = continued_model(earlier.fields, runs)
            else:
                fields = new_field_model(task, runs, self.choice.options)
            if morphing := self._morph(fields, sample, runs, report):
                comparison.add_morphing(morphing)
            if self.choice.name != MORPH:
                if stored is not None:
                    # The points that were drawn may differ with the clock, but the weights need the scaling they had.
                    fields.load_state_dict(part_of(stored[1], "fields"))
                mirrors = self._mirrors(fields, sample, runs)
                self._train_network(encoding, fields.to(device), runs, mirrors, stored, tuner, report)
                self._learn_speckle(fields, runs, comparison.validation_places, report)
                comparison.add_network(fields)
            comparison.conclude(fields)
            fields.cpu()

        familiarity = Familiarity.of([run.traits for run in runs], [run.code for run in runs])
        required = frozenset(encoding.features.named_groups).intersection(*(run.boundaries for run in runs))
        return FittedMeshModel(
            encoding.model_copy(update={"required_boundaries": tuple(sorted(required))}),
            fields,
            morphing.model if morphing and MORPH in comparison.chosen.values() else None,
            numbers,
            familiarity.joined(earlier.familiarity) if earlier else familiarity,
            self._record(runs, comparison, ["xyz"[encoding.features.axes[one.axis]] for one in mirrors], device),
            self.choice.limits,
            RunSummary.kept([*(earlier.runs if earlier else ()), *(run.summary for run in runs)]),
        )

    def _morph(self, fields: FieldModel, sample: Sample, runs: list[SampledRun], report: Report) -> Morphing | None:
        if self.choice.name == MESH_MNO or (self.choice.name == "auto" and self.choice.earlier):
            return None
        report(self.budget.spent, "morphing")
        return try_morphing(self.data.task, fields, sample, runs, self.budget, self.choice.name == MORPH)

    def _mirrors(self, fields: FieldModel, sample: Sample, runs: list[SampledRun]) -> list[Mirror]:
        return find_mirrors(fields, runs, sample.mirror_signs) if self._has_time_for_extras() else []

    def _has_time_for_extras(self) -> bool:
        return (self.budget.seconds or 0) >= FEWEST_SECONDS_FOR_EXTRAS or (self.budget.steps or 0) > PILOT_STEPS

    def _tries_speckle(self, runs: list[SampledRun]) -> bool:
        return self._has_time_for_extras() and has_stencils(runs)

    def _learn_speckle(self, fields: FieldModel, runs: list[SampledRun], left_out: list[int], report: Report) -> None:
        others = [run for place, run in enumerate(runs) if place not in left_out]
        if others and self._tries_speckle(runs) and not self.budget.interrupted:
            train_speckle(fields, others, self.budget, self._end_of_training(), self.arguments.seed, report)
        keep_confirmed_speckle(fields, [runs[place] for place in left_out])

    def _end_of_training(self) -> float:
        return 1 - min(MOST_AT_THE_END, self.budget.share(SECONDS_AT_THE_END))

    def _left_out(self, runs: list[SampledRun]) -> list[np.ndarray]:
        return left_out_runs(self._are_new(runs), self.choice.options.members, self.arguments.seed)

    def _are_new(self, runs: list[SampledRun]) -> np.ndarray:
        seen = set(self.choice.earlier.training.seen if self.choice.earlier else ())
        return np.array([run.fingerprint not in seen for run in runs])

    def network_training(self, fields: FieldModel, runs: list[SampledRun], mirrors: list[Mirror]) -> NetworkTraining:
        """Prepare this process's part in the training of the network."""
        rate = RECIPE.learning_rate * (FINE_TUNING_RATE if self.choice.earlier else 1)
        recipe = replace(replace(RECIPE, learning_rate=rate), **self.arguments.config_overrides)
        rows = TrainingRows.of(fields, runs, mirrors)
        return NetworkTraining(fields, rows, self._left_out(runs), recipe, self.process_group)

    def _train_network(
        self,
        encoding: Encoding,
        fields: FieldModel,
        runs: list[SampledRun],
        mirrors: list[Mirror],
        stored: State | None,
        tuner: ThreadTuner,
        report: Report,
    ) -> None:
        training = self.network_training(fields, runs, mirrors)
        if stored is not None:
            training.restore(stored)
            self.checkpoints.restore(stored, self.budget, fields.output_centre.device)
        if self.process_group.size > 1:
            content, tensors = training.state()
            content |= {"encoding": encoding.model_dump(), "sizes": fields.sizes.model_dump()}
            content["mirrors"] = [mirror.model_dump() for mirror in mirrors]
            self.process_group.order(TRAIN, content | {"runs": [run.number for run in runs]}, tensors)
        until = self._end_of_training() - (SPECKLE_SHARE if self.budget.seconds and self._tries_speckle(runs) else 0)
        training.run(self.budget, until, self.checkpoints, tuner, report)
        if self._tries_speckle(runs):
            # The speckle has no checkpoints, so a resumed fit repeats it from here.
            self.checkpoints.write(self.budget, fields.output_centre.device, training.state)

    def _record(
        self, runs: list[SampledRun], comparison: Comparison, mirrored_axes: list[str], device: torch.device
    ) -> MeshTraining:
        earlier = self.choice.earlier
        return MeshTraining(
            samples=len(runs),
            validation_samples=len(comparison.validation_places),
            chosen=comparison.chosen,
            errors=comparison.errors,
            spreads=comparison.spreads(),
            mirrored_axes=tuple(mirrored_axes),
            named_runs=(),
            steps=self.budget.steps_taken,
            seconds=None if self.budget.steps else round(self.budget.elapsed, 2),
            interrupted=self.budget.interrupted,
            settings=self._settings() | {"device": str(device)},
            versions=versions(),
            seen=(*(run.fingerprint for run in runs), *(earlier.training.seen if earlier else ())),
            held_out=(),
        )


def _checksum(runs: list[SampledRun]) -> str:
    return hashlib.sha256("".join(run.fingerprint for run in runs).encode()).hexdigest()
