"""The configurations and the recipe of Weihs, Sun, Zhang and Schaeffer (2025).

The paper gives term counts and depths, but no widths. These widths match its parameter counts.
"""

from dataclasses import dataclass
from typing import Any

from multiop.models.base import TrainConfig

PAPER_STEPS = 100_000
PAPER_RECIPE = TrainConfig(
    learning_rate=1e-4,
    batch_size=150,
    weight_decay=1e-4,
    loss="mse",
    optimizer="adamw",
    schedule="cosine",
    clip=1.0,
    averaged=False,
    operators_per_batch=5,
    points_per_batch=512,
)


@dataclass(frozen=True)
class Preset:
    """A key of `MODELS`, and the options that give it the size of a network in the paper."""

    model: str
    options: dict[str, Any]


def _plain(model: str, width: int, **terms: Any) -> Preset:
    # The paper counts affine layers, 4 and 6, where `depth` counts the hidden ones.
    networks = {"width": width, "trunk_width": width, "parameter_width": width, "depth": 3, "trunk_depth": 5}
    plain = {"activation": "relu", "residual": False, "whiten": False, "harmonics": 0, "skip": False}
    return Preset(model, networks | plain | terms)


PRESETS = {
    "deeponet": _plain("deeponet", 350, branch_terms=100, terms=20),
    "deeponet-c": _plain("deeponet-c", 350, branch_terms=100, terms=20),
    "mionet": _plain("mionet", 412, terms=75),
    "monet": _plain("monet", 200, branch_terms=100, terms=20),
    "mno-s": _plain("mno", 200, heads=10, branch_terms=20, terms=20),
    "mno-l": _plain("mno", 200, heads=40, branch_terms=100, terms=20),
}
