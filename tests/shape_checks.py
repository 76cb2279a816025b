"""Run-time checks of the jaxtyping annotations in `multiop.models`."""

from typing import get_args

from beartype import beartype
from jaxtyping import AbstractArray


def has_shape(annotation):
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return True
    return any(map(has_shape, get_args(annotation)))


def check(function):
    """Have beartype check the annotations that give a shape. The others are left to mypy."""
    function.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if has_shape(hint)}
    return beartype(function) if function.__annotations__ else function
