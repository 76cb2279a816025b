"""Help that lists the registered models and presets. The registry imports PyTorch, so it is read only when shown."""

from typing import Any

from typer.core import TyperCommand

# In the help of an option, these stand for the registry's names.
MODEL_NAMES = "{model names}"
PRESET_NAMES = "{preset names}"


class CommandWithRegistryNames(TyperCommand):
    """A command that puts the registry's names into the help of its options, just before that is printed."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for parameter in self.params:
            text = getattr(parameter, "help", None) or ""
            if MODEL_NAMES in text or PRESET_NAMES in text:
                parameter.help = _with_names(text)  # type: ignore[attr-defined]
        super().format_help(ctx, formatter)


def _with_names(text: str) -> str:
    from multiop import models

    for placeholder, names in ((MODEL_NAMES, models.MODEL_NAMES), (PRESET_NAMES, models.PRESET_NAMES)):
        text = text.replace(placeholder, f"{', '.join(names[:-1])} or {names[-1]}")
    return text
