"""A surrogate as an ONNX graph, checked in ONNX Runtime before it is written."""

import importlib.util
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop import __version__
from multiop.atomic import check_writable, replacing
from multiop.data.schema.description import SAMPLE, Variable
from multiop.errors import MultiopError, warn
from multiop.surrogate.inference.module import Differentiable
from multiop.surrogate.scaling import Scaling
from multiop.surrogate.uncertainty.ood import OODDetector
from multiop.terminal import percent

OPSET = 18
TOLERANCE = 1e-5
# Rounding to float32 is worth a warning once it is this share of a variable's variation.
VISIBLE_ROUNDING = 1e-3
LARGEST_FILE = 2**31 - 2**24
# The size of the batch that is traced, and that of another which is checked.
TRACED, CHECKED = 2, 5


class _Graph(nn.Module):
    """The module with positional float32 tensors in place of its dicts, as the exporter needs it."""

    def __init__(self, module: Differentiable) -> None:
        super().__init__()
        self.module = module

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Take the variables of `Differentiable.needed` in order, and return the outputs in order."""
        given = {variable.name: value for variable, value in zip(self.module.needed(), values, strict=True)}
        return tuple(answer.float() for answer in self.module(given).values())


def export(module: Differentiable, ood_detector: OODDetector, path: Path) -> dict[str, Any]:
    """Write the module as an ONNX file, and return the facts of `multiop export --json`."""
    if path.suffix.lower() != ".onnx":
        raise MultiopError(f"Cannot export to '{path}': its extension must be '.onnx'.")
    check_writable(path)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise MultiopError("Exporting needs the extra `onnx`. In multiop's folder, run: pip install '.[onnx]'")
    if (size := sum(tensor.nbytes for tensor in module.state_dict().values())) > LARGEST_FILE:
        raise MultiopError(f"The model holds {size / 1e9:.1f} GB, but an ONNX file at most 2. Train a network instead.")
    try:
        return _export_checked(module, ood_detector, path)
    except ImportError as error:
        # PyTorch's exporter imports the part of onnxscript that is named after its own version.
        raise MultiopError(
            f"The ONNX libraries are too old for PyTorch {torch.__version__}, or are broken ({error}). Run: "
            "pip install --upgrade onnx onnxruntime onnxscript"
        ) from error


def _export_checked(module: Differentiable, ood_detector: OODDetector, path: Path) -> dict[str, Any]:
    import onnxruntime

    graph = _Graph(module).eval()
    inputs, outputs = module.needed(), module.layout.description.outputs
    probe = [_typical_values(variable, module, ood_detector) for variable in inputs]
    content = _trace(graph, [values[:TRACED].clone() for values in probe])

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    found = session.run(None, {variable.name: values.numpy() for variable, values in zip(inputs, probe, strict=True)})
    difference = max(_relative_difference(*pair) for pair in zip(found, graph(*probe), strict=True))
    if difference > TOLERANCE:
        warn(f"On typical inputs ONNX Runtime differs from `predict` by {difference:.1e}, which is more than rounding.")
    _warn_of_rounding(module.scaling)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    labels = {variable.name: list(variable.categories) for variable in inputs if variable.categories}
    shapes = [{v.name: [SAMPLE, *v.shape] for v in side} for side in (inputs, outputs)]
    return {"path": str(path), "inputs": shapes[0], "outputs": shapes[1], "labels": labels, "difference": difference}


def _relative_difference(found: np.ndarray, expected: Tensor) -> float:
    if not np.array_equal(np.isnan(found), expected.isnan()):
        return np.inf
    return float(np.linalg.norm(np.nan_to_num(found - expected.numpy())) / (expected.nan_to_num().norm() + 1e-30))


def _warn_of_rounding(scaling: Scaling) -> None:
    for name, of in scaling.of.items():
        spread = of.variation if of.variable.role == "output" else of.scale
        shares = (torch.finfo(torch.float32).eps / 2 * of.centre.abs() / spread).where(spread > 0, 0.0)
        if of.log_scale is None and shares.max() > VISIBLE_ROUNDING:
            warn(
                f"The ONNX file takes and gives float32, which rounds '{name}' by up to {percent(float(shares.max()))} "
                "of its variation. To keep those digits, subtract its offset before training."
            )


def _trace(graph: _Graph, example: list[Tensor]) -> bytes:
    import onnxscript

    layout = graph.module.layout
    inputs, outputs = graph.module.needed(), layout.description.outputs
    try:
        with quietly():
            program = torch.onnx.export(
                graph,
                tuple(example),
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in example),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        if isinstance(error.__cause__, ImportError):
            raise error.__cause__ from None
        cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise MultiopError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    assert program is not None
    model = program.model
    # A user's names must not meet the exporter's, and its notes hold the paths of this machine.
    values = [
        *model.graph.inputs,
        *model.graph.initializers.values(),
        *(v for node in model.graph for v in node.outputs),
    ]
    prefix = "_" * (1 + max(len(variable.name) for variable in (*inputs, *outputs)))
    for number, value in enumerate(values):
        value.name = f"{prefix}{number}"
    for holder in (model.graph, *model.graph, *values):
        holder.metadata_props.clear()
    for value, variable in zip((*model.graph.inputs, *model.graph.outputs), (*inputs, *outputs), strict=True):
        value.name, value.shape = variable.name, onnxscript.ir.Shape([SAMPLE, *variable.shape])
    described = {
        "variables": [
            v.model_dump(include={"name", "role", "dims", "units", "categories"}) for v in (*inputs, *outputs)
        ],
        "coordinates": {name: points.tolist() for name, points in layout.coordinates.items()},
    }
    model.metadata_props["multiop"] = json.dumps(described)
    model.producer_name, model.producer_version = "multiop", __version__
    return program.model_proto.SerializeToString()


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the warnings and logs of the exporter."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _typical_values(variable: Variable, module: Differentiable, ood_detector: OODDetector) -> Tensor:
    """Draw a batch of values like those of training."""
    random = torch.Generator().manual_seed(0)
    uniform = torch.rand(CHECKED, variable.size, generator=random, dtype=torch.float64)
    if variable.role == "coord":
        low, high = uniform.new_tensor(variable.bounds).T
        values = low + (high - low) * uniform.reshape(CHECKED, -1, len(low))
    elif variable.categories:
        values = (uniform * len(variable.categories)).floor()
    elif ood_detector.is_function(variable):
        parts = ood_detector.components(variable)
        weights = torch.randn(CHECKED, len(parts), generator=random, dtype=torch.float64) * parts.deviations
        values = module.scaling.of[variable.name].decode(parts.mean + weights @ parts.modes.T)
    else:
        scaling = module.scaling.of[variable.name]
        values = scaling.lowest.lerp(scaling.highest, uniform)
    return values.reshape(CHECKED, *variable.shape).float()
