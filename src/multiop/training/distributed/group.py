"""What the processes of one fit exchange. The first gives orders, and all of them average their gradients.

Orders travel by gloo between the hosts, so they never wait for a GPU. Gradients stay on their device, and travel by
NCCL if every process has a GPU of its own.
"""

import json
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, distributed

from multiop import signals
from multiop.errors import MultiopError

CONTENT = "content"

Message = tuple[dict[str, Any], dict[str, Tensor]]


class StepOrder(NamedTuple):
    """All that the first process sends for a step. It holds only numbers that a float64 keeps exactly."""

    run: int = 0
    """The number of the run, from 1. With 0 there is no step, and a message follows."""
    rate: float = 0.0
    progress: float = 0.0
    reads_loss: bool = False
    seed: int = 0
    threads: int = 0


class ProcessGroup:
    """This process's `rank` among `size` processes, and their messages. By default it is alone, and sends nothing."""

    def __init__(self, rank: int = 0, size: int = 1, gloo: distributed.ProcessGroup | None = None) -> None:
        self.rank, self.size = rank, size
        self.has_failed = False
        self.owes_gradients = False
        """Whether a step has been ordered, so that the other processes would not hear another order."""
        self._gloo = self._for_gradients = gloo
        self._nccl: distributed.ProcessGroup | None = None

    def device(self, name: str) -> str:
        """Return the device for this process: plain `cuda` gives each process of a machine the next GPU."""
        if name != "cuda" or self.size == 1 or not torch.cuda.device_count():
            return name
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"

    def choose_backend(self, device: torch.device) -> None:
        """Agree with all other processes on how gradients travel from these devices."""
        has_nccl = device.type == "cuda" and distributed.is_nccl_available()
        gpu = str(torch.cuda.get_device_properties(device).uuid) if has_nccl else None
        gpus = [content["gpu"] for content, _ in self.gather(({"gpu": gpu}, {}))]
        if not suits_nccl(gpus):
            self._for_gradients = self._gloo
            return
        torch.cuda.set_device(device)
        if self._nccl is None:
            with self._exchange():
                self._nccl = distributed.new_group(backend="nccl")
        self._for_gradients = self._nccl

    def order(self, name: str, content: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None) -> None:
        """Send an order with JSON and tensors to all other processes, which get it from `next_order`."""
        if self.size > 1:
            self._share(StepOrder())
            self._send({"order": name, **content}, tensors or {})

    def order_step(self, order: StepOrder) -> None:
        """Have the others take a step, and hear of any signal to them. `average_gradients` must follow."""
        _, wants_to_stop = self._share(order)
        self.owes_gradients = True
        if wants_to_stop:
            signal.raise_signal(signal.SIGTERM)

    def next_order(self) -> StepOrder | Message:
        """Wait for the first process's next order."""
        step, _ = self._share(StepOrder())
        return step if step.run else self._receive(0)

    def _share(self, order: StepOrder) -> tuple[StepOrder, bool]:
        """The others add zeros to the first process's order, so one sum takes it out and their wish to stop back."""
        numbers = torch.tensor([*order, self.rank > 0 and signals.is_stop_requested()], dtype=torch.float64)
        with self._exchange():
            distributed.all_reduce(numbers, group=self._gloo)
        run, rate, progress, reads_loss, seed, threads, wants_to_stop = numbers.tolist()
        return StepOrder(int(run), rate, progress, bool(reads_loss), int(seed), int(threads)), bool(wants_to_stop)

    def gather(self, own: Message) -> list[Message]:
        """Give every process the messages of all, in the order of their ranks."""
        messages = []
        for rank in range(self.size):
            if rank == self.rank:
                self._send(*own)
            messages.append(own if rank == self.rank else self._receive(rank))
        return messages

    def average_gradients(self, parameters: Sequence[Tensor], loss: Tensor) -> Tensor:
        """Give every process the mean of all gradients, and return the mean loss. Nothing leaves the device."""
        if self.size == 1:
            return loss
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        flat = torch.cat([part.flatten() for part in (*gradients, loss.float())]).div_(self.size)
        with self._exchange():
            distributed.all_reduce(flat, group=self._for_gradients)
        self.owes_gradients = False
        *means, loss = flat.split([*(parameter.numel() for parameter in parameters), 1])
        for parameter, mean in zip(parameters, means, strict=True):
            parameter.grad = mean.view_as(parameter)
        return loss

    def _send(self, content: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        message = as_sent(tensors)
        message[CONTENT] = _as_tensor(json.dumps(content).encode())
        packed = _as_tensor(safetensors.torch.save(message))
        with self._exchange():
            distributed.broadcast(torch.tensor([len(packed)]), self.rank, self._gloo)
            distributed.broadcast(packed, self.rank, self._gloo)

    def _receive(self, sender: int) -> Message:
        length = torch.zeros(1, dtype=torch.int64)
        with self._exchange():
            distributed.broadcast(length, sender, self._gloo)
        packed = torch.empty(int(length), dtype=torch.uint8)
        with self._exchange():
            distributed.broadcast(packed, sender, self._gloo)
        tensors = safetensors.torch.load(packed.numpy().tobytes())
        return json.loads(tensors.pop(CONTENT).numpy().tobytes()), tensors

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.has_failed = True
            raise MultiopError(
                f"Process {self.rank} stops because another process of the job has ended, or cannot be reached. That "
                "one's message gives the cause. With --resume, the same command goes on from the last checkpoint."
            ) from error


def suits_nccl(gpus: Sequence[str | None]) -> bool:
    """Tell from each process's GPU, or None, whether NCCL can join them. It refuses two processes on one GPU."""
    return None not in gpus and len(set(gpus)) == len(gpus)


def as_sent(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors as another process receives them: contiguous copies on the CPU."""
    return {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
