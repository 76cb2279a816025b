"""The architectures, as PyTorch modules. A new one is a file and a line in `MODELS`."""

from multiop.models.grid_mno import GridMNO
from multiop.models.kernel import Kernel
from multiop.models.local_mno import LocalMNO
from multiop.models.mno import MNO
from multiop.models.model import Model
from multiop.models.pod_mno import PodMNO
from multiop.models.pointwise import PointKernel, PointMNO, PointRidge
from multiop.models.ridge import Ridge
from multiop.models.spectral_mno import SpectralMNO

__all__ = ["MODEL_NAMES"]

MODELS: dict[str, type[Model]] = {
    "ridge": Ridge,
    "kernel": Kernel,
    "point-ridge": PointRidge,
    "point-kernel": PointKernel,
    "mno": MNO,
    "point-mno": PointMNO,
    "pod-mno": PodMNO,
    "local-mno": LocalMNO,
    "grid-mno": GridMNO,
    "spectral-mno": SpectralMNO,
}
MODEL_NAMES = ("auto", *MODELS)


def name_of(model: Model) -> str:
    return next(name for name, kind in MODELS.items() if type(model) is kind)
