"""Small systems that are driven through time, with known answers."""

import numpy as np

import multiop

ROLES = {"inputs": "u:sample,t", "params": "rate", "outputs": "y:sample,t,x"}
X = np.linspace(0, 1, 12)


def holds(random, count, steps):
    return np.repeat(random.uniform(-1, 1, (count, steps)), 3, axis=1)[:, :steps]


def lag(u, rate=0.2, start=0.0):
    """The exact response of y ← y + rate (u − y), where the rate may differ by history or by step."""
    rate = np.broadcast_to(rate, u.shape)
    y, state = np.empty_like(u), start
    for step in range(u.shape[1]):
        y[:, step] = state = state + rate[:, step] * (u[:, step] - state)
    return y


def lagging(count=12, steps=30, seed=0):
    u = holds(np.random.default_rng(seed), count, steps)
    return {"u": u, "y": lag(u), "t": 0.5 * np.arange(1, steps + 1)}


def rod(count=40, steps=30, seed=0, start=0.0):
    """Two modes on a grid, in kelvin. One follows the input at a rate that is a parameter, and the other its square."""
    random = np.random.default_rng(seed)
    u, rate = holds(random, count, steps), random.uniform(0.2, 0.4, count)
    first, second = lag(u, rate[:, None], start), lag(u**2, 0.15)
    y = 300 + first[..., None] * np.cos(X) + second[..., None] * np.sin(3 * X)
    return {"u": u, "rate": rate, "y": y, "t": 2.0 * np.arange(1, steps + 1), "x": X}


def tanks(steps, seed, noise=0.03):
    """One record of two tanks in a row, whose outflows grow with the roots of their levels. The lower is logged."""
    random = np.random.default_rng(seed)
    u = np.repeat(random.uniform(0.1, 1, steps), 12)[:steps]
    upper, lower, y = 1.0, 1.0, []
    for flow in u:
        upper, lower = upper + 0.4 * flow - 0.2 * upper**0.5, lower + 0.3 * (upper**0.5 - lower**0.5)
        y.append(lower)
    return {"u": u, "y": y + noise * random.normal(size=steps)}


def fit(arrays, model="linear", *, roles=None, steps=1, **options):
    data = multiop.OperatorData(arrays, causal="t", **(roles or {"inputs": "u:sample,t", "outputs": "y:sample,t"}))
    return multiop.fit(data, model=model, steps=steps, threads=1, progress=False, **options)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(np.asarray(errors)))))


def without(arrays, *names):
    return {name: values for name, values in arrays.items() if name not in names}
