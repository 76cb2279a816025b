"""Causal surrogates beside a linear state-space fit and an LSTM, with the same time and threads for each.

python benchmarks/histories.py [TASK...] [--time SECONDS] [--threads N] [--method NAME]... [--seed S]

The battery tasks need ../shared/studies/battery.py. Every method chooses its sizes or its weights on validation data,
starts from the first five test values if it can use them, and is scored on the later ones.
"""

import argparse
import itertools
import runpy
import time
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy import signal

import multiop

BATTERY = Path(__file__).parents[2] / "shared" / "studies" / "battery.py"
GIVEN = 5


@dataclass
class Task:
    """Arrays by name, samples first. The output `y` is scored, as (sample, t, x)."""

    train: dict
    tests: dict[str, dict]
    inputs: tuple[str, ...] = ("u",)
    params: tuple[str, ...] = ()
    other_outputs: tuple[str, ...] = ()

    def forcing(self, arrays):
        steps = arrays["y"].shape[1]
        constants = [np.repeat(arrays[name][:, None], steps, axis=1) for name in self.params]
        return np.stack([arrays[name] for name in self.inputs] + constants, axis=2)


@cache
def battery_histories():
    histories = runpy.run_path(str(BATTERY))["histories"]
    return [histories(*sizes) for sizes in ((200, 96, 0), (40, 96, 1), (20, 288, 2))]


def battery(points=slice(None), other_outputs=("swell",)):
    train, test, long = (
        arrays | {"y": arrays["T"][..., points], "x": arrays["x"][points]} for arrays in battery_histories()
    )
    return Task(train, {"96 steps": test, "288 steps": long}, ("current", "coolant"), ("h", "k"), other_outputs)


def smooth_noise(random, steps, cutoff):
    values = signal.lfilter(*signal.butter(4, cutoff), random.normal(size=steps + 200))[200:]
    return values / values.std()


def record(simulate, steps, noise):
    """One record to train on and another to test on, each with noise on its output, and starting in mid-motion."""

    def arrays(seed):
        random = np.random.default_rng(seed)
        u, y = (values[100:] for values in simulate(random, steps + 100))
        return {"u": u[None], "y": (y + noise * random.normal(size=steps))[None, :, None]}

    return Task(arrays(0), {f"{steps} steps": arrays(1)})


def tanks(random, steps):
    """A pump fills one tank, which drains into another. Both can overflow, and only the lower level is logged."""
    u = (2.7 + 1.1 * smooth_noise(random, steps, 0.03)).clip(min=0)
    upper, lower, levels = 5.0, 5.0, []
    for flow in u:
        for _ in range(4):
            upper += 0.04 * flow - 0.046 * upper**0.5
            lower = min(10.0, max(0.0, lower + 0.062 * upper**0.5 - 0.062 * lower**0.5 + 0.5 * max(0.0, upper - 10)))
            upper = min(10.0, max(0.0, upper))
        levels.append(lower)
    return u, np.array(levels)


def duffing(random, steps):
    """A lightly damped mass on a spring that stiffens."""
    u = smooth_noise(random, steps, 0.35)
    position, speed, positions = 0.0, 0.0, []
    for force in u:
        for _ in range(10):
            speed += 0.06 * (0.5 * force - 0.15 * speed - position - 0.25 * position**3)
            position += 0.06 * speed
        positions.append(position)
    return u, np.array(positions)


def wiener_hammerstein(random, steps):
    """Two filters of the third order, with a diode between them."""
    u = smooth_noise(random, steps, 0.4)
    middle = signal.lfilter(*signal.cheby1(3, 0.5, 0.17), u)
    return u, signal.lfilter(*signal.cheby2(3, 40, 0.5), middle - 0.6 * np.logaddexp(0, 6 * (middle - 0.3)) / 6)


TASKS = {
    "battery": battery,
    "battery-two-sensors": lambda: battery([0, -1], ()),
    "tanks": lambda: record(tanks, 1024, 0.05),
    "duffing": lambda: record(duffing, 4096, 0.03),
    "wiener-hammerstein": lambda: record(wiener_hammerstein, 8192, 0.01),
}


def causal_surrogate(task, seconds, seed, model="auto"):
    specs = {
        "inputs": [f"{name}:sample,t" for name in task.inputs],
        "outputs": ["y:sample,t,x", *(f"{name}:sample,t" for name in task.other_outputs)],
    }
    data = multiop.OperatorData(task.train, params=task.params, causal="t", **specs)
    surrogate = multiop.fit(data, model=model, time=seconds, seed=seed, threads=torch.get_num_threads(), progress=False)

    def predict(arrays):
        first = {name: arrays[name][:, :GIVEN] for name in ("y", *task.other_outputs)}
        return surrogate.predict(arrays | first)["y"].values

    stepper = surrogate.stepper({name: task.train[name][0] for name in task.params})
    began, steps = time.perf_counter(), task.train["y"].shape[1]
    for step in range(steps):
        stepper.step({name: task.train[name][0, step] for name in task.inputs})
    facts, milliseconds = surrogate.describe(), 1e3 * (time.perf_counter() - began) / steps
    return predict, f"{facts['model']}, {facts['training']['seconds']} s, {milliseconds:.2f} ms a step"


