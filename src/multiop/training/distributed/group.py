"""Several processes under torchrun. The first makes every decision, and the others send it gradients.

Messages are JSON and safetensors, and travel by gloo through the CPU's memory: the models are small.
"""

import atexit
import datetime
import json
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, distributed

from multiop import signals
from multiop.errors import MultiopError

# The others wait while the first process solves the closed forms. A process that dies is noticed at once.
PATIENCE = datetime.timedelta(days=7)
CONTENT = "content"
SECONDS_BETWEEN_LOOKS = 1.0

Message = tuple[dict[str, Any], dict[str, Tensor]]


class ProcessGroup:
    """This process's `rank` among `size` processes, and their messages. By default it is alone, and sends nothing."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    def device(self, name: str) -> str:
        """Return the device for this process: plain `cuda` gives each process of a machine the next GPU."""
        if name != "cuda" or self.size == 1 or not torch.cuda.device_count():
            return name
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"

    def send(self, content: Mapping[str, Any], tensors: Mapping[str, Tensor] | None = None) -> None:
        """Send JSON and tensors to all other processes, each of which must call `receive`."""
        if self.size == 1:
            return
        message = {
            name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for name, tensor in (tensors or {}).items()
        }
        message[CONTENT] = _as_tensor(json.dumps(content).encode())
        packed = _as_tensor(safetensors.torch.save(message))
        with self._exchange():
            distributed.broadcast(torch.tensor([len(packed)]), self.rank)
            distributed.broadcast(packed, self.rank)

    def receive(self, sender: int = 0) -> Message:
        """Wait for what the process of rank `sender` sends."""
        length = torch.zeros(1, dtype=torch.int64)
        with self._exchange():
            distributed.broadcast(length, sender)
        packed = torch.empty(int(length), dtype=torch.uint8)
        with self._exchange():
            distributed.broadcast(packed, sender)
        tensors = safetensors.torch.load(packed.numpy().tobytes())
        return json.loads(tensors.pop(CONTENT).numpy().tobytes()), tensors

    def average_gradients(self, parameters: Sequence[Tensor], loss: Tensor) -> Tensor:
        """Give the first process the mean of all gradients, and return the mean loss. It also hears of signals."""
        if self.size == 1:
            return loss
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        wants_to_stop = torch.tensor(float(self.rank > 0 and signals.is_stop_requested()), device=loss.device)
        # One exchange takes all the gradients, then the loss, and last the wish to stop.
        flat = torch.cat([part.flatten() for part in (*parts, loss.detach().float(), wants_to_stop)]).cpu() / self.size
        with self._exchange():
            distributed.reduce(flat, 0)
        if self.rank == 0 and flat[-1] > 0:
            signal.raise_signal(signal.SIGTERM)
        sizes = [parameter.numel() for parameter in parameters]
        *gradients, loss = flat[:-1].to(loss.device).split([*sizes, 1])
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter) if self.rank == 0 else None
        return loss

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise MultiopError(
                f"Process {self.rank} stops because another process of the job has ended, or cannot be reached. That "
                "one's message gives the cause. With --resume, the same command goes on from the last checkpoint."
            ) from error


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


@contextmanager
def join_process_group() -> Iterator[ProcessGroup]:
    """Join the processes that torchrun started. When the first has finished, it dismisses the others.

    A process that fails sends nothing, since the others may be in the middle of another exchange. It leaves, which
    ends every exchange with an error.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not {"MASTER_ADDR", "MASTER_PORT", "RANK"} <= set(os.environ):
        yield ProcessGroup()
        return
    try:
        # A handler in Python would not run until all the others had come.
        with signals.handled_by(signal.SIG_DFL):
            distributed.init_process_group("gloo", timeout=PATIENCE)
    except RuntimeError as error:
        raise MultiopError(
            f"The processes cannot connect ({str(error).strip().splitlines()[0][:200]}). Check --master-addr, and set "
            "GLOO_SOCKET_IFNAME on each machine to the network interface that reaches the others, such as eth0."
        ) from error
    # Leaving makes torchrun end the rest, so it must come after any message has been printed.
    atexit.register(distributed.destroy_process_group)
    process_group = ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    with _sharing_failure():
        yield process_group
    if process_group.rank == 0:
        with suppress(MultiopError):
            process_group.send({"order": "stop"})


@contextmanager
def _sharing_failure() -> Iterator[None]:
    """Send this process SIGTERM when another fails, even if it is busy alone. torchrun does so only on one machine."""
    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    key = f"multiop/failed/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    has_left = threading.Event()

    def watch() -> None:
        # The store goes with the first machine, and the next exchange then fails.
        with suppress(RuntimeError):
            while not has_left.wait(SECONDS_BETWEEN_LOOKS):
                if store.check([key]):
                    signal.raise_signal(signal.SIGTERM)
                    return

    def announce() -> None:
        with suppress(RuntimeError):
            store.set(key, "yes")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except Exception:
        atexit.register(announce)
        raise
    finally:
        has_left.set()
        watcher.join(SECONDS_BETWEEN_LOOKS)
