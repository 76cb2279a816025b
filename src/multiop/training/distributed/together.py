"""A call of `fit` that every process of a job makes, and that gives them all the same outcome."""

from collections.abc import Callable
from pathlib import Path

import torch

from multiop.data.operator_data import OperatorData
from multiop.errors import MultiopError
from multiop.surrogate.fitted import FittedModel
from multiop.surrogate.io import file
from multiop.training.distributed.group import Message, ProcessGroup, as_sent
from multiop.training.distributed.launch import join_process_group
from multiop.training.distributed.worker import dismiss, run_worker

Train = Callable[[ProcessGroup], FittedModel]
REFUSAL = "refusal"


def fit_together(
    train: Train, data: OperatorData, device: str, threads: int | None, module: torch.nn.Module | None
) -> FittedModel:
    """Run `train` in the first process, with any others as its workers.

    All of them return its model or raise its `MultiopError`, and can then begin another fit.
    """
    with join_process_group() as process_group:
        if process_group.size == 1:
            return train(process_group)
        if process_group.rank == 0:
            content, tensors = _lead(train, process_group)
        else:
            content, tensors = run_worker(process_group, lambda: data, device, threads, module)
    if REFUSAL in content:
        raise MultiopError(content[REFUSAL])
    # The first process rebuilds the model too, because the layout of a tensor in memory changes the rounding.
    return file.from_contents(Path("the first process"), tensors, content, module)


def _lead(train: Train, process_group: ProcessGroup) -> Message:
    """Train, and dismiss the workers with the result."""
    try:
        tensors, content = file.contents_of(train(process_group))
    except MultiopError as error:
        if process_group.has_failed or process_group.owes_gradients:
            raise
        tensors, content = {}, {REFUSAL: str(error)}
    result = content, as_sent(tensors)
    dismiss(process_group, result)
    return result
