"""What `fit` does when it is given unsolved inputs, with an equation or a residual."""

from collections.abc import Callable
from typing import Any

from multiop.data.operator_data import OperatorData, layout_of, read_spec_of
from multiop.equations.for_data import EquationForData, equation_spec, output_grid
from multiop.errors import MultiopError, argument, in_callers_terms
from multiop.models.base import Preference
from multiop.models.published.presets import PAPER_STEPS
from multiop.surrogate.fitted import Data
from multiop.surrogate.surrogate import Surrogate
from multiop.training import arguments
from multiop.training.budget import Budget
from multiop.training.dataset.split import FEWEST_SAMPLES
from multiop.training.distributed.launch import join_process_group
from multiop.training.physics.equation_fit import fit_to_equation
from multiop.training.physics.job import Job
from multiop.training.physics.residual_fit import fit_to_residual
from multiop.training.physics.unsolved import Unsolved, in_memory, read_like_runs, read_without_runs
from multiop.training.selection.request import chosen, with_preference

# Why each of these arguments of `fit` does not go with unsolved inputs.
REFUSED = {
    "holdout": "It would hold out solutions, not runs. Keep the runs to test on in a file of their own",
    "coarse": "The equation's solutions take their place",
    "causal": "The solutions are of one length",
    "resume": "Such a fit writes no checkpoints",
    "checkpoint": "Such a fit writes no checkpoints",
    "checkpoint_every": "Such a fit writes no checkpoints",
}


def learn_from_physics(
    fit: Callable[..., Surrogate],
    *,
    data: OperatorData | None,
    unsolved: Unsolved | Data | None,
    equation: object,
    residual: Any,
    time: float | None,
    steps: int | None,
    **keywords: Any,
) -> Surrogate:
    """Check the arguments of `fit`, read the unsolved inputs, and learn from them within the one budget."""
    _check_combination(data, unsolved, equation, residual, keywords)
    assert unsolved is not None
    time, steps = arguments.checked_budget(time, steps)
    if time is None and steps is None:
        time, steps = (arguments.DEFAULT_SECONDS, None) if keywords["preset"] is None else (None, PAPER_STEPS)
    arguments.checked_seed(keywords["seed"])
    arguments.checked_positive("threads", keywords["threads"], int)
    arguments.checked_literal("preference", keywords["prefer"], Preference)
    arguments.checked_train_config(*(keywords[key] for key in ("learning_rate", "batch_size", "loss", "optimizer")))

    spec = None if equation is None else equation_spec(equation)
    runs = None if data is None else in_memory(data)
    if runs is not None:
        output_grid(layout_of(runs))
        inputs = read_like_runs(unsolved, layout_of(runs), read_spec_of(runs))
    else:
        assert spec is not None
        inputs = read_without_runs(unsolved, spec)
    layout = layout_of(inputs)
    choice = chosen(keywords["model"], keywords["preset"], keywords["options"] or {}, layout, keywords["init"])
    with_preference(choice, keywords["prefer"])

    job = Job(fit, keywords, Budget(seconds=time, steps=steps))
    if spec is not None:
        return fit_to_equation(job, EquationForData(spec, layout), runs, inputs)
    assert runs is not None
    return fit_to_residual(job, residual, choice, runs, inputs)


def _check_combination(
    data: object, unsolved: object, equation: object, residual: object, keywords: dict[str, Any]
) -> None:
    if data is not None and not isinstance(data, OperatorData):
        raise MultiopError(
            f"fit takes the runs as an OperatorData, but got {type(data).__name__}. Inputs that have no outputs go "
            "in unsolved=."
        )
    if equation is not None and residual is not None:
        raise MultiopError("Both equation= and residual= are given. Keep equation= if the text can state it.")
    if unsolved is None:
        given = argument("equation" if residual is None else "residual")
        raise MultiopError(f"{given} needs inputs to apply it to. Pass {argument('unsolved', 'inputs.npz')}.")
    if equation is None and residual is None:
        fix = in_callers_terms(command="--equation FILE.toml", python="equation= or residual=")
        raise MultiopError(f"{argument('unsolved')} has inputs, but nothing says what their outputs are. Pass {fix}.")
    for keyword, why in REFUSED.items():
        if keywords[keyword]:
            raise MultiopError(f"{argument(keyword)} does not go with {argument('unsolved')}. {why}.")
    with join_process_group() as process_group:
        if process_group.size > 1:
            raise MultiopError(f"A fit with {argument('unsolved')} runs in one process. Start it without torchrun.")
    if residual is not None:
        _check_residual(data, residual, keywords)


def _check_residual(runs: OperatorData | None, residual: object, keywords: dict[str, Any]) -> None:
    if not callable(residual):
        raise MultiopError(
            f"residual= takes a function of the fields, but got {type(residual).__name__}. Text goes in equation=."
        )
    if runs is None or len(runs) < FEWEST_SAMPLES:
        raise MultiopError(
            f"residual= needs at least {FEWEST_SAMPLES} runs, which set its scale and validate the model. With fewer, "
            "state the equation as text in equation=."
        )
    if keywords["init"] is not None or keywords["preset"] or keywords["prefer"] == "speed":
        raise MultiopError(
            "residual= trains a new network, which model= may name. Leave out init=, preset= and prefer=."
        )
