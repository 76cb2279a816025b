"""Which model `fit` was asked for, checked against the data before any work."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError
from torch import nn

from multiop.data.schema.layout import Layout
from multiop.errors import MultiopError, argument, listing, unknown
from multiop.models import MODEL_NAMES, MODELS, name_of
from multiop.models.average import Average
from multiop.models.base import Network
from multiop.models.custom import OWN
from multiop.models.published.presets import PRESETS
from multiop.training.warm_start import network_to_continue


@dataclass(frozen=True)
class Choice:
    """The model that the caller asked for, which may be `auto`."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    module: nn.Module | None = None
    """The caller's custom module, if one was given in place of a name."""
    trained: Network | None = None
    """A copy of the network to train further, if `init` was given."""
    prefers_speed: bool = False


def chosen(model: Any, preset: str | None, options: Mapping[str, Any], layout: Layout, init: object = None) -> Choice:
    """Return the choice that these arguments of `fit` make, if that model can take data of this layout."""
    if init is not None:
        trained = network_to_continue(init, layout)
        name = name_of(trained.models[0] if isinstance(trained, Average) else trained)
        if model not in ("auto", name) or preset or options:
            raise MultiopError(
                f"{argument('init')} goes on with the {name} as it is. Leave out {argument('model')}, "
                f"{argument('preset')} and {argument('options')}."
            )
        return Choice(name_of(trained), trained=trained)
    choice = checked(model, preset, options)
    kind = MODELS.get(choice.name)
    if kind is None:
        return choice
    title = f"The preset '{preset}'" if preset else f"'{choice.name}'"
    suitable = listing(name for name, other in MODELS.items() if not other.unsupported_reason(layout))
    if reason := kind.unsupported_reason(layout):
        raise MultiopError(f"{title} does not fit this data: {reason}. These models do: {suitable}.")
    if issubclass(kind, Network) and (reason := kind.option_obstacle(layout, choice.options)):
        raise MultiopError(
            f"{title} does not fit this data: {reason}. With their defaults, these models do: {suitable}."
        )
    return choice


def with_preference(choice: Choice, prefer: str) -> Choice:
    """Return the choice with a preference for speed, if there is one. Only `auto` can follow it."""
    if prefer != "speed":
        return choice
    if choice.name != "auto":
        raise MultiopError(
            f"{argument('prefer', 'speed')} tells `auto` what to choose. Leave out {argument('model')}, "
            f"{argument('preset')} and {argument('init')}."
        )
    return replace(choice, prefers_speed=True)


def checked(model: Any, preset: str | None, options: Mapping[str, Any]) -> Choice:
    """Return the choice that these arguments of `fit` make, after every check that needs no data."""
    if not isinstance(model, str | nn.Module):
        raise MultiopError(f"model= takes a name or an instance of torch.nn.Module, but got {model!r}.")
    if preset is not None:
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        if model not in ("auto", PRESETS[preset].model):
            raise MultiopError(
                f"The preset '{preset}' is the model '{PRESETS[preset].model}'. Leave out {argument('model')}."
            )
        model = PRESETS[preset].model
        options = {**PRESETS[preset].options, **options}
    if isinstance(model, nn.Module):
        if options:
            raise MultiopError("A module of your own takes no options. Give its sizes when you construct it.")
        return Choice(OWN, module=model)
    if model in PRESETS and model not in MODELS:
        raise MultiopError(f"'{model}' is a preset, not a model. Pass {argument('preset', model)}.")
    if model not in MODEL_NAMES:
        raise unknown("model", model, MODEL_NAMES)
    return Choice(model, _checked_options(model, options))


def _checked_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not options:
        return {}
    kind = MODELS.get(name)
    if kind is None or not issubclass(kind, Network):
        networks = listing(other for other, kind in MODELS.items() if issubclass(kind, Network))
        raise MultiopError(f"'{name}' takes no options. Choose one of {networks} with {argument('model')}.")
    for key in set(options) - set(kind.Options.model_fields):
        raise unknown("option", key, kind.Options.model_fields, f" of {name}")
    try:
        return kind.Options.model_validate(options).model_dump(exclude_unset=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise MultiopError(f"The option '{first['loc'][0]}' is {first['input']!r}. {first['msg']}.") from error
