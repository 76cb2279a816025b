"""`multiop export`: write a surrogate as ONNX."""

from pathlib import Path
from typing import Annotated

import multiop
from multiop.cli import common
from multiop.cli.common import AsJson, ModelFile


def export(
    model: ModelFile, save: Annotated[Path, common.destination("The .onnx file to write.")], as_json: AsJson = False
) -> None:
    """Write a surrogate as ONNX, which runs without multiop or PyTorch."""
    common.check_is_no_source(save, [model])
    surrogate = multiop.load(model)
    facts = surrogate.export(save)
    if as_json:
        common.show_json(facts)
        return
    rows = []
    for side, shapes in (("input", facts["inputs"]), ("output", facts["outputs"])):
        rows += [(side, name, f"({', '.join(map(str, shape))})") for name, shape in shapes.items()]
    common.show_table(["float32", "name", "shape"], rows)
    for name, labels in facts["labels"].items():
        common.show(f"Give '{name}' as a number: " + ", ".join(f"{n} for '{label}'" for n, label in enumerate(labels)))
    if surrogate.describe()["embeds_training_data"]:
        common.show(common.EMBEDS_TRAINING_DATA)
    common.show(f"Wrote {save}. In ONNX Runtime it differs from `predict` by {facts['difference']:.0e}.")
