"""The device that a user names, checked before any work, and the state of PyTorch while it trains there."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from multiop.errors import MultiopError, argument


def checked_device(name: str) -> torch.device:
    """Return the device of this name, once a float64 tensor has been made on it."""
    try:
        device = torch.device(name)
        # Bases, closed forms and scaling are computed in float64.
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise MultiopError(
            f"The device '{name}' cannot be used ({cause}). Pass {argument('device', 'cpu')}."
        ) from error
    return device


@contextmanager
def reproducible_convolutions() -> Iterator[None]:
    """Keep cuDNN to algorithms that add in a fixed order, and to one choice among them. The CPU is not affected."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@contextmanager
def isolated_torch_state(seed: int, threads: int | None, device: torch.device) -> Iterator[None]:
    """Seed PyTorch, and afterwards restore the caller's random state, threads, gradient mode and cuDNN settings."""
    threads_before = torch.get_num_threads()
    gpus = [device] if device.type == "cuda" else []
    torch.set_num_threads(threads or threads_before)
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad(), reproducible_convolutions():
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.set_rng_state(torch.Generator(gpu).manual_seed(seed).get_state(), gpu)
            yield
    finally:
        torch.set_num_threads(threads_before)
