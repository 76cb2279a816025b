"""From a plan for the data to scaled tensors, with each process's share of the training samples."""

from dataclasses import replace

import numpy as np
import torch

from multiop.data.files.streamed import BYTES_PER_PART, StreamedData
from multiop.data.operator_data import bytes_per_sample, layout_of
from multiop.errors import MultiopError
from multiop.surrogate.scaling import Extents, Scaling
from multiop.terminal import Report
from multiop.training.budget import Budget
from multiop.training.context import FitContext
from multiop.training.dataset.log_search import log_entries
from multiop.training.dataset.plan import SMALLEST_WINDOW, DataPlan
from multiop.training.dataset.scan import extents_of_rows, rank_of_samples
from multiop.training.dataset.thinning import at_some_nodes, validates_at_some_nodes
from multiop.training.dataset.windows import WindowLoader, windows_of
from multiop.training.distributed import worker
from multiop.training.distributed.group import ProcessGroup
from multiop.training.validation import Validation

# A set of up to this many samples cannot spare those for validation, so its model learns from them at the end.
MOST_SAMPLES_TO_REFIT = 4096


def build_context(
    plan: DataPlan, process_group: ProcessGroup, device: torch.device, budget: Budget, report: Report, seed: int
) -> FitContext:
    """Measure the scaling, give every process its windows, and load the validation samples."""
    data, split = plan.data, plan.split
    rows_by_rank = _training_rows_by_rank(plan, process_group.size)
    windows_by_rank = [windows_of(rows, split.window_size, bytes_per_sample(data), seed) for rows in rows_by_rank]
    scaling = _measure_scaling(plan, first_window=windows_by_rank[0][0])
    worker.send_windows(process_group, scaling, windows_by_rank)

    training_count = len(split.training)
    is_small = training_count + len(split.validation) <= MOST_SAMPLES_TO_REFIT and training_count <= split.window_size
    is_thinned = not plan.rules.as_version_1 and validates_at_some_nodes(plan.layout, len(plan.usable.rows))
    if is_small and not is_thinned:
        # The closed forms of a small set need all of it, so the first process also loads the others' samples.
        loader = WindowLoader(data, scaling, [np.concatenate(rows_by_rank)], split.groups, device)
        refit_samples = loader.with_validation(split.validation)
        validation_samples = refit_samples[training_count:]
        local_count = len(rows_by_rank[0])
    else:
        loader = WindowLoader(data, scaling, windows_by_rank[0], split.groups, device)
        loader.prepare_first_window()
        refit_samples = None
        validation_samples = loader.read(split.validation)
        if is_thinned:
            validation_samples = at_some_nodes(validation_samples, plan.layout)
        local_count = None
    return FitContext(
        layout=plan.layout,
        loader=loader,
        validation=Validation(validation_samples, scaling, decides_by_relative_l2=plan.rules.as_version_1),
        refit_samples=refit_samples,
        local_count=local_count,
        training_count=training_count,
        budget=budget,
        report=report,
        seed=seed,
        process_group=process_group,
    )


def _training_rows_by_rank(plan: DataPlan, processes: int) -> list[np.ndarray]:
    training = plan.split.training
    ranks = rank_of_samples(plan.data, processes)[training]
    rows_by_rank = [training[ranks == rank] for rank in range(processes)]
    if any(len(rows) == 0 for rows in rows_by_rank):
        raise MultiopError(f"{len(training)} training samples are too few for {processes} processes. Use fewer.")
    return rows_by_rank


def _measure_scaling(plan: DataPlan, first_window: np.ndarray) -> Scaling:
    """Measure on the training samples, or on the first few of a streamed set. The ranges cover all usable samples."""
    data, rows, groups, rules = plan.data, plan.split.training, plan.split.groups, plan.rules
    extents = _usable_extents(plan)
    if isinstance(data, StreamedData):
        loaded = first_window[: max(SMALLEST_WINDOW, BYTES_PER_PART // bytes_per_sample(data))]
        data = data[loaded]
        rows = np.arange(len(loaded))
        groups = None if groups is None else groups[loaded]
    if plan.earlier is not None:
        return plan.earlier.scaling.widened(data, rows, extents, rules)

    scaling = Scaling.measured(plan.layout, data, rows, extents, rules)
    if rules.must_be_affine or rules.as_version_1:
        return scaling
    entries = log_entries(scaling, data, rows, groups)
    if not entries:
        return scaling
    return Scaling.measured(plan.layout, data, rows, extents, replace(rules, log_entries=entries))


def _usable_extents(plan: DataPlan) -> Extents:
    """Return the scan's ranges, or measure them again if the scan saw runs, values or labels that are not used."""
    model_labels = [param.categories for param in plan.layout.description.params]
    data_labels = [param.categories for param in layout_of(plan.data).description.params]
    if len(plan.usable.rows) < len(plan.data) or plan.rules.sentinels or model_labels != data_labels:
        return extents_of_rows(plan.data, Scaling(plan.layout, plan.rules.sentinels), plan.usable.rows)
    return plan.scan.extents
