"""Programs that test_one_model.py runs in two processes. Each process writes what it found to a file of its own."""

import copy
import itertools
import json
import os
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import problems
import torch
from torch import distributed, nn

import multiop
from multiop.models import MODELS
from multiop.models.base import Draw, Network, TrainConfig
from multiop.training import step
from multiop.training.budget import Budget
from multiop.training.distributed import worker
from multiop.training.distributed.group import ProcessGroup
from multiop.training.distributed.launch import join_process_group
from multiop.training.loop import Run
from multiop.training.objective import Objective

RANK = int(os.environ["RANK"])


class WithDropout(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(18, 16), nn.Dropout(0.1), nn.Tanh())
        self.trunk = nn.Linear(2, 16)
        self.trunk.bias.requires_grad_(False)

    def forward(self, u, alpha, x):
        return self.branch(torch.cat([u, alpha], dim=1)) @ self.trunk(x).T


def weights_of(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def record_steps():
    """Return a list that gets the weights, the threads and the number of samples at each step of this process."""
    steps, construct, backward = [], Objective.__init__, Objective.backward

    def counting(self, model, recipe, samples):
        self.count = len(samples)
        construct(self, model, recipe, samples)

    def recording(self, draw):
        steps.append([hash(tuple(weights_of(self.model).tolist())), torch.get_num_threads(), self.count])
        return backward(self, draw)

    Objective.__init__, Objective.backward = counting, recording
    return steps


def fits():
    """Call `fit` several times, beside a process group of the program's own."""
    distributed.init_process_group("gloo")
    data, test, found = problems.heat(120), problems.heat(4, seed=1), {}
    steps = record_steps()

    def fit(name, *arguments, **keywords):
        surrogate = problems.fit(data, *arguments, **keywords)
        found[name] = [surrogate.describe()["training"], surrogate.predict(test).y.values.tolist()]
        return surrogate

    fit("auto", steps=100, memory=None)
    try:
        fit("refused", "pod-mno", checkpoint="missing/state")
    except multiop.MultiopError as error:
        found["refused"] = str(error)
    torch.manual_seed(RANK)
    module, random_state = WithDropout(), torch.get_rng_state()
    own = fit("own", module, optimizer="adamw", checkpoint=f"state-{RANK}", checkpoint_every=35)
    fit("resumed", module, optimizer="adamw", checkpoint=f"state-{RANK}", resume=True)
    fit("further", init=own, steps=10)
    fit("soap", "pod-mno", checkpoint="state", checkpoint_every=35)
    fit("soap resumed", "pod-mno", checkpoint="state", resume=True)
    assert torch.equal(random_state, torch.get_rng_state())
    total = torch.ones(1)
    distributed.all_reduce(total)
    distributed.destroy_process_group()
    return found | {"steps": steps, "processes": int(total)}


def networks():
    """Train every network on data of its kind, which includes gaps and points that differ between samples."""
    steps, found = record_steps(), {}
    for number, (name, make, roles) in enumerate(problems.shapes()):
        if issubclass(MODELS[name], Network):
            problems.fit(multiop.OperatorData(make(40), **roles), name, 20)
            found[f"{number} {name}"] = [weights for weights, _, _ in steps]
            steps.clear()
    return found


def direct(lead):
    """Have the first process call `lead` with its group, and a model and samples of the worker's data."""
    data = problems.heat(60)
    with join_process_group() as process_group:
        if RANK:
            worker.run_worker(process_group, lambda: data, "cpu", None)
            return
        model, samples = problems.built(MODELS["pod-mno"], data)
        scaling = problems.Scaling.measured(model.layout, data, np.arange(60))
        worker.scan(process_group, data, model.layout, lambda fraction, state: None)
        worker.send_windows(process_group, scaling, [[np.arange(35)], [np.arange(35, 60)]])
        lead(process_group, model, samples)
        worker.dismiss(process_group)


def advance(run, steps):
    run.advance(Budget(steps=steps), 1.0, lambda: None)


def turns():
    """Advance two runs in turn, on a window and on a fold, with changing threads and weights changed in between."""
    steps, orders, held = record_steps(), [], []
    order, on_step = ProcessGroup.order, worker._Worker.on_step
    ProcessGroup.order = lambda self, name, *rest: orders.append(name) or order(self, name, *rest)
    worker._Worker.on_step = lambda self, order: held.append(len(self.replicas)) or on_step(self, order)

    def lead(process_group, model, samples):
        recipe = TrainConfig(1e-2, 8, clip=1.0)
        first = Run(copy.deepcopy(model), recipe, lambda _: 1.0, 0, process_group)
        first.use(samples[:30], window=0, most_samples=30)
        advance(first, 10)
        second = Run(model, replace(recipe, optimizer="adamw"), lambda _: 1.0, 0, process_group)
        second.use(samples[5:45])
        for threads, run in ((2, second), (1, first), (1, second), (2, first)):
            torch.set_num_threads(threads)
            with torch.no_grad():
                next(run.model.parameters()).mul_(0.9)
            advance(run, 10)
        del second
        advance(first, 10)

    direct(lead)
    return {"steps": steps, "orders": orders, "held": held}


def mean_gradient():
    """Return the gradient of this process's own samples, and the one that it has after the exchange."""
    model, samples = problems.built(MODELS["pod-mno"], problems.heat(60))
    objective = Objective(model, TrainConfig(1e-2, 8), samples)
    loss = objective.backward(Draw(torch.Generator().manual_seed(RANK), samples.device))

    def with_gradient(loss):
        return [loss.item(), *torch.cat([p.grad.flatten() for p in model.parameters()]).tolist()]

    own = with_gradient(loss)
    with join_process_group() as process_group:
        return {"own": own, "mean": with_gradient(process_group.average_gradients(objective.parameters, loss))}


def divergence():
    """Spoil the second process's loss at one step of each of two runs. The second reads its loss rarely."""
    loss, calls, found = Objective.loss, itertools.count(), []
    Objective.loss = lambda *given: loss(*given) * (torch.nan if RANK and next(calls) in (5, 45) else 1)
    steps = record_steps()

    def lead(process_group, model, samples):
        for step.STEPS_PER_READING_ON_CPU in (1, 16):
            run = Run(copy.deepcopy(model), TrainConfig(1e-2, 8), lambda _: 1.0, 0, process_group)
            run.use(samples)
            for _ in range(40):
                run._step(None)
            found.append([run.divergences, bool(weights_of(run.model).isfinite().all())])

    direct(lead)
    return {"runs": found, "last steps": [steps[39], steps[79]]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = {name: globals()[name]() for name in sys.argv[1:]}
    Path(f"found-{RANK}.json").write_text(json.dumps(results))
