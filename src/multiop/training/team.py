"""Several processes under torchrun. The first makes every decision, and the others send it gradients.

Messages are JSON and safetensors, and travel by gloo through the CPU's memory: the models are small.
"""

import datetime
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, distributed

# The others wait while the first process solves the closed forms. A process that dies is noticed at once.
PATIENCE = datetime.timedelta(days=7)
CONTENT = "content"

Message = tuple[dict[str, Any], dict[str, Tensor]]


class Team:
    """Of one process, by default."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    def device(self, name: str) -> str:
        """Plain `cuda` means the next GPU of this machine."""
        if name != "cuda" or self.size == 1 or not torch.cuda.device_count():
            return name
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"

    def send(self, content: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None) -> None:
        """To all others, each of which must call `receive`."""
        if self.size > 1:
            copies = {
                n: t.detach().cpu().clone(memory_format=torch.contiguous_format) for n, t in (tensors or {}).items()
            }
            packed = _as_tensor(safetensors.torch.save(copies | {CONTENT: _as_tensor(json.dumps(content).encode())}))
            distributed.broadcast(torch.tensor([len(packed)]), self.rank)
            distributed.broadcast(packed, self.rank)

    def receive(self, sender: int = 0) -> Message:
        distributed.broadcast(length := torch.zeros(1, dtype=torch.int64), sender)
        distributed.broadcast(packed := torch.empty(int(length), dtype=torch.uint8), sender)
        tensors = safetensors.torch.load(packed.numpy().tobytes())
        return json.loads(tensors.pop(CONTENT).numpy().tobytes()), tensors

    def average_gradients(self, parameters: Sequence[Tensor], loss: Tensor) -> Tensor:
        """The first process gets the mean of all gradients, and of the losses."""
        if self.size == 1:
            return loss
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([part.flatten() for part in (*parts, loss.detach().float())]).cpu() / self.size
        distributed.reduce(flat, 0)
        *gradients, loss = flat.to(loss.device).split([*(p.numel() for p in parameters), 1])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter) if self.rank == 0 else None
        return loss


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


@contextmanager
def joined_team() -> Iterator[Team]:
    """The processes that torchrun started. However the first ends, it dismisses the others."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not {"MASTER_ADDR", "MASTER_PORT", "RANK"} <= set(os.environ):
        yield Team()
        return
    distributed.init_process_group("gloo", timeout=PATIENCE)
    team = Team(distributed.get_rank(), distributed.get_world_size())
    try:
        yield team
    finally:
        if team.rank == 0:
            with suppress(RuntimeError):
                team.send({"order": "stop"})
        distributed.destroy_process_group()
