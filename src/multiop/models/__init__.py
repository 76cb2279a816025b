"""The architectures, as PyTorch modules. A new model is a file and a line in `MODELS`."""

from multiop.models.grid_mno import GridMNO
from multiop.models.kernel import Kernel
from multiop.models.labelled_model import MultiDeepONetModel
from multiop.models.local_mno import LocalMNO
from multiop.models.model import Model
from multiop.models.own_model import OWN
from multiop.models.pod_mno import PodMNO
from multiop.models.pointwise import PointKernel, PointMNO, PointRidge
from multiop.models.presets import PRESETS
from multiop.models.published.deep_narrow import DeepNarrow
from multiop.models.published.deeponet import DeepONet, DeepONetC, Net
from multiop.models.published.mionet import MIONet
from multiop.models.published.mno import MNO, AlternativeMNO, ExactMNO
from multiop.models.published.monet import MONet
from multiop.models.published.multi_deeponet import MultiDeepONet
from multiop.models.published.subnetworks import MLP
from multiop.models.published_models import (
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
from multiop.models.ridge import Ridge
from multiop.models.spectral_mno import SpectralMNO
from multiop.models.stepping_mno import SteppingMNO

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
}
MODEL_NAMES = ("auto", *MODELS)
PRESET_NAMES = tuple(PRESETS)


def name_of(model: Model) -> str:
    return next((name for name, kind in MODELS.items() if type(model) is kind), OWN)
