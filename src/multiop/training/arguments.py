"""Checks on the arguments of `fit`, all made before any work."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from pydantic import ValidationError

from multiop.data.layout import Layout
from multiop.errors import MultiopError, listing, unknown
from multiop.models import MODEL_NAMES, MODELS
from multiop.models.model import Network

Number = TypeVar("Number", int, float)


def positive(flag: str, value: Any, kind: type[Number]) -> Number | None:
    if value is not None and not (
        isinstance(value, int | float | np.integer | np.floating)
        and 0 < float(value) < math.inf
        and kind(value) == value
    ):
        raise MultiopError(f"--{flag} must be a {'whole ' * (kind is int)}number above 0, but is {value!r}.")
    return None if value is None else kind(value)


def check_model(name: str, layout: Layout) -> None:
    if name not in MODEL_NAMES:
        raise unknown("model", name, MODEL_NAMES)
    if name != "auto" and (obstacle := MODELS[name].obstacle(layout)):
        able = [other for other, kind in MODELS.items() if not kind.obstacle(layout)]
        raise MultiopError(f"'{name}' does not fit this data: {obstacle}. These models do: {listing(able)}.")


def checked_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not options:
        return {}
    kind = MODELS.get(name)
    if kind is None or not issubclass(kind, Network):
        networks = listing(other for other, kind in MODELS.items() if issubclass(kind, Network))
        raise MultiopError(f"'{name}' takes no options. Choose one of {networks} with --model.")
    for key in set(options) - set(kind.Options.model_fields):
        raise unknown("option", key, kind.Options.model_fields, f" of {name}")
    try:
        return kind.Options.model_validate(options).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        raise MultiopError(f"The option '{first['loc'][0]}' is {first['input']!r}. {first['msg']}.") from error


def checked_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        # Bases and closed forms are computed in float64.
        torch.zeros(1, dtype=torch.float64, device=device).item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        cause = str(error).splitlines()[0][:120]
        raise MultiopError(f"The device '{name}' cannot be used ({cause}). Pass --device cpu.") from error
    return device
