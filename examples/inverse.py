"""Recover a viscosity from a few noisy values, and then an initial condition by gradient descent."""

import numpy as np
import torch

import multiop
from multiop.equations import OwnEquation

heat = OwnEquation("u_t = nu*u_xx", parameters={"nu": [0.002, 0.01]}, initial={"u": "sines"}, points=32, time=0.2)
surrogate = multiop.fit(multiop.generate(heat, samples=200), model="kernel")
true = multiop.generate(heat, split="test", samples=1).dataset

random = np.random.default_rng(0)
noisy = true.solution + random.normal(0, 0.01, true.solution.shape)
a_tenth_of_it = noisy.where(random.random(noisy.shape) < 0.1)
found = multiop.calibrate(surrogate, {"u0": true.u0, "solution": a_tenth_of_it})
print(f"ν = {found.nu.item():.5f} ± {found.nu_std.item():.5f}, and truly {true.nu.item():.5f}")
assert abs(found.nu - true.nu) < 4 * found.nu_std

module = surrogate.to_torch()
target = torch.tensor(true.solution.values)
# The surrogate has seen only the lowest modes, so the search stays among them.
modes = torch.zeros(5, dtype=torch.complex64, requires_grad=True)
optimiser = torch.optim.Adam([modes], lr=0.02)
for _ in range(300):
    optimiser.zero_grad()
    u0 = torch.fft.irfft(modes, 32, norm="forward")
    predicted = module({"u0": u0, "nu": true.nu})["solution"]
    loss = (predicted - target).square().mean()
    loss.backward()
    optimiser.step()
print(f"The initial condition is recovered to {np.abs(u0.detach().numpy() - true.u0.values).max():.0e}.")
assert np.allclose(u0.detach(), true.u0, atol=0.02)
