"""The orders that the first process sends, and how the other processes, the workers, obey them.

The method `on_ORDER` of `_Worker` receives each order. `replicas.py` sends those that concern one run.
"""

import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop import signals
from multiop.data.operator_data import OperatorData
from multiop.data.schema.description import Description
from multiop.data.schema.layout import Layout
from multiop.devices import checked_device, isolated_torch_state
from multiop.errors import MultiopError
from multiop.models import MODELS
from multiop.models.base import Draw, Network, TrainConfig
from multiop.models.custom import OwnModel
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.file import built_in_model, coordinate_tensors, layout_from
from multiop.surrogate.scaling import Scaling
from multiop.terminal import Report
from multiop.training.dataset.scan import DataScan
from multiop.training.dataset.windows import WindowLoader
from multiop.training.distributed.group import Message, ProcessGroup, StepOrder
from multiop.training.distributed.replicas import unpacked_samples
from multiop.training.objective import Objective
from multiop.training.optim.schedules import optimiser_for
from multiop.training.step import StepSettings, take_step


def scan(process_group: ProcessGroup, data: OperatorData, layout: Layout, report: Report) -> DataScan:
    """Have every process scan its share of the data, and return the scan of the whole."""
    process_group.order("scan", {"description": layout.description.model_dump(mode="json")}, coordinate_tensors(layout))
    return _scan_together(process_group, lambda: data, layout, report)


def _scan_together(
    process_group: ProcessGroup, read: Callable[[], OperatorData], layout: Layout, report: Report
) -> DataScan:
    """A process that finds bad data tells the others, so that the first can say why all stop."""
    if process_group.size == 1:
        return DataScan.of_share(read(), layout, 0, 1, report)
    local: Message
    try:
        data = read()
        local_scan = DataScan.of_share(data, layout, process_group.rank, process_group.size, report)
        local = {"samples": len(data)}, local_scan.tensors()
    except MultiopError as error:
        prefix = f"In process {process_group.rank}: " if process_group.rank > 0 else ""
        local = {"error": f"{prefix}{error}"}, {}

    messages = process_group.gather(local)
    contents = [content for content, _ in messages]
    for rank, content in enumerate(contents):
        if "error" in content:
            raise MultiopError(content["error"])
        if content["samples"] != contents[0]["samples"]:
            raise MultiopError(
                f"Process {rank} finds {content['samples']} samples, and the first another number. Give every process "
                "the same data."
            )
    first, *others = (DataScan.from_tensors(tensors) for _, tensors in messages)
    return sum(others, first)


def send_windows(process_group: ProcessGroup, scaling: Scaling, windows_by_rank: list[list[np.ndarray]]) -> None:
    """Send the workers the scaling, and the rows of the windows that each is to train on."""
    tensors = {"scaling": scaling.state_dict()}
    for rank, windows in enumerate(windows_by_rank):
        tensors[str(rank)] = {str(number): torch.from_numpy(rows) for number, rows in enumerate(windows)}
    content = {"description": scaling.layout.description.model_dump(mode="json")}
    process_group.order("windows", content, flattened(tensors))


def dismiss(process_group: ProcessGroup, result: Message = ({}, {})) -> None:
    """End the workers' part in a fit, and have `run_worker` return this result."""
    content, tensors = result
    # The fit is complete, so a worker that has gone takes nothing from it.
    with suppress(MultiopError):
        process_group.order("stop", {"result": content}, tensors)


def run_worker(
    process_group: ProcessGroup,
    read: Callable[[], OperatorData],
    device: str,
    threads: int | None,
    module: torch.nn.Module | None = None,
) -> Message:
    """Obey orders until dismissed. The data is read only once the first process has found it sound.

    No code is ever sent, so a user's `module` must be given to every process.
    """
    worker = _Worker(process_group, read, checked_device(process_group.device(device)), module)

    def obey_next_order() -> Message | None:
        order = process_group.next_order()
        if isinstance(order, StepOrder):
            worker.on_step(order)
            return None
        content, tensors = order
        name = content.pop("order")
        if name == "stop":
            return content["result"], tensors
        getattr(worker, f"on_{name}")(tensors, **content)
        return None

    with isolated_torch_state(0, threads, worker.device):
        # Until the data has been scanned there is nothing to save, so a signal ends this process at once.
        with signals.handled_by(signal.SIG_DFL):
            result = obey_next_order()
        # From then on the first process decides what a signal means.
        with signals.finishing():
            while result is None:
                result = obey_next_order()
    return result


