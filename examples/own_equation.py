"""Learn an equation given as text, and then one that only your own solver knows."""

from pathlib import Path

import numpy as np
from scipy.linalg import solve_banded

import multiop
from multiop.equations import OwnEquation

burgers = Path(__file__).with_name("burgers.toml")
surrogate = multiop.fit(multiop.generate(burgers, samples=200), model="kernel")
result = surrogate.evaluate(multiop.generate(burgers, split="test", samples=20), equation=burgers)
print(f"Burgers: error {result['relative_l2']:.1%}, PDE residual {result['residual']['prediction']:.1%}")
assert result["relative_l2"] < result["training_mean"] / 3


def screened_poisson(alpha, load):
    """Solve −v″ + k²v = load, with v = 0 just outside both ends."""
    n = len(load)
    bands = np.outer([-(n**2), 2 * n**2 + alpha["k"] ** 2, -(n**2)], np.ones(n))
    return solve_banded((1, 1), bands, load)


rod = OwnEquation(screened_poisson, parameters={"k": [1, 5]})
data = multiop.generate(rod, samples=220)
error = multiop.fit(data[:200], model="kernel").evaluate(data[200:])["relative_l2"]
print(f"The rod: error {error:.2%}")
assert error < 0.01
