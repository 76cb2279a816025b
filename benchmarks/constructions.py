"""The size, error and time of each construction, and the manual's two pictures of the theory.

python benchmarks/constructions.py [--pictures FOLDER]
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from multiop.models import MLP
from multiop.theory import (
    Polynomial,
    Space,
    compile_narrow,
    compile_register,
    lipschitz_approximant,
    sawtooth,
    sawtooth_distance,
)

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import sources

CUBIC = Polynomial([0, 0, 1, 1])
CASES = [
    *((f"register, {a}", compile_register, (64, 2, 16, 16, a), {}) for a in ("relu", "gelu", "tanh", "sigmoid")),
    ("packed, κ = 24", compile_narrow, (16, 1, 8, 8), {"kappa": 24}),
    ("packed, `tol=1e-6`", compile_narrow, None, {"tol": 1e-6}),
    ("packed, κ = 48", compile_narrow, None, {"kappa": 48}),
    ("rotating, base 2, κ = 13", compile_narrow, (3, 1, 4, 4), {"kappa": 13, "encoding": "rotating"}),
    ("rotating, base 10, κ = 3", compile_narrow, (3, 1, 4, 4), {"kappa": 3, "encoding": "rotating", "base": 10}),
    ("tanh, κ = 24", compile_narrow, (16, 1, 8, 8, "tanh"), {"kappa": 24}),
    *(
        (f"cos as {name}, κ = 28", compile_narrow, (16, 1, 8, 8, "cos"), {"kappa": 28, "activation": Polynomial(terms)})
        for name, terms in (
            ("z²", [0, 0, 1]),
            ("z² + z³", [0, 0, 1, 1]),
            ("z³ − 3z", [0, -3, 0, 1]),
            ("z³", [0, 0, 0, 1]),
        )
    ),
    ("z² + z³, κ = 28", compile_narrow, (16, 1, 8, 8, CUBIC), {"kappa": 28}),
]


def timed(function, *arguments, **options):
    """Call a function, and return its result and the seconds that it took."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def print_table():
    """Print each construction's size, error and time, and then the sawtooth's least distance from random rivals."""
    print(
        "| Construction | Source | Width | Depth | Bits | Error | Certificate | Compile, s | One input, s |\n"
        + "|---" * 9
        + "|"
    )
    for name, compile_, sizes, options in CASES:
        source = sources.net(*sizes) if sizes else sources.large_deeponet()
        network, compiling = timed(compile_, source, **options)
        _, running = timed(network, sources.rows(1, sum(sizes[:2]) if sizes else 66))
        certificate = f"{network.certificate:.1e}" if network.certificate else ""
        size = f"{sizes[:4] if sizes else 'DeepONet'} | {network.width} | {network.depth:,} | {network.precision:,}"
        print(
            f"| {name} | {size} | {network.error:.0e} | {certificate} | {compiling:.1f} | {running:.2f} |", flush=True
        )
    found = [timed(sawtooth_distance, k, rival(k, seed)) for k in range(2, 7) for seed in range(10)]
    print(
        f"Sawtooth: least distance {float(min(d for d, _ in found)):.3f}, longest time {max(t for _, t in found):.2f} s"
    )


def rival(k, seed):
    """Make a random network as large as the theorem allows for `k`, whose value at ½ is ½."""
    network = sources.uniform(MLP(1, 1, depth=k - 1, width=(2**k - 1) // (k - 1)), seed)
    network[-1].bias.data += 0.5 - network(torch.tensor([0.5]).double()).detach()
    return network


def shallow_imitation(teeth):
    """Make one hidden layer that follows the first teeth exactly, and then stays at ½."""
    corners = [*np.arange(2 * teeth + 1) / 16, (2 * teeth + 0.5) / 16]
    slopes = [0, *(16 * (-1) ** i for i in range(2 * teeth + 1)), 0]
    network = MLP(1, 1, depth=1, width=len(corners)).double()
    parts = np.ones((len(corners), 1)), -np.array(corners), np.diff(slopes)[None], np.zeros(1)
    network.load_state_dict(dict(zip(network.state_dict(), map(torch.tensor, parts), strict=True)))
    return network


def draw_separation(path):
    """Draw a sawtooth beside a shallow network, and the distances of random rivals from it."""
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    x = np.linspace(0, 1, 257)
    curves, distances = figure.subplots(1, 2, width_ratios=(3, 2))
    curves.plot(
        x, [float(sawtooth(1)([point])) for point in x], color="0.7", lw=3.5, label="sawtooth(1): 8 neurons in 4 layers"
    )
    curves.plot(x, sources.values(shallow_imitation(3), x[:, None]), label="8 neurons in one layer")
    curves.set(xlabel="x", ylim=(-0.05, 1.4), yticks=(0, 0.5, 1))
    curves.legend(frameon=False, loc="upper right")
    for k in range(2, 7):
        distances.plot([k] * 10, [float(sawtooth_distance(k, rival(k, seed))) for seed in range(10)], "C0.")
    distances.axhline(1 / 64, color="C3")
    distances.set(xlabel="k", ylabel="exact L¹ distance of random rivals", ylim=(0, 0.3), xticks=range(2, 7))
    distances.text(2, 0.025, "the theorem's 1/64", color="C3")
    figure.savefig(path, dpi=110)


def draw_convergence(path):
    """Draw measured errors beside their bounds, for a Lipschitz approximant and for a width-5 network."""
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    x = np.linspace(-1, 1, 201)[:, None]
    levels = (4, 8, 16, 32, 64)
    of_levels, of_digits = figure.subplots(1, 2)
    basis = [lambda x: np.sin(np.pi * x[:, 0]), lambda x: np.cos(np.pi * x[:, 0])]
    errors = []
    inputs = [lambda x, a=a, b=b: a * basis[0](x) + b * basis[1](x) for a, b in sources.rows(200, 2)]
    for count in levels:
        spaces = {"input": Space(basis=basis), "output": Space(lipschitz=np.pi * 2**0.5)}
        approximant = lipschitz_approximant(
            lambda u: lambda x: np.abs(u(x)), **spaces, resolution={"input": (8, count), "output": 4000}
        )
        errors.append((max(np.abs(approximant(u)(x) - np.abs(u(x))).max() for u in inputs), approximant.bound))
    of_levels.loglog(levels, errors, "o-", label=["measured", "bound"])
    of_levels.set(title="G[u] = |u| on a basis of two", xlabel="levels H", ylabel="largest error")
    of_levels.set_xticks(levels, map(str, levels))
    of_levels.set_xticks([], minor=True)
    digits = range(8, 41, 4)
    networks = [compile_narrow(sources.net(16, 1, 8, 8), kappa=kappa) for kappa in digits]
    of_digits.semilogy(
        [n.depth for n in networks],
        [(n.error, n.certificate) for n in networks],
        "o-",
        label=["measured", "certificate"],
    )
    of_digits.set(title="A Net at width 5, with 8 to 40 digits", xlabel="depth")
    for axis in (of_levels, of_digits):
        axis.legend(frameon=False)
    figure.savefig(path, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--pictures", type=Path, help="draw them there, and time nothing")
if folder := parser.parse_args().pictures:
    draw_separation(folder / "separation.png")
    draw_convergence(folder / "convergence.png")
else:
    print_table()
