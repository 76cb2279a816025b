"""The orders that the first process sends, and how the other processes, the workers, obey them.

Each of the first four public functions sends one order, which the method `on_ORDER` of `_Worker` receives.
"""

import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multiop import signals
from multiop.data.operator_data import OperatorData
from multiop.data.schema.description import Description
from multiop.data.schema.layout import Layout
from multiop.devices import checked_device, reproducible_convolutions
from multiop.errors import MultiopError
from multiop.models import name_of
from multiop.models.base import Draw, Network, TrainConfig
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.file import built_in_model, coordinate_tensors, layout_from
from multiop.surrogate.scaling import Scaling
from multiop.terminal import Report
from multiop.training.dataset.scan import DataScan
from multiop.training.dataset.windows import WindowLoader
from multiop.training.distributed.group import Message, ProcessGroup
from multiop.training.objective import Objective


def scan(process_group: ProcessGroup, data: OperatorData, layout: Layout, report: Report) -> DataScan:
    """Have every process scan its share of the data, and return the scan of the whole."""
    order = {"order": "scan", "description": layout.description.model_dump(mode="json")}
    process_group.send(order, coordinate_tensors(layout))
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

    messages = []
    for rank in range(process_group.size):
        if rank == process_group.rank:
            process_group.send(*local)
            messages.append(local)
        else:
            messages.append(process_group.receive(rank))
    contents = [content for content, _ in messages]
    for rank, content in enumerate(contents):
        if "error" in content:
            raise MultiopError(content["error"])
        if content["samples"] != contents[0]["samples"]:
            raise MultiopError(
                f"Process {rank} finds {content['samples']} samples, and the first another number. Give every machine "
                "the same files."
            )
    first, *others = (DataScan.from_tensors(tensors) for _, tensors in messages)
    return sum(others, first)


def send_windows(process_group: ProcessGroup, scaling: Scaling, windows_by_rank: list[list[np.ndarray]]) -> None:
    """Send the workers the scaling, and the rows of the windows that each is to train on."""
    tensors = {"scaling": scaling.state_dict()}
    for rank, windows in enumerate(windows_by_rank):
        tensors[str(rank)] = {str(number): torch.from_numpy(rows) for number, rows in enumerate(windows)}
    order = {"order": "windows", "description": scaling.layout.description.model_dump(mode="json")}
    process_group.send(order, flattened(tensors))


def send_model(
    process_group: ProcessGroup, model: Network, config: TrainConfig, window: int, most_samples: int | None
) -> None:
    """Have the workers prepare for steps of this model, each on the first samples of its window of that number."""
    if process_group.size > 1:
        order = {
            "order": "model",
            "name": name_of(model),
            "settings": model.settings.model_dump(mode="json"),
            "config": asdict(config),
            "window": window,
            "most_samples": most_samples,
        }
        process_group.send(order, model.state_dict())


def step(process_group: ProcessGroup, parameters: list[Tensor], seed: tuple[int, ...], progress: float) -> None:
    """Have each worker take a batch's gradients at these weights. The caller must then call `average_gradients`."""
    if process_group.size > 1:
        weights = torch.nn.utils.parameters_to_vector(parameters)
        process_group.send({"order": "step", "seed": seed, "progress": progress}, {"weights": weights})


def run_worker(process_group: ProcessGroup, read: Callable[[], OperatorData], device: str, threads: int | None) -> None:
    """Obey orders until told to stop. The data is read only once the first process has found it sound."""
    torch.set_num_threads(threads or torch.get_num_threads())
    worker = _Worker(process_group, read, process_group.device(device))

    def obey_next_order() -> bool:
        content, tensors = process_group.receive()
        order = content.pop("order")
        if order == "stop":
            return False
        getattr(worker, f"on_{order}")(tensors, **content)
        return True

    # Until the data has been scanned there is nothing to save, so a signal ends this process at once.
    with signals.handled_by(signal.SIG_DFL):
        is_needed = obey_next_order()
    # From then on the first process decides what a signal means.
    with signals.finishing(), reproducible_convolutions():
        while is_needed:
            is_needed = obey_next_order()


@dataclass
class _Worker:
    """What a worker holds between two orders."""

    process_group: ProcessGroup
    read: Callable[[], OperatorData]
    device: str
    data: OperatorData = field(init=False)
    layout: Layout = field(init=False)
    loader: WindowLoader = field(init=False)
    objective: Objective | None = None

    def on_scan(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        """Read the data, and scan this process's share of it."""

        def read() -> OperatorData:
            self.data = self.read()
            return self.data

        self.layout = layout_from(Description.model_validate(description), tensors)
        # The first process reports any fault, and then leaves, which ends this one.
        with suppress(MultiopError):
            _scan_together(self.process_group, read, self.layout, lambda fraction, state: None)

    def on_windows(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        """Take the scaling, and load this process's first window."""
        # The labels are now those of the usable runs.
        self.layout = Layout(Description.model_validate(description), self.layout.coordinates)
        scaling = Scaling.restored(self.layout, part_of(tensors, "scaling"))
        rows = part_of(tensors, str(self.process_group.rank))
        windows = [rows[str(number)].numpy() for number in range(len(rows))]
        self.loader = WindowLoader(self.data, scaling, windows, None, checked_device(self.device))
        self.loader.window()

    def on_model(
        self, tensors: dict[str, Tensor], name: str, settings: dict, config: dict, window: int, most_samples: int | None
    ) -> None:
        """Build the network, and prepare its batches."""
        self.objective = None
        network = built_in_model(name, self.layout, settings, tensors).to(self.loader.device)
        assert isinstance(network, Network)
        self.objective = Objective(network.train(), TrainConfig(**config), self.loader.window(window)[:most_samples])

    def on_step(self, tensors: dict[str, Tensor], seed: list[int], progress: float) -> None:
        """Send the first process the gradients of one batch, at the weights that it sent."""
        assert self.objective is not None
        parameters = list(self.objective.model.parameters())
        device = self.loader.device
        torch.nn.utils.vector_to_parameters(tensors["weights"].to(device), parameters)
        local_seed = np.random.SeedSequence([*seed, self.process_group.rank]).generate_state(1)[0]
        random = torch.Generator().manual_seed(int(local_seed))
        self.process_group.average_gradients(parameters, self.objective.backward(Draw(random, device, progress)))
