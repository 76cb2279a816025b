"""`suggest`: the designs to run, first without a model and then with one."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from multiop import terminal
from multiop.analysis.experiments.space_filling import METHODS, designs_at, unit_design
from multiop.analysis.questions.distributions import Variations, as_variations
from multiop.errors import MultiopError, argument, in_callers_terms, listing, whole_number

if TYPE_CHECKING:
    from multiop.analysis.experiments.columns import DesignColumns, Table
    from multiop.analysis.questions.syntax import Condition, Quantities, Quantity
    from multiop.surrogate.fitted import FittedModel
    from multiop.surrogate.surrogate import Data, Surrogate

MOST_DESIGNS, MOST_WITH_MODEL = 1_000_000, 1000
FEWEST_RUNS = 3


def suggest(
    surrogate: "Surrogate | None" = None,
    *,
    count: int,
    vary: Variations = (),
    fixed: Mapping[str, float | str] | None = None,
    quantities: "Quantities" = (),
    event: str | None = None,
    data: "Data | None" = None,
    method: str | None = None,
    seed: int = 0,
    plot: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """Choose designs for the solver to run.

        first = multiop.suggest(count=20, vary={"rate": (0.3, 0.6), "metal": ["steel", "tin"]})
        more = multiop.suggest(surrogate, count=10)

    Without a surrogate they spread evenly. With one, they are the batch that is expected to lower its error most.

    Args:
        surrogate: A model of numbers and labels, from `fit` or `load`.
        count: The number of designs.
        vary: Texts such as `"rate=0.3:0.6"`, `"nu=1e-4:1:log"`, `"metal=steel,tin"` or `"rate=normal(0.48,0.025)"`,
            or a dict by name. A surrogate's other parameters vary over their training ranges.
        fixed: The parameters that have one value in all designs.
        quantities: Texts such as `"outlet=max(S[x>0.9])"`. The runs then serve these, and not the whole output.
        event: A condition such as `"outlet>0.25"`, near whose limit the runs are to lie.
        data: The runs so far, in any form that `predict` takes. By default they are those that the surrogate keeps.
        method: For designs without a surrogate: `"latin-hypercube"`, which is the default, `"sobol"`, `"halton"` or
            `"random"`.
        seed: The seed of the random numbers.
        plot: A picture file in which to draw the designs.
        progress: Whether to show the progress on standard error.

    Returns:
        The values of each parameter, which `run_designs` takes. With a surrogate, the most useful design comes first.
    """
    whole_number(argument("count"), count, 1, MOST_DESIGNS if surrogate is None else MOST_WITH_MODEL)
    whole_number(argument("seed"), seed, 0, 2**63 - 1)
    variations, constants = as_variations(vary), dict(fixed or {})
    names = [*(variation.name for variation in variations), *constants]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise MultiopError(f"{listing(sorted(repeated))}: varied twice, or both varied and fixed. Say it once.")
    if plot is not None:
        from multiop.analysis.experiments import figures

        figures.check_picture_path(Path(plot))

    runs = None
    if surrogate is None:
        if event or quantities or data is not None:
            raise MultiopError("An event, a quantity and earlier runs need a surrogate. Give one, or leave them out.")
        if not variations:
            example = in_callers_terms(command="--vary rate=0.3:0.6", python="vary={'rate': (0.3, 0.6)}")
            raise MultiopError(f"Nothing is varied. Give each parameter its range, as in {example}, or give a model.")
        with terminal.progress("Spreading", shown=progress):
            designs = designs_at(variations, unit_design(method or METHODS[0], count, len(variations), seed))
    else:
        # These wait for PyTorch, which a first design does not need.
        from multiop.analysis.experiments.columns import DesignColumns
        from multiop.analysis.experiments.next_batch import next_batch
        from multiop.analysis.questions.syntax import as_quantities, parse_condition

        if method is not None:
            raise MultiopError(f"{argument('method')} is for designs without a model. Leave out one of the two.")
        events = [] if event is None else [parse_condition(event)]
        fitted, targets, events, data = _without_meshes(surrogate, data, as_quantities(quantities), events, progress)
        space, condition = DesignColumns(fitted), events[0] if events else None
        variations, constants = space.settled(variations, constants)
        names = list(dict.fromkeys([*space.columns, *constants]))
        with terminal.progress("Choosing", shown=progress) as report:
            runs = _runs_so_far(space, data)
            designs = next_batch(space, runs, variations, constants, targets, condition, count, seed, report)
    designs = {name: designs[name] if name in designs else np.full(count, constants[name]) for name in names}
    if plot is not None:
        figures.draw_suggestions({name: designs[name] for name in runs or designs}, runs, Path(plot))
    return designs


def _without_meshes(
    surrogate: "Surrogate", data: Any, quantities: "list[Quantity]", events: "list[Condition]", progress: bool
) -> "tuple[FittedModel, list[Quantity], list[Condition], Data | None]":
    """Return a model of the parameters alone, with the quantities, the events and the runs so far in its terms."""
    from multiop.analysis.questions.meshes.response import model_of_parameters, model_of_training_runs
    from multiop.surrogate.meshes.surrogate import MeshSurrogate, fitted_mesh_model
    from multiop.surrogate.surrogate import fitted_model

    if not isinstance(surrogate, MeshSurrogate):
        return fitted_model(surrogate), quantities, events, data
    if not quantities and not events:
        if data is not None:
            raise MultiopError("A surrogate of meshes knows its runs. Give data only with a quantity or an event.")
        return model_of_training_runs(fitted_mesh_model(surrogate)), [], [], None
    if data is None:
        fix = in_callers_terms(command="Give the folder of the runs after the model", python="Pass data='runs'")
        raise MultiopError(f"A quantity is measured on meshes, and this surrogate keeps none. {fix}.")
    return *model_of_parameters(surrogate, data, quantities, events, 0, progress), None


def _runs_so_far(space: "DesignColumns", data: "Data | None") -> "Table":
    from multiop.data.align.resample import match
    from multiop.surrogate.design import MOST_RUNS

    if data is None:
        runs = space.stored_runs()
    else:
        contents = space.fitted.read_contents(data, with_outputs=False)
        runs = space.table(match(space.fitted.layout, contents, with_outputs=False).given)
    if runs is None:
        fix = in_callers_terms(command="Give its training data after the model", python="Give them as data=")
        raise MultiopError(f"This surrogate does not keep its runs, because it is old or they are very many. {fix}.")
    count = len(next(iter(runs.values())))
    if not FEWEST_RUNS <= count <= 2 * MOST_RUNS:
        raise MultiopError(
            f"Choosing by a surrogate's error needs {FEWEST_RUNS} to {2 * MOST_RUNS:,} different runs, but there are "
            f"{count:,}. Leave the model out, for an even spread."
        )
    return runs
