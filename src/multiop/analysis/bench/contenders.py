"""The models and presets that a benchmark compares."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from multiop.analysis.bench import paper
from multiop.errors import MultiopError
from multiop.training.selection.request import checked

LARGE_MNO = "mno:heads=10,width=192"
PUBLISHED = ("deeponet", "deeponet-c", "mionet", "monet", "mno", LARGE_MNO)
# Only `mno` has two sizes: the default is about that of the other architectures, as the paper's MNO-S is.
PAPER_COLUMNS = {"mno": "mno-s", LARGE_MNO: "mno-l"}


@dataclass(frozen=True)
class Contender:
    name: str
    model: str = "auto"
    preset: str | None = None
    options: dict[str, str] = field(default_factory=dict)

    @property
    def paper_column(self) -> str | None:
        column = self.preset or PAPER_COLUMNS.get(self.name, self.name)
        return column if column in paper.COLUMNS else None


def contenders(models: Sequence[str], presets: Sequence[str]) -> list[Contender]:
    """Each model is `NAME` or `NAME:option=value,…`."""
    found = [_parsed(spec) for spec in models] + [Contender(f"preset {name}", preset=name) for name in presets]
    for contender in found:
        checked(contender.model, contender.preset, contender.options)
    return list({contender.name: contender for contender in found}.values())


def _parsed(spec: str) -> Contender:
    spec = "".join(spec.split())
    model, _, listed = spec.partition(":")
    pairs = [word.partition("=") for word in listed.split(",") if word]
    if not all(name and value for name, _, value in pairs):
        raise MultiopError(f"Cannot read the options in --model {spec}. Write them as in mno:width=96,heads=4.")
    options = {name: value for name, _, value in sorted(pairs)}
    return Contender(f"{model}:{','.join(map('='.join, options.items()))}".rstrip(":"), model, options=options)
