"""The orders that the first process of a team gives, and how the others follow them."""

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
    process_group.send(
        {"order": "survey", "description": layout.description.model_dump(mode="json")}, coordinate_tensors(layout)
    )
    return _surveyed(process_group, lambda: data, layout, report)


def _surveyed(
    process_group: ProcessGroup, read: Callable[[], OperatorData], layout: Layout, report: Report
) -> DataScan:
    """A process that finds bad data tells the others, so that the first can say why all stop."""
    if process_group.size == 1:
        return DataScan.of_share(read(), layout, 0, 1, report)
    own: Message
    try:
        data = read()
        own = (
            {"samples": len(data)},
            DataScan.of_share(data, layout, process_group.rank, process_group.size, report).tensors(),
        )
    except MultiopError as error:
        own = {"error": f"In process {process_group.rank}: " * bool(process_group.rank) + str(error)}, {}
    shares = []
    for rank in range(process_group.size):
        if rank == process_group.rank:
            process_group.send(*own)
        shares.append(own if rank == process_group.rank else process_group.receive(rank))
    for rank, (content, _) in enumerate(shares):
        if content.get("samples") != shares[0][0].get("samples", -1):
            found = f"Process {rank} finds {content.get('samples')} samples, and the first another number."
            raise MultiopError(content.get("error", f"{found} Give every machine the same files."))
    first, *others = (DataScan.from_tensors(tensors) for _, tensors in shares)
    return sum(others, first)


def hand_out(process_group: ProcessGroup, scaling: Scaling, shares: list[list[np.ndarray]]) -> None:
    windows = {
        str(rank): {str(n): torch.from_numpy(rows) for n, rows in enumerate(own)} for rank, own in enumerate(shares)
    }
    order = {"order": "share", "description": scaling.layout.description.model_dump(mode="json")}
    process_group.send(order, flattened({"scaling": scaling.state_dict(), **windows}))


def prepare(process_group: ProcessGroup, model: Network, recipe: TrainConfig, turn: int, most: int | None) -> None:
    """For steps of this model, on at most so many samples of each process's window."""
    if process_group.size > 1:
        order = {"order": "prepare", "model": name_of(model), "settings": model.settings.model_dump(mode="json")}
        process_group.send(order | {"recipe": asdict(recipe), "turn": turn, "most": most}, model.state_dict())


def step(process_group: ProcessGroup, parameters: list[Tensor], seed: tuple[int, ...], progress: float) -> None:
    """Every process must then call `average_gradients`."""
    if process_group.size > 1:
        weights = torch.nn.utils.parameters_to_vector(parameters)
        process_group.send({"order": "step", "seed": seed, "progress": progress}, {"weights": weights})


def follow(process_group: ProcessGroup, read: Callable[[], OperatorData], device: str, threads: int | None) -> None:
    """Until dismissed. The data is read only once the first process has found it sound."""
    torch.set_num_threads(threads or torch.get_num_threads())
    follower = _Follower(process_group, read, process_group.device(device))

    def obey_next_order() -> bool:
        content, tensors = process_group.receive()
        if (order := content.pop("order")) != "stop":
            getattr(follower, f"on_{order}")(tensors, **content)
        return order != "stop"

    # Until the data has been surveyed there is nothing to save, so a signal ends this process at once.
    with signals.handled_by(signal.SIG_DFL):
        is_needed = obey_next_order()
    # From then on the first process decides what a signal means.
    with signals.finishing(), reproducible_convolutions():
        while is_needed:
            is_needed = obey_next_order()


@dataclass
class _Follower:
    process_group: ProcessGroup
    read: Callable[[], OperatorData]
    device: str
    data: OperatorData = field(init=False)
    layout: Layout = field(init=False)
    loader: WindowLoader = field(init=False)
    objective: Objective | None = None

    def on_survey(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        def read() -> OperatorData:
            self.data = self.read()
            return self.data

        self.layout = layout_from(Description.model_validate(description), tensors)
        # The first process reports any fault, and then leaves, which ends this one.
        with suppress(MultiopError):
            _surveyed(self.process_group, read, self.layout, lambda fraction, state: None)

    def on_share(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        # The labels are now those of the usable runs.
        self.layout = Layout(Description.model_validate(description), self.layout.coordinates)
        scaling, own = (
            Scaling.restored(self.layout, part_of(tensors, "scaling")),
            part_of(tensors, str(self.process_group.rank)),
        )
        windows = [own[str(number)].numpy() for number in range(len(own))]
        self.loader = WindowLoader(self.data, scaling, windows, None, checked_device(self.device))
        self.loader.window()

    def on_prepare(
        self, tensors: dict[str, Tensor], model: str, settings: dict, recipe: dict, turn: int, most: int | None
    ) -> None:
        self.objective = None
        network = built_in_model(model, self.layout, settings, tensors).to(self.loader.device)
        assert isinstance(network, Network)
        self.objective = Objective(network.train(), TrainConfig(**recipe), self.loader.window(turn)[:most])

    def on_step(self, tensors: dict[str, Tensor], seed: list[int], progress: float) -> None:
        assert self.objective is not None
        parameters, device = list(self.objective.model.parameters()), self.loader.device
        torch.nn.utils.vector_to_parameters(tensors["weights"].to(device), parameters)
        random = torch.Generator().manual_seed(
            int(np.random.SeedSequence([*seed, self.process_group.rank]).generate_state(1)[0])
        )
        self.process_group.average_gradients(parameters, self.objective.backward(Draw(random, device, progress)))
