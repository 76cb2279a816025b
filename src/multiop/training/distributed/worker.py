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
from multiop.models.base import Draw, Network, Recipe
from multiop.surrogate.io.container import flattened, part_of
from multiop.surrogate.io.file import built_in_model, coordinate_tensors, layout_from
from multiop.surrogate.scaling import Scaling
from multiop.terminal import Report
from multiop.training.dataset.scan import Survey
from multiop.training.dataset.windows import Supply
from multiop.training.distributed.group import Message, Team
from multiop.training.objective import Objective


def survey(team: Team, data: OperatorData, layout: Layout, report: Report) -> Survey:
    team.send(
        {"order": "survey", "description": layout.description.model_dump(mode="json")}, coordinate_tensors(layout)
    )
    return _surveyed(team, lambda: data, layout, report)


def _surveyed(team: Team, read: Callable[[], OperatorData], layout: Layout, report: Report) -> Survey:
    """A process that finds bad data tells the others, so that the first can say why all stop."""
    if team.size == 1:
        return Survey.of_share(read(), layout, 0, 1, report)
    own: Message
    try:
        data = read()
        own = {"samples": len(data)}, Survey.of_share(data, layout, team.rank, team.size, report).tensors()
    except MultiopError as error:
        own = {"error": f"In process {team.rank}: " * bool(team.rank) + str(error)}, {}
    shares = []
    for rank in range(team.size):
        if rank == team.rank:
            team.send(*own)
        shares.append(own if rank == team.rank else team.receive(rank))
    for rank, (content, _) in enumerate(shares):
        if content.get("samples") != shares[0][0].get("samples", -1):
            found = f"Process {rank} finds {content.get('samples')} samples, and the first another number."
            raise MultiopError(content.get("error", f"{found} Give every machine the same files."))
    first, *others = (Survey.from_tensors(tensors) for _, tensors in shares)
    return sum(others, first)


def hand_out(team: Team, scaling: Scaling, shares: list[list[np.ndarray]]) -> None:
    windows = {
        str(rank): {str(n): torch.from_numpy(rows) for n, rows in enumerate(own)} for rank, own in enumerate(shares)
    }
    order = {"order": "share", "description": scaling.layout.description.model_dump(mode="json")}
    team.send(order, flattened({"scaling": scaling.state_dict(), **windows}))


def prepare(team: Team, model: Network, recipe: Recipe, turn: int, most: int | None) -> None:
    """For steps of this model, on at most so many samples of each process's window."""
    if team.size > 1:
        order = {"order": "prepare", "model": name_of(model), "settings": model.settings.model_dump(mode="json")}
        team.send(order | {"recipe": asdict(recipe), "turn": turn, "most": most}, model.state_dict())


def step(team: Team, parameters: list[Tensor], seed: tuple[int, ...], progress: float) -> None:
    """Every process must then call `average_gradients`."""
    if team.size > 1:
        weights = torch.nn.utils.parameters_to_vector(parameters)
        team.send({"order": "step", "seed": seed, "progress": progress}, {"weights": weights})


def follow(team: Team, read: Callable[[], OperatorData], device: str, threads: int | None) -> None:
    """Until dismissed. The data is read only once the first process has found it sound."""
    torch.set_num_threads(threads or torch.get_num_threads())
    follower = _Follower(team, read, team.device(device))

    def obey_next_order() -> bool:
        content, tensors = team.receive()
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
    team: Team
    read: Callable[[], OperatorData]
    device: str
    data: OperatorData = field(init=False)
    layout: Layout = field(init=False)
    supply: Supply = field(init=False)
    objective: Objective | None = None

    def on_survey(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        def read() -> OperatorData:
            self.data = self.read()
            return self.data

        self.layout = layout_from(Description.model_validate(description), tensors)
        # The first process reports any fault, and then leaves, which ends this one.
        with suppress(MultiopError):
            _surveyed(self.team, read, self.layout, lambda fraction, state: None)

    def on_share(self, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
        # The labels are now those of the usable runs.
        self.layout = Layout(Description.model_validate(description), self.layout.coordinates)
        scaling, own = Scaling.restored(self.layout, part_of(tensors, "scaling")), part_of(tensors, str(self.team.rank))
        windows = [own[str(number)].numpy() for number in range(len(own))]
        self.supply = Supply(self.data, scaling, windows, None, checked_device(self.device))
        self.supply.window()

    def on_prepare(
        self, tensors: dict[str, Tensor], model: str, settings: dict, recipe: dict, turn: int, most: int | None
    ) -> None:
        self.objective = None
        network = built_in_model(model, self.layout, settings, tensors).to(self.supply.device)
        assert isinstance(network, Network)
        self.objective = Objective(network.train(), Recipe(**recipe), self.supply.window(turn)[:most])

    def on_step(self, tensors: dict[str, Tensor], seed: list[int], progress: float) -> None:
        assert self.objective is not None
        parameters, device = list(self.objective.model.parameters()), self.supply.device
        torch.nn.utils.vector_to_parameters(tensors["weights"].to(device), parameters)
        random = torch.Generator().manual_seed(
            int(np.random.SeedSequence([*seed, self.team.rank]).generate_state(1)[0])
        )
        self.team.average_gradients(parameters, self.objective.backward(Draw(random, device, progress)))
