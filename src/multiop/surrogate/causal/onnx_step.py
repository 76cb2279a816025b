"""One step of a causal surrogate as an ONNX graph, with the state in and out."""

import importlib.util
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from multiop import __version__
from multiop.atomic import check_writable, replacing
from multiop.data.align.histories import step_shape
from multiop.data.schema.description import SAMPLE
from multiop.errors import MultiopError, listing, warn
from multiop.surrogate.causal.fitted import Dynamics
from multiop.surrogate.causal.stepper import advance
from multiop.surrogate.io.onnx_export import CHECKED, OPSET, TOLERANCE, TRACED, quietly

STATE, NEXT_STATE, STEP = "state", "next_state", "dt"
CHECKED_STEPS = 8


class _Step(nn.Module):
    """Takes the state, each input and parameter, and any step length. Returns each output and the next state."""

    def __init__(self, dynamics: Dynamics) -> None:
        super().__init__()
        self.dynamics = dynamics
        encoder = dynamics.encoder
        for encoding in (*encoder.given, encoder.outputs):
            encoding.prepare()
        state = (dynamics.model.size + 1,)
        given = {name: encoder.shape_of(variable) for name, (variable, _) in encoder.variables.items()}
        outputs = {output.name: encoder.shape_of(output) for output in encoder.layout.description.outputs}
        step: dict[str, tuple[int, ...]] = {STEP: ()} if encoder.clock.is_uneven else {}
        if taken := {STATE, NEXT_STATE, *step} & {*given, *outputs}:
            raise MultiopError(f"The ONNX step needs the name {listing(taken)}, which a variable has. Rename that.")
        self.inputs = {STATE: state, **given, **step}
        self.outputs = {**outputs, NEXT_STATE: state}
        self.columns = encoder.output_columns

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        encoder = self.dynamics.encoder
        given = {
            name: value.double().reshape(-1, math.prod(shape))
            for (name, shape), value in zip(self.inputs.items(), values, strict=True)
        }
        pace = given[STEP] / encoder.clock.usual if encoder.clock.is_uneven else torch.ones_like(given[STATE][:, :1])
        encoded = {name: encoder.encode(name, given[name]) for name in encoder.variables}
        outputs, state = advance(self.dynamics, given[STATE], encoded, pace)
        answers = [outputs[:, at].reshape(-1, *self.outputs[name]) for name, at in self.columns.items()]
        return tuple(answer.float() for answer in (*answers, state))


def export_step(dynamics: Dynamics, path: Path) -> dict[str, Any]:
    """Write the step, after running it for a few steps in ONNX Runtime. Return the facts of `multiop export --json`."""
    if path.suffix.lower() != ".onnx":
        raise MultiopError(f"Cannot export to '{path}': its extension must be '.onnx'.")
    check_writable(path)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise MultiopError("Exporting needs the extra `onnx`. In multiop's folder, run: pip install '.[onnx]'")
    step = _Step(dynamics).eval()
    probe = _typical_values(step)
    content = _trace(step, [values[:TRACED].clone() for values in probe])
    difference = _difference(step, content, probe)
    if difference > TOLERANCE:
        warn(f"On typical inputs ONNX Runtime differs from `predict` by {difference:.1e}, which is more than rounding.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    variables = [variable for variable, _ in dynamics.encoder.variables.values()]
    return {
        "path": str(path),
        "inputs": {name: [SAMPLE, *shape] for name, shape in step.inputs.items()},
        "outputs": {name: [SAMPLE, *shape] for name, shape in step.outputs.items()},
        "labels": {variable.name: list(variable.categories) for variable in variables if variable.categories},
        "difference": difference,
    }


def _typical_values(step: _Step) -> list[Tensor]:
    """Draw a batch of the graph's inputs, between the training means and the ends of the training ranges."""
    encoder, random = step.dynamics.encoder, torch.Generator().manual_seed(0)
    values = [torch.zeros(CHECKED, *step.inputs[STATE])]
    for name, (variable, encoding) in encoder.variables.items():
        shares = torch.rand(CHECKED, 1, generator=random, dtype=torch.float64)
        if variable.categories:
            drawn = (shares * len(variable.categories)).floor()
        else:
            drawn = encoding.values(encoding.centre).lerp(encoding.highest, shares / 2)
        values.append(drawn.reshape(CHECKED, *step.inputs[name]))
    if encoder.clock.is_uneven:
        values.append(torch.linspace(encoder.clock.shortest, encoder.clock.longest, CHECKED))
    return [value.float() for value in values]


def _difference(step: _Step, content: bytes, probe: list[Tensor]) -> float:
    """Return the largest relative difference from PyTorch over a few steps, each with its own state."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    feed = {name: values.numpy() for name, values in zip(step.inputs, probe, strict=True)}
    state, largest = probe[0], 0.0
    for _ in range(CHECKED_STEPS):
        *found, feed[STATE] = session.run(None, feed)
        *expected, state = step(state, *probe[1:])
        for one, other in zip(found, expected, strict=True):
            size = float(other.nan_to_num().norm()) + 1e-30
            is_alike = np.array_equal(np.isnan(one), other.isnan())
            largest = max(
                largest, float(np.linalg.norm(np.nan_to_num(one - other.numpy()))) / size if is_alike else np.inf
            )
    return largest


def _trace(step: _Step, example: list[Tensor]) -> bytes:
    import onnxscript

    dynamic = (tuple({0: torch.export.Dim.DYNAMIC} for _ in example),)
    with quietly():
        program = torch.onnx.export(
            step, tuple(example), dynamic_shapes=dynamic, opset_version=OPSET, dynamo=True, verbose=False
        )
    assert program is not None
    model, graph = program.model, program.model.graph
    # A user's names must not meet the exporter's, and its notes hold the paths of this machine.
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    prefix = "_" * (1 + max(map(len, (*step.inputs, *step.outputs))))
    for number, value in enumerate(values):
        value.name = f"{prefix}{number}"
    for holder in (graph, *graph, *values):
        holder.metadata_props.clear()
    shapes = (*step.inputs.items(), *step.outputs.items())
    for value, (name, shape) in zip((*graph.inputs, *graph.outputs), shapes, strict=True):
        value.name, value.shape = name, onnxscript.ir.Shape([SAMPLE, *shape])

    layout, clock = step.dynamics.encoder.layout, step.dynamics.encoder.clock
    described = {
        "causal": clock.model_dump(include={"dim", "units", "usual"}),
        "variables": [
            v.model_dump(include={"name", "role", "units", "categories"}) | {"dims": list(step_shape(v, clock.dim))}
            for v in layout.description.with_role("input", "param", "output")
        ],
        "coordinates": {name: points.tolist() for name, points in layout.coordinates.items() if name != clock.dim},
    }
    model.metadata_props["multiop"] = json.dumps(described)
    model.producer_name, model.producer_version = "multiop", __version__
    return program.model_proto.SerializeToString()
