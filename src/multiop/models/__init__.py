"""The architectures, as PyTorch modules. A new model is a file and a line in `MODELS`, as `base.py` explains."""

from collections import ChainMap
from collections.abc import Mapping

from multiop.models.average import AVERAGE, Average
from multiop.models.base import Model
from multiop.models.closed_form.kernel import Kernel
from multiop.models.closed_form.ridge import Ridge
from multiop.models.custom import OWN
from multiop.models.field_network import FieldNet
from multiop.models.mno.grid import GridMNO
from multiop.models.mno.local import LocalMNO
from multiop.models.mno.pod import PodMNO
from multiop.models.mno.spectral import SpectralMNO
from multiop.models.mno.stepping import SteppingMNO
from multiop.models.pointwise import PointKernel, PointMNO, PointRidge
from multiop.models.published.labelled import MultiDeepONetModel
from multiop.models.published.models import (
    AlternativeMNOModel,
    DeepNarrowModel,
    DeepONetCModel,
    DeepONetModel,
    ExactMNOModel,
    MIONetModel,
    MNOModel,
    MONetModel,
    NetModel,
    ShallowMONetModel,
)
from multiop.models.published.modules.deep_narrow import DeepNarrow
from multiop.models.published.modules.deeponet import DeepONet, DeepONetC, Net
from multiop.models.published.modules.mionet import MIONet
from multiop.models.published.modules.mno import MNO, AlternativeMNO, ExactMNO
from multiop.models.published.modules.monet import MONet
from multiop.models.published.modules.multi_deeponet import MultiDeepONet
from multiop.models.published.modules.subnetworks import MLP
from multiop.models.published.presets import PRESETS

__all__ = [
    "MLP",
    "MNO",
    "MODEL_NAMES",
    "PRESET_NAMES",
    "AlternativeMNO",
    "DeepNarrow",
    "DeepONet",
    "DeepONetC",
    "ExactMNO",
    "MIONet",
    "MONet",
    "MultiDeepONet",
    "Net",
]

MODELS: dict[str, type[Model]] = {
    "ridge": Ridge,
    "kernel": Kernel,
    "point-ridge": PointRidge,
    "point-kernel": PointKernel,
    "net": NetModel,
    "deeponet": DeepONetModel,
    "deeponet-c": DeepONetCModel,
    "multi-deeponet": MultiDeepONetModel,
    "mionet": MIONetModel,
    "monet": MONetModel,
    "monet-shallow": ShallowMONetModel,
    "mno": MNOModel,
    "mno-exact": ExactMNOModel,
    "mno-alternative": AlternativeMNOModel,
    "deep-narrow": DeepNarrowModel,
    "point-mno": PointMNO,
    "pod-mno": PodMNO,
    "local-mno": LocalMNO,
    "grid-mno": GridMNO,
    "spectral-mno": SpectralMNO,
    "stepping-mno": SteppingMNO,
    "field-net": FieldNet,
}
STORED_MODELS: Mapping[str, type[Model]] = ChainMap(MODELS, {AVERAGE: Average})
"""These are the kinds that a surrogate file may hold, apart from a user's module."""
MODEL_NAMES = ("auto", *MODELS)
PRESET_NAMES = tuple(PRESETS)


def name_of(model: Model) -> str:
    """Return the key of a model in `STORED_MODELS`, or the name under which a user's module is saved."""
    return next((name for name, kind in STORED_MODELS.items() if type(model) is kind), OWN)
