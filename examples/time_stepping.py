"""Learn one step of a flow in two dimensions, and go on to twice the training horizon."""

import multiop
from multiop.equations import OwnEquation


def stirring(time):
    """Describe a dye in a fixed cellular flow, up to `time`."""
    return OwnEquation(
        "u_t = 0.1*(cos(2*pi*y)*u_x + sin(2*pi*x)*u_y) + nu*lap(u)",
        y=(0, 1),
        points=16,
        time=time,
        snapshots=4 * time,
        parameters={"nu": [0.003, 0.006]},
        initial={"u": {"field": "sines", "modes": 1}},
    )


surrogate = multiop.fit(multiop.generate(stirring(1), samples=64), model="stepping-mno", steps=200)
true = multiop.generate(stirring(2), split="test", samples=8).dataset

later = surrogate.predict(true, until=2)  # warns that no validation has seen these times
errors = abs(later.solution - true.solution).mean(["sample", "x", "y"])
print(f"Mean error at t = 1: {errors.sel(t=1):.3f}, and at t = 2: {errors.sel(t=2):.3f}")
assert errors.sel(t=2) < 0.2 * abs(true.solution.sel(t=2)).mean()
