"""Time against budget, and peak memory and file size against the data's size, on a large mesh and a 64³ grid.

python benchmarks/wide_data.py [--time SECONDS]... [--runs N] [--model NAME]
"""

import argparse
import multiprocessing
from pathlib import Path

import numpy as np
from commands import WORK, multiop

NODES, SIDE, WAVES = 1_000_000, 64, 12
TEST_RUNS = 20


def mesh(runs: int, seed: int) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A smooth field of two parameters, on random nodes in a cube."""
    nodes = np.random.default_rng(0).random((NODES, 3), dtype=np.float32)
    rates = np.random.default_rng(seed).uniform(1, 3, (runs, 2)).astype(np.float32)
    pressure = np.stack([2 + np.sin(a * nodes[:, 0]) * np.cos(b * nodes[:, 1]) for a, b in rates])
    arrays = {"rates": rates, "nodes": nodes, "pressure": pressure}
    return arrays, {"params": "rates", "outputs": "pressure", "coords": "nodes"}


def grid(runs: int, seed: int) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A saturating map of a random sum of plane waves, whose outputs have no low rank."""
    shapes = np.random.default_rng(0)
    points = np.stack(np.meshgrid(*[2 * np.pi * np.arange(SIDE) / SIDE] * 3, indexing="ij"), axis=-1)
    waves = np.sin(points @ shapes.integers(0, 3, (3, WAVES)) + shapes.uniform(0, 6, WAVES)).astype(np.float32)
    random = np.random.default_rng(seed)
    u = np.tensordot(random.normal(0, 1 / 3, (runs, WAVES)).astype(np.float32), waves, axes=(1, 3))
    gain = random.uniform(0.5, 1, runs).astype(np.float32)
    arrays = {"gain": gain, "u": u, "y": np.tanh(gain[:, None, None, None] * u)}
    return arrays, {"params": "gain", "inputs": "u", "outputs": "y"}


def write(problem, runs: int, seed: int, path: Path) -> None:
    """Save a problem's runs in a file that describes itself."""
    from multiop import OperatorData

    arrays, roles = problem(runs, seed)
    OperatorData(arrays, **roles).save(path)


def written(problem, runs: int, seed: int) -> Path:
    """Write the runs from another process, since a command's peak memory starts at that of its parent."""
    path = WORK / f"wide-{problem.__name__}-{seed}.nc"
    writer = multiprocessing.Process(target=write, args=(problem, runs, seed, path))
    writer.start()
    writer.join()
    return path


def measure(problem, runs: int, budgets: list[float], name: str) -> None:
    """Print a row for each budget."""
    train, test, model = written(problem, runs, 1), written(problem, TEST_RUNS, 2), WORK / "wide.safetensors"
    gigabytes = train.stat().st_size / 1e9
    for budget in budgets:
        fit = multiop("train", train, "--model", name, "--time", budget, "-o", model)
        error = multiop("evaluate", model, test).output["relative_l2"]
        report = multiop("report", model, train, "-o", WORK / "wide.html")
        print(
            f"| {problem.__name__}, {runs} runs | {gigabytes:.2f} | {budget:g} | {fit.output['model']} | {error:.3%} "
            f"| {fit.output['training']['seconds']:.1f} | {fit.seconds:.1f} "
            f"| {fit.gigabytes:.2f} of {4 * gigabytes + 1:.2f} | {report.gigabytes:.2f} "
            f"| {model.stat().st_size / 1e9 / gigabytes:.0%} |",
            flush=True,
        )
    for path in (train, test, model):
        path.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", type=float, action="append", help="a budget in seconds; by default 10 and 30")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--model", default="auto")
    arguments = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    print(
        "| data | GB | budget, s | model | test error | fit, s | command, s | peak of train, GB "
        "| peak of report, GB | file / data |"
    )
    for problem in (mesh, grid):
        measure(problem, arguments.runs, arguments.time or [10, 30], arguments.model)
