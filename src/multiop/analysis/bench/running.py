"""Running what a benchmark still lacks."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from multiop import signals, terminal
from multiop.analysis.bench import paper
from multiop.analysis.bench.contenders import BenchModel
from multiop.analysis.bench.results import Protocol, Result, Results
from multiop.analysis.plots.plot import plot_errors
from multiop.atomic import save_or_rescue
from multiop.data.files.read import read
from multiop.data.operator_data import OperatorData, layout_of
from multiop.devices import checked_device
from multiop.equations import FAMILIES
from multiop.equations.generate import generate
from multiop.errors import MultiopError, unknown
from multiop.surrogate.surrogate import load
from multiop.training.fit import fit
from multiop.training.selection.auto import finite
from multiop.training.selection.request import chosen


def run(folder: Path, families: Sequence[str], contenders: Sequence[BenchModel], protocol: Protocol) -> Results:
    """Train and score each model on each family, unless `folder` has that result already.

    Each finished run is saved at once. A signal drops the current one, whose error would not be comparable.
    """
    checked_device(protocol.device)
    for family in families:
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES)
        layout = layout_of(generate(family, samples=2, progress=False))
        for contender in contenders:
            chosen(contender.model, contender.preset, contender.options, layout)
    results = Results.resume(folder, protocol)
    try:
        for name in ("data", "models"):
            (folder / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MultiopError(f"Cannot make the folder '{folder}': {error.strerror}. Choose another with -o.") from error
    results.save(folder)

    for family in families:
        done = {result.model for result in results.results if result.family == family}
        pending = [contender for contender in contenders if contender.name not in done]
        picture = folder / f"{family}.png"
        if not pending and picture.exists():
            continue
        splits = ("train", "test", "ood") if FAMILIES[family].has_ood else ("train", "test")
        data = {
            split: _read_or_generate(folder, family, split, protocol) for split in splits if pending or split == "test"
        }
        for contender in pending:
            terminal.say(f"{family}: {contender.name}")
            with signals.finishing(at_once=False) as stop_request:
                result = _train_and_score(folder, family, contender, data, protocol)
                if result is not None:
                    results.results.append(result)
                    picture.unlink(missing_ok=True)
                    results.save(folder)
            stop_request.stop_if_received()
        files = {r.model: folder / r.file for r in results.results if r.family == family}
        if surrogates := {name: load(path) for name, path in files.items() if path.exists()}:
            plot_errors(surrogates, data["test"], picture, family)
    return results


def _read_or_generate(folder: Path, family: str, split: str, protocol: Protocol) -> OperatorData:
    size = f"-{protocol.samples}-by-{protocol.per_operator}" if split == "train" else ""
    path = folder / "data" / f"{family}-{split}{size}-seed-{protocol.seed}.nc"
    if not path.exists():
        if split == "train":
            data = generate(family, samples=protocol.samples, per_operator=protocol.per_operator, seed=protocol.seed)
        else:
            data = generate(family, split=split, seed=protocol.seed)
        data.save(path)
    return read(path)


def _train_and_score(
    folder: Path, family: str, contender: BenchModel, data: dict[str, OperatorData], protocol: Protocol
) -> Result | None:
    """Train and score one model. There is no result if a signal cut its training short."""
    started = time.monotonic()
    surrogate = fit(
        data["train"],
        model=contender.model,
        preset=contender.preset,
        options=contender.options,
        **protocol.model_dump(exclude={"samples", "per_operator"}),
    )
    seconds = time.monotonic() - started
    facts = surrogate.describe()
    if facts["training"]["interrupted"]:
        return None
    file = f"models/{family}-{re.sub('[^a-zA-Z0-9_-]+', '-', contender.name)}.safetensors"
    save_or_rescue(surrogate.save, folder / file)
    errors = {split: finite(surrogate.evaluate(data[split])["relative_l2"]) for split in data if split != "train"}
    return Result(
        family=family,
        model=contender.name,
        file=file,
        test=errors["test"],
        ood=errors.get("ood"),
        parameters=facts["parameters"],
        steps=facts["training"]["steps"],
        seconds=round(seconds, 1),
        paper_test=paper.error(family, "test", contender.paper_column),
        paper_ood=paper.error(family, "ood", contender.paper_column),
    )
