"""One timed run of a peer or of multiop, in a process of its own. peers.py calls it with the run as JSON."""

import json
import sys
import time
import warnings
from types import SimpleNamespace

import torch
from commands import WORK
from peer_models import PEERS, SteppingFno

import multiop

VALIDATION_SHARE, MOST_VALIDATION = 0.05, 1024
WARM_UP_STEPS, ROLLOUTS_FROM, ROLLOUT = 30, 0.7, 3
# The batch sizes that predictions are timed in, by the number of the grid's axes. Errors are measured in the last.
BATCH_SIZES = {1: (8, 32, 128, 512), 2: (8, 32), 3: (1, 4)}


def errors(predicted, true):
    """Return each sample's relative L2 error."""
    return (predicted - true).flatten(1).norm(dim=1) / (true.flatten(1).norm(dim=1) + 1e-5)


def tensors(data):
    """Return the initial conditions, the parameters and the solutions."""
    return [torch.from_numpy(data.dataset[name].values) for name in ("u0", "alpha", "solution")]


@torch.no_grad()
def error_on(predict, u0, alpha, solution):
    """Return the mean error over the samples. A prediction that is not finite gives a huge one."""
    batches = zip(*(part.split(BATCH_SIZES[u0.ndim - 1][-1]) for part in (u0, alpha, solution)), strict=True)
    return float(torch.cat([errors(predict(u, a), y) for u, a, y in batches]).mean().nan_to_num(1e9))


@torch.no_grad()
def milliseconds(predict, u0, alpha):
    """Time the prediction of one sample, in the batch size that suits the model best."""
    costs = []
    for size in BATCH_SIZES[u0.ndim - 1]:
        for _ in range(4):
            started = time.perf_counter()
            predict(u0[:size], alpha[:size])
            costs.append(1e3 * (time.perf_counter() - started) / size)
    return min(costs)


def trained_peer(data, name, seconds, rate, batch, **sizes):
    """Train a peer by Adam, with a short warm-up and linear decay, and return its prediction function and facts."""
    (u0, alpha, solution), dataset = tensors(data), data.dataset
    held = min(MOST_VALIDATION, int(VALIDATION_SHARE * len(u0)))
    shapes = SimpleNamespace(
        grid=u0.shape[1:], alpha=alpha.shape[1], times=dataset.t.values, alpha_is_medium="xa" in dataset.dims
    )
    model = PEERS[name](shapes, **sizes)
    optimiser, steps = torch.optim.Adam(model.parameters()), 0
    started = time.monotonic()
    (y_spread, y_mean), (a_spread, a_mean) = torch.std_mean(solution[:256]), torch.std_mean(alpha, dim=0)
    # A state that is stepped must be scaled as the outputs are.
    u_spread, u_mean = (y_spread, y_mean) if isinstance(model, SteppingFno) else torch.std_mean(u0)

    def predict(u, a, *rollout):
        given = (u - u_mean) / u_spread, (a - a_mean) / a_spread
        return (model.rollout(*given, *rollout) if rollout else model(*given)) * y_spread + y_mean

    while (spent := (time.monotonic() - started) / seconds) < 1:
        rows = torch.randint(held, len(u0), (batch,))
        if isinstance(model, SteppingFno):
            length = ROLLOUT if spent > ROLLOUTS_FROM else 1
            path = torch.cat([u0[rows, None], solution[rows]], dim=1)
            times = torch.randint(path.shape[1] - length, (batch, 1)) + torch.arange(length + 1)
            states = path[torch.arange(batch)[:, None], times]
            loss = errors(predict(states[:, 0], alpha[rows], length), states[:, 1:]).mean()
        else:
            loss = errors(predict(u0[rows], alpha[rows]), solution[rows]).mean()
        steps += 1
        optimiser.param_groups[0]["lr"] = rate * (1 - spent) * min(1, steps / WARM_UP_STEPS)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    validation = error_on(predict, u0[:held], alpha[:held], solution[:held])
    parameters = sum(2 * p.numel() if p.is_complex() else p.numel() for p in model.parameters())
    return predict, {"validation": validation, "steps": steps, "parameters": parameters}


def trained_multiop(data, family, seconds, seed, **settings):
    """Fit a surrogate, and return its prediction function and facts."""
    surrogate = multiop.fit(data, time=seconds, seed=seed, progress=False, **settings)
    if (seconds, seed, settings) == (60, 0, {}):
        # It is the one that families.py would train, and that other benchmarks start from.
        surrogate.save(WORK / f"{family}.safetensors")
    facts, module = surrogate.describe(), surrogate.to_torch()
    training = facts["training"]
    found = {"validation": training["validation_error"], "steps": training["steps"], "parameters": facts["parameters"]}
    found |= {"model": facts["model"], "baselines": training["baselines"], "seconds taken": training["seconds"]}
    return lambda u, a: module({"u0": u, "alpha": a})["solution"], found


def score(family, data, predict, found, splits=("test", "ood")):
    """Add the time of a prediction and each split's error to `found`."""
    found["milliseconds"] = milliseconds(predict, *tensors(data)[:2])
    for split in splits:
        if (path := WORK / f"{family}-{split}.nc").exists():
            found[split] = error_on(predict, *tensors(multiop.read(path)))
    return found


def search(data, peer, seconds, known):
    """Try three rates and then two more widths, and return all trials in order of validation error."""

    def tried(settings):
        predict, found = trained_peer(data, peer, seconds, **settings)
        return predict, found | {"settings": settings}

    trials = [tried(known | {"rate": known["rate"] * factor}) for factor in (1, 0.5, 2)]
    settings = min(trials, key=lambda trial: trial[1]["validation"])[1]["settings"]
    trials += [tried(settings | {"width": int(known["width"] * factor)}) for factor in (0.5, 2)]
    return sorted(trials, key=lambda trial: trial[1]["validation"])


def main(task, family, contender, seconds, settings, seed=0):
    """Do one job, which is a `search` or a `score`, and return what it found."""
    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    data = multiop.read(WORK / f"{family}-train.nc")
    if task == "search":
        best, *others = search(data, contender, seconds, settings)
        job = {"family": family, "contender": contender, "seconds": seconds}
        return {"best": score(family, data, *best, splits=["test"]) | job, "others": [found for _, found in others]}
    if contender in PEERS:
        return score(family, data, *trained_peer(data, contender, seconds, **settings))
    return score(family, data, *trained_multiop(data, family, seconds, seed, **settings))


print(json.dumps(main(**json.loads(sys.argv[1]))))
