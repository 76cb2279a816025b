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
class BenchModel:
    """A model with its options, or a preset, under the name that the table shows."""

    name: str
    model: str = "auto"
    preset: str | None = None
    options: dict[str, str] = field(default_factory=dict)

    @property
    def paper_column(self) -> str | None:
        """Return the column of the paper's table that this is compared with, if there is one."""
        column = self.preset or PAPER_COLUMNS.get(self.name, self.name)
        return column if column in paper.COLUMNS else None


def contenders(models: Sequence[str], presets: Sequence[str]) -> list[BenchModel]:
    """Check the models, each `NAME` or `NAME:option=value,…`, and the presets, and return them without repeats."""
    found = [_parse(spec) for spec in models] + [BenchModel(f"preset {name}", preset=name) for name in presets]
    for contender in found:
        checked(contender.model, contender.preset, contender.options)
    return list({contender.name: contender for contender in found}.values())


def _parse(spec: str) -> BenchModel:
    spec = "".join(spec.split())
    model, _, listed = spec.partition(":")
    pairs = [word.partition("=") for word in listed.split(",") if word]
    if not all(name and value for name, _, value in pairs):
        raise MultiopError(f"Cannot read the options in --model {spec}. Write them as in mno:width=96,heads=4.")
    options = {name: value for name, _, value in sorted(pairs)}
    # The name has the options in order, so that a resumed benchmark knows the model however it was spelled.
    in_order = ",".join(f"{name}={value}" for name, value in options.items())
    return BenchModel(f"{model}:{in_order}".rstrip(":"), model, options=options)
