"""The stored surrogates: how each was trained, and what it is asked. Paths are relative to `files/`."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

import multiop

FILES = Path(__file__).parent / "files"
SMALL = {"width": 8, "depth": 1}
FLOW = {
    "inputs": ["u0:sample,x"],
    "params": ["nu"],
    "outputs": ["pressure:sample,x", "speed:sample,x"],
    "periodic": ["x"],
}
CHANNELS = {"inputs": ["load"], "params": ["k"], "outputs": ["state"]}
MESH = {"params": ["a"], "coords": ["X:node,xy"], "outputs": ["p:sample,node"]}
DEFORMING = MESH | {"coords": ["X:sample,node,xy"]}
ON_A_LINE = {"x": np.array([0.1, 0.33, 0.6])}
ON_A_MESH = np.array([[0.3, 0.4], [0.55, 0.5], [0.6, 0.35]])


@dataclass
class Case:
    train: str
    test: str
    model: str
    roles: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    at: object = None
    until: float | None = None


CASES = {
    "flow-kernel": Case("flow.npz", "flow_test.npz", "kernel", FLOW, at=ON_A_LINE),
    "flow-pod": Case("flow.npz", "flow_test.npz", "pod-mno", FLOW, SMALL, at=ON_A_LINE),
    "flow-local": Case("flow.npz", "flow_test.npz", "local-mno", FLOW, SMALL, at=ON_A_LINE),
    "flow-spectral": Case("flow.npz", "flow_test.npz", "spectral-mno", FLOW, SMALL, at=ON_A_LINE),
    "flow-mno": Case("flow.npz", "flow_test.npz", "mno", FLOW, SMALL | {"terms": 4}, at=ON_A_LINE),
    "named-channels": Case("named.nc", "named_test.nc", "grid-mno", CHANNELS, SMALL, at=ON_A_LINE),
    "bare-channels": Case("bare.nc", "bare_test.nc", "ridge", CHANNELS, at=ON_A_LINE),
    "logs-labels-masks": Case(
        "decay.npz",
        "decay_test.npz",
        "pod-mno",
        {
            "params": ["rate", "material", "grade"],
            "outputs": ["amount:sample,x"],
            "log": ["rate", "amount"],
            "labels": ["grade"],
        },
        SMALL,
        at=ON_A_LINE,
    ),
    "mesh": Case("mesh.mat", "mesh_test.mat", "kernel", MESH, at=ON_A_MESH),
    "deforming-mesh": Case("deforming.npz", "deforming_test.npz", "pod-mno", DEFORMING, SMALL),
    "own-points": Case("probes.npz", "probes_test.npz", "point-mno", DEFORMING, SMALL, at=ON_A_MESH),
    "stepping": Case(
        "heat.npz",
        "heat_test.npz",
        "stepping-mno",
        {"inputs": ["u0:sample,x"], "params": ["nu"], "outputs": ["T:sample,t,x"], "periodic": ["x"]},
        SMALL,
        until=0.7,
    ),
    "long-table": Case("long.toml", "long.toml", "point-kernel"),
    "folder-of-runs": Case("runs.toml", "runs.toml", "ridge", at=ON_A_LINE),
    "runs-by-id": Case("ids.toml", "ids.toml", "ridge"),
    "pairs": Case("pairs.toml", "pairs.toml", "ridge"),
    "operators": Case("operators.toml", "operators.toml", "ridge"),
    "scenarios": Case("scenarios.toml", "scenarios.toml", "ridge"),
    "slices": Case("slices.toml", "slices.toml", "ridge"),
}
SELF_DESCRIBING = ["described.nc", "described.npz", "described.mat"]
# The step at which each checkpoint of `auto` on rough.npz was written, and the budget.
CHECKPOINTS = {"mid-race": 20, "mid-training": 300}
CHECKPOINT_FIT = {"steps": 400, "threads": 1, "progress": False}


def values_read(path, **roles):
    """Return the variables that `read` finds, by name."""
    dataset = multiop.read(path, **roles).dataset
    return {str(name): variable.values for name, variable in dataset.variables.items()}


def answers(surrogate, case):
    """Return everything that is asked of a stored surrogate, as arrays by name."""
    queries = {"plain": {}, "interval": {"interval": 0.5}}
    if case.at is not None:
        queries["at"] = {"at": case.at}
    if case.until is not None:
        queries["until"] = {"until": case.until}
    found = {}
    for label, query in queries.items():
        for name, variable in surrogate.predict(case.test, **query).data_vars.items():
            found[f"{label}:{name}"] = variable.values
    evaluation = surrogate.evaluate(case.test)
    found["error:all"] = np.array(evaluation["relative_l2"])
    for name, of_output in evaluation["outputs"].items():
        found[f"error:{name}"] = np.array([of_output["relative_l2"], of_output["rmse"]])
    if case.roles:
        with torch.no_grad():
            outputs = surrogate.to_torch()(values_read(case.test, **case.roles))
        found |= {f"torch:{name}": tensor.numpy() for name, tensor in outputs.items()}
    return found