def linear_state_space(task, seconds, seed):
    """multiop's own linear model: subspace identification, refined on the error of rollouts."""
    return causal_surrogate(task, seconds, seed, "latent-linear")


def split(forcing, y):
    """Set a fifth of the histories aside, or the last quarter of a record."""
    if len(y) > 1:
        count = len(y) // 5
        return (forcing[count:], y[count:]), (forcing[:count], y[:count])
    cut = y.shape[1] * 3 // 4
    return (forcing[:, :cut], y[:, :cut]), (forcing[:, cut:], y[:, cut:])


def error(predicted, true):
    return float(np.sqrt(np.nan_to_num((predicted - true)[:, GIVEN:] ** 2, nan=np.inf).mean()))


@np.errstate(over="ignore", invalid="ignore")
def arx(task, seconds, seed):
    """A linear state-space model in companion form, by least squares. It shares no code with multiop."""

    def regressors(forcing, y, step, lags):
        parts = forcing[:, step - lags : step + 1], y[:, step - lags : step], np.ones((len(y), 1))
        return np.hstack([part.reshape(len(y), -1) for part in parts])

    def fitted(forcing, y, lags, cutoff):
        rows = np.vstack([regressors(forcing, y, step, lags) for step in range(lags, y.shape[1])])
        targets = y[:, lags:].swapaxes(0, 1).reshape(len(rows), -1)
        centre, scale = np.append(rows.mean(axis=0)[:-1], 0), np.append(rows.std(axis=0)[:-1], 1)
        weights = np.linalg.lstsq((rows - centre) / scale, targets, rcond=cutoff)[0]

        def predict(forcing, first):
            y = np.zeros((*forcing.shape[:2], first.shape[2]))
            y[:, :GIVEN] = first[:, :GIVEN]
            for step in range(GIVEN, y.shape[1]):
                y[:, step] = (regressors(forcing, y, step, lags) - centre) / scale @ weights
            return y

        return predict

    whole = task.forcing(task.train), task.train["y"]
    training, validation = split(*whole)
    choices = itertools.product(range(1, GIVEN + 1), (1e-8, 1e-4))
    best = min(choices, key=lambda choice: error(fitted(*training, *choice)(*validation), validation[1]))
    predict = fitted(*whole, *best)
    return lambda arrays: predict(task.forcing(arrays), arrays["y"]), f"{best[0]} lags"


def lstm(task, seconds, seed, width=64, batch=32, window=128):
    """It reads the first five outputs beside the inputs, and trains with Adam at a rate that falls with the clock."""
    torch.manual_seed(seed)
    whole = task.forcing(task.train), task.train["y"]
    (centre, scale), y_centre, y_scale = (
        (whole[0].mean((0, 1)), whole[0].std((0, 1))),
        whole[1].mean((0, 1)),
        whole[1].std(),
    )

    def tensors(forcing, y):
        return torch.tensor((forcing - centre) / scale).float(), torch.tensor((y - y_centre) / y_scale).float()

    (forcing, y), validation = (tensors(*part) for part in split(*whole))
    recurrent = torch.nn.LSTM(forcing.shape[2] + y.shape[2] + 1, width, batch_first=True)
    network = torch.nn.ModuleList([recurrent, torch.nn.Linear(width, y.shape[2])])

    def run(forcing, y):
        is_given = (torch.arange(y.shape[1]) < GIVEN).float()[None, :, None].expand(len(y), -1, 1)
        return network[1](recurrent(torch.cat([forcing, y * is_given, is_given], dim=2))[0])

    optimizer = torch.optim.Adam(network.parameters())
    window = min(window, y.shape[1])
    began, lowest, best = time.monotonic(), np.inf, None
    for step in itertools.count():
        spent = (time.monotonic() - began) / seconds
        if step % 25 == 0 or spent >= 1:
            with torch.no_grad():
                loss = error(run(*validation).numpy(), validation[1].numpy())
            if loss < lowest:
                lowest, best = loss, {name: value.clone() for name, value in network.state_dict().items()}
        if spent >= 1:
            break
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 + np.cos(np.pi * spent)) / 2
        rows = torch.randint(len(y), (batch, 1))
        steps = torch.randint(y.shape[1] - window + 1, (batch, 1)) + torch.arange(window)
        optimizer.zero_grad()
        (run(forcing[rows, steps], y[rows, steps]) - y[rows, steps]).square().mean().sqrt().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
    network.load_state_dict(best)

    @torch.no_grad()
    def predict(arrays):
        return run(*tensors(task.forcing(arrays), arrays["y"])).numpy() * y_scale + y_centre

    return predict, f"{step} steps"


METHODS = {"multiop": causal_surrogate, "arx": arx, "state-space": linear_state_space, "lstm": lstm}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--time", type=float, default=60)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--method", action="append", choices=METHODS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore", multiop.MultiopWarning)
    for name in options.tasks:
        task = TASKS[name]()
        for method in options.method or METHODS:
            predict, note = METHODS[method](task, options.time, options.seed)
            errors = [f"{label}: {error(predict(test), test['y']):.3g}" for label, test in task.tests.items()]
            print(f"{name:<22}{method:<13}{', '.join(errors)}  ({note})", flush=True)


if __name__ == "__main__":
    main()
