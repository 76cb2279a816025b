"""The sizes that the Lipschitz theorems guarantee to suffice. They are worst cases, not advice for training."""

from typing import Any

from mpmath import mp

from multiop.errors import MultiopError, unknown, whole_number
from multiop.theory import checks

THEOREMS = {
    "2.7": "a function",
    "3.6": "a functional",
    "3.8": "an operator, trunk first",
    "3.13": "an operator, branch first",
    "3.16": "a family of operators",
}
LARGEST_DIMENSION = 16
SMALLEST_EPS = 1e-12
# A count's logarithm reaches 10²⁰⁰, and its exponential needs all those digits.
DIGITS = 300


def network_size(
    theorem: str,
    eps: float,
    *,
    output_dimension: int = 1,
    input_dimension: int = 1,
    parameter_dimension: int = 1,
    radius: float = 1.0,
    grid_constant: float = 1.0,
    sensor_constant: float = 1.0,
) -> dict[str, Any]:
    """Compute the size of network that a Lipschitz theorem guarantees to suffice.

    Args:
        theorem: `"2.7"` for a function, `"3.6"` for a functional, `"3.8"` or `"3.13"` for an operator with its trunk or
            its branch first, or `"3.16"` for a family of operators.
        eps: The error to reach, from 1e-12 to below 1.
        output_dimension: The dimension of the output's domain.
        input_dimension: The dimension of the domain of the input function u.
        parameter_dimension: The dimension of the domain of the parameter function α.
        radius: The half-width of the domains of u and α.
        grid_constant: The constant C in a grid's C·√d/ε points along each axis, which the paper leaves open.
        sensor_constant: The constant c in a function's (radius·√d/(c·ε))^d sensors, which the paper leaves open.

    Returns:
        `log10_parameters`, the `rate` r of the asymptotic law, and for each of the `networks` its `sensors`, `grid`
            points on an axis, `log10_count` of subnetworks, and their `depth` and `log10_weight_bound`. The sizes are
            mpmath numbers that are not rounded.
    """
    theorem = str(theorem)
    if theorem not in THEOREMS:
        raise unknown("theorem", theorem, THEOREMS)
    dimensions = output_dimension, input_dimension, parameter_dimension
    d_v, d_u, d_w = (whole_number("A dimension", value, 1, LARGEST_DIMENSION) for value in dimensions)
    if not SMALLEST_EPS <= checks.positive_number("eps", eps) < 1:
        raise MultiopError(f"eps must be from {SMALLEST_EPS:g} to below 1, but is {eps}.")
    for name, value in (("radius", radius), ("grid_constant", grid_constant), ("sensor_constant", sensor_constant)):
        if not 1e-6 <= checks.positive_number(name, value) <= 1e6:
            raise MultiopError(f"{name} must be from 1e-06 to 1e+06, but is {value}.")
    networks: dict[str, dict[str, Any]] = {}

    def add_function(name: str, dimension: Any, error: Any, sensors: Any = None) -> Any:
        """Record the network for a function of that dimension, and return log₁₀ of its number of subnetworks."""
        grid = max(grid_constant * mp.sqrt(dimension) / error, mp.one)
        networks[name] = {
            "sensors": sensors,
            "grid": grid,
            "log10_count": dimension * mp.log10(grid),
            "depth": dimension**2 * (mp.log(dimension) - mp.log(error)),
            "log10_weight_bound": (dimension / 2 + 1) * mp.log10(dimension) - (dimension + 1) * mp.log10(error),
        }
        return networks[name]["log10_count"]

    def add_functional(name: str, dimension: int, error: Any) -> Any:
        """Do the same for a functional, which is a function of its values at the sensors."""
        sensors = max((radius * mp.sqrt(dimension) / (sensor_constant * error)) ** dimension, mp.one)
        return add_function(name, sensors, error, sensors)

    with mp.workdps(DIGITS):
        error = mp.mpf(eps)
        if theorem == "2.7":
            add_function("trunk", d_v, error)
        elif theorem == "3.6":
            add_functional("branch", d_u, error)
        elif theorem == "3.13":
            # Each later network's error is multiplied by the number of subnetworks before it.
            log_count = add_functional("branch", d_u, error / 2)
            add_function("trunk", d_v, error / (2 * 10**log_count))
        else:
            if theorem == "3.16":
                error /= 2 * 10 ** add_functional("parameter", d_w, error / 2)
            log_count = add_function("trunk", d_v, error / 2)
            add_functional("branch", d_u, error / (2 * 10**log_count))
        logs = [network["log10_count"] + mp.log10(network["depth"]) for network in networks.values()]
        total = max(logs) + mp.log10(sum(10 ** (log - max(logs)) for log in logs if max(logs) - log < DIGITS))
    rate = {"2.7": d_v, "3.8": (1 + d_v) * d_u, "3.16": d_w}.get(theorem, d_u)
    return {"log10_parameters": total, "rate": rate, "networks": networks}


def spelled(number: Any) -> str:
    """Write a number with five digits, or as a power of ten where even the exponent is long."""
    if number < mp.mpf("1e999999"):
        return mp.nstr(mp.mpf(number), 5)
    return f"10^({spelled(mp.log10(number))})"