class _Replica:
    """A worker's copy of one run."""

    def __init__(self, objective: Objective, recipe: TrainConfig) -> None:
        self.objective = objective
        self.recipe = recipe
        self.optimiser = optimiser_for(objective.model, recipe)

    def restore(self, weights: dict[str, Tensor], optimiser_state: dict[str, Tensor]) -> None:
        """Take the first process's weights and the state of its optimiser."""
        model = self.objective.model
        model.load_state_dict(weights, strict=False)
        model.zero_grad()
        self.optimiser = optimiser_for(model, self.recipe)
        self.optimiser.restore(optimiser_state)


@dataclass
class _Worker:
    """What a worker holds between two orders."""

    process_group: ProcessGroup
    read: Callable[[], OperatorData]
    device: torch.device
    module: torch.nn.Module | None
    data: OperatorData = field(init=False)
    layout: Layout = field(init=False)
    loader: WindowLoader = field(init=False)
    replicas: dict[int, _Replica] = field(default_factory=dict)

    def on_scan(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        """Read the data, and scan this process's share of it."""

        def read() -> OperatorData:
            self.data = self.read()
            return self.data

        self.layout = layout_from(Description.model_validate(description), tensors)
        # The first process reports any fault, and then ends this one.
        with suppress(MultiopError):
            _scan_together(self.process_group, read, self.layout, lambda fraction, state: None)

    def on_windows(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        """Take the scaling, and load this process's first window."""
        # The labels are now those of the usable runs.
        self.layout = Layout(Description.model_validate(description), self.layout.coordinates)
        scaling = Scaling.restored(self.layout, part_of(tensors, "scaling"))
        rows = part_of(tensors, str(self.process_group.rank))
        windows = [rows[str(number)].numpy() for number in range(len(rows))]
        self.loader = WindowLoader(self.data, scaling, windows, None, self.device)
        self.loader.window()

    def on_model(
        self,
        tensors: dict[str, Tensor],
        *,
        run: int,
        kept: list[int],
        name: str,
        settings: dict[str, Any],
        config: dict[str, Any],
        window: int | None,
        most_samples: int | None,
        samples: dict[str, Any],
    ) -> None:
        """Build a run's network, and prepare its batches from a window or else from the samples that were sent."""
        self._keep_only(kept)
        device = self.device
        self.process_group.choose_backend(device)
        network = self._network(name, settings, part_of(tensors, "model")).to(device).train()
        if window is None:
            batch = unpacked_samples(samples, part_of(tensors, "samples")).to(device)
        else:
            batch = self.loader.window(window)[:most_samples]
        recipe = TrainConfig(**config)
        self.replicas[run] = _Replica(Objective(network, recipe, batch), recipe)

    def on_sync(self, tensors: dict[str, Tensor], run: int, kept: list[int]) -> None:
        """Make a run's copy equal to the first process's."""
        self._keep_only(kept)
        self.replicas[run].restore(part_of(tensors, "weights"), part_of(tensors, "optimiser"))

    def on_step(self, order: StepOrder) -> None:
        """Take the step that the first process takes, on a batch of this process's own."""
        replica, device = self.replicas[order.run], self.device
        if torch.get_num_threads() != order.threads:
            torch.set_num_threads(order.threads)
        # No checkpoint holds a worker's random state, so every step seeds the batch and any dropout afresh.
        seed = order.seed + self.process_group.rank
        random = torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        draw = Draw(random, device, order.progress)
        settings = StepSettings(order.rate, replica.recipe.clip, order.reads_loss)
        # If the loss is not finite, the first process finds so too, and sends the weights to go on from.
        take_step(replica.objective, replica.optimiser, draw, settings, self.process_group)

    def _keep_only(self, runs: list[int]) -> None:
        self.replicas = {run: replica for run, replica in self.replicas.items() if run in runs}

    def _network(self, name: str, settings: dict[str, Any], state: dict[str, Tensor]) -> Network:
        if name in MODELS:
            network = built_in_model(name, self.layout, settings, state)
            assert isinstance(network, Network)
            return network
        if self.module is None:
            raise MultiopError(
                f"The first process trains a {settings['module']}, but process {self.process_group.rank} was given "
                "none. Pass the same model= in every process."
            )
        own = OwnModel(self.layout, self.module)
        own.load_state_dict(state)
        return own
