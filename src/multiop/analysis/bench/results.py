"""A benchmark's results, as JSON and as a table."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from multiop.atomic import replacing
from multiop.data.schema.description import Record
from multiop.errors import MultiopError
from multiop.terminal import percent

HEADINGS = ("family", "model", "test", "OOD", "parameters", "steps", "seconds", "paper: test", "paper: OOD")
CAVEAT = "The paper's figures are for its own data, sizes and recipe. This data is a reconstruction of theirs."


class Protocol(Record):
    """The budget and the data that all runs of one benchmark share."""

    time: float | None
    steps: int | None
    samples: int
    per_operator: int
    seed: int
    threads: int | None
    device: str

    @property
    def flags(self) -> str:
        """Write the flags of `multiop bench` that repeat this protocol."""
        given = [f"--{name} {value}" for name, value in self if name != "per_operator" and value is not None]
        if self.per_operator > 1:
            given.insert(0, "--paper")
        return " ".join(given)


class Result(Record):
    """One model's errors and cost on one family, beside the paper's errors."""

    family: str
    model: str
    file: str
    test: float | None
    ood: float | None
    parameters: int
    steps: int
    seconds: float
    paper_test: float | None
    paper_ood: float | None

    @property
    def cells(self) -> list[str]:
        """Format the result as a row under `HEADINGS`."""
        ours, theirs = (
            ["" if error is None else percent(error) for error in errors]
            for errors in ((self.test, self.ood), (self.paper_test, self.paper_ood))
        )
        sizes = [f"{self.parameters:,}", f"{self.steps:,}", f"{self.seconds:.0f}"]
        return [self.family, self.model, *ours, *sizes, *theirs]


class Results(Record):
    """The finished runs of a benchmark, as its `results.json` holds them."""

    format_version: Literal[1] = 1
    protocol: Protocol
    results: list[Result] = []

    @classmethod
    def resume(cls, folder: Path, protocol: Protocol) -> "Results":
        """Read the runs already in `folder`, if any, after checking that they followed the same protocol."""
        path = folder / "results.json"
        if not path.exists():
            return cls(protocol=protocol)
        try:
            stored = cls.model_validate_json(path.read_bytes())
        except (ValidationError, OSError) as error:
            raise MultiopError(f"'{path}' is not a benchmark's results. Choose another folder with -o.") from error
        if stored.results and stored.protocol != protocol:
            raise MultiopError(
                f"'{folder}' holds a benchmark with {stored.protocol.flags}, and other runs would not be comparable. "
                "Repeat those flags to add to it, or choose another folder with -o."
            )
        return cls(protocol=protocol, results=stored.results)

    def save(self, folder: Path) -> None:
        """Write `results.json` and `table.md` to `folder`."""
        rows = [HEADINGS, ["---"] * len(HEADINGS), *(result.cells for result in self.results)]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{CAVEAT}\n"
        for name, text in (("results.json", self.model_dump_json(indent=2)), ("table.md", table)):
            with replacing(folder / name) as scratch:
                scratch.write_text(text, encoding="utf-8")
