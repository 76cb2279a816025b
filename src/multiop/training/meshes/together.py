"""Training on meshes in one process, or in all the processes that torchrun started.

Every process samples its own points from all the runs, and they average their gradients. The first settles
everything else, and sends the others its scaling, its weights, the rate of each step and the result.
"""

from contextlib import ExitStack
from pathlib import Path

import torch

from multiop.devices import checked_device, isolated_torch_state
from multiop.errors import MultiopError
from multiop.surrogate.io.container import part_of
from multiop.surrogate.meshes import file
from multiop.surrogate.meshes.design import Encoding
from multiop.surrogate.meshes.fields import FieldModel, FieldSizes
from multiop.surrogate.meshes.surrogate import MeshSurrogate
from multiop.training.distributed.group import Message, ProcessGroup, StepOrder, as_sent
from multiop.training.distributed.launch import join_process_group
from multiop.training.meshes.fit import MeshFit
from multiop.training.meshes.loop import TRAIN
from multiop.training.meshes.rows import Mirror
from multiop.training.meshes.sampling import Sampler

RESULT, REFUSAL = "result", "refusal"


def fit_meshes(job: MeshFit, device: str, progress: bool, process_group: ProcessGroup | None) -> MeshSurrogate:
    """Return the same surrogate, or raise the same error, in every process."""
    with ExitStack() as stack:
        process_group = process_group or stack.enter_context(join_process_group())
        if process_group.size == 1:
            return MeshSurrogate(job.run(device, progress))
        job.process_group = process_group
        device = process_group.device(device)
        process_group.choose_backend(checked_device(device))
        content, tensors = _lead(job, device, progress) if process_group.rank == 0 else _follow(job, device)
    if REFUSAL in content:
        raise MultiopError(content[REFUSAL])
    return MeshSurrogate(file.from_contents(Path("the first process"), tensors, content))


def _lead(job: MeshFit, device: str, progress: bool) -> Message:
    process_group = job.process_group
    try:
        tensors, content = file.contents_of(job.run(device, progress))
    except MultiopError as error:
        if process_group.has_failed or process_group.owes_gradients:
            raise
        tensors, content = {}, {REFUSAL: str(error)}
    process_group.order(RESULT, content, tensors)
    return content, as_sent(tensors)


def _follow(job: MeshFit, device: str) -> Message:
    process_group, arguments, training = job.process_group, job.arguments, None
    seed = arguments.seed + process_group.rank
    with isolated_torch_state(seed, arguments.threads, torch.device(device)):
        while True:
            order = process_group.next_order()
            if isinstance(order, StepOrder):
                assert training is not None
                training.step(order.rate)
                continue
            content, tensors = order
            if content["order"] != TRAIN:
                return content, tensors
            encoding = Encoding.model_validate(content["encoding"])
            sampler = Sampler(job.data.subset(content["runs"]), encoding, job.budget, arguments.memory, seed)
            runs = sampler.sample(lambda fraction, state: None).runs
            fields = FieldModel(encoding.task, FieldSizes.model_validate(content["sizes"]))
            fields.load_state_dict(part_of(tensors, "fields"))
            mirrors = [Mirror.model_validate(mirror) for mirror in content["mirrors"]]
            training = job.network_training(fields.to(device), runs, mirrors)
            training.restore((content, tensors))
