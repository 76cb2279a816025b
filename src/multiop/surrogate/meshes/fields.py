"""`mesh-mno` in physical units: from a design's features to its fields and their intervals."""

import numpy as np
import torch
from torch import Tensor, nn

from multiop.data.meshes.task import MeshTask
from multiop.data.schema.description import Record
from multiop.models.meshes.network import MeshMNO, NetworkOptions, Whitening
from multiop.surrogate.meshes.design import channels_of_fields
from multiop.surrogate.meshes.intervals import FieldIntervals


class FieldSizes(Record):
    """The numbers of features, and the sizes of the network."""

    direct: int
    moments: int
    params: int
    options: NetworkOptions


class FieldModel(nn.Module):
    """The network, with the scaling of its features, parameters and outputs."""

    param_centre: Tensor
    param_factor: Tensor
    output_centre: Tensor
    output_scale: Tensor

    def __init__(self, task: MeshTask, sizes: FieldSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.channels = channels_of_fields(task)
        count = max(channels.stop for channels in self.channels.values())
        self.whitening = Whitening(sizes.direct, sizes.moments, sizes.options.components)
        self.network = MeshMNO(self.whitening.width + sizes.params, count, sizes.options)
        self.intervals = FieldIntervals(self.whitening.width + sizes.params, self.channels)
        self.register_buffer("param_centre", torch.zeros(sizes.params, dtype=torch.float64))
        self.register_buffer("param_factor", torch.ones(sizes.params, dtype=torch.float64))
        self.register_buffer("output_centre", torch.zeros(count, dtype=torch.float64))
        self.register_buffer("output_scale", torch.ones(count, dtype=torch.float64))

    def standard_params(self, params: np.ndarray) -> Tensor:
        """Centre and scale a design's parameters."""
        return (torch.from_numpy(params).to(self.param_centre) - self.param_centre) * self.param_factor

    def rows(self, direct: Tensor, moments: Tensor, params: np.ndarray) -> Tensor:
        """Return the network's (point, feature) for one design."""
        standard = self.standard_params(params).float()
        whitened = self.whitening(direct.to(standard.device), moments.to(standard.device))
        return torch.cat([whitened, standard.expand(len(direct), -1)], dim=1)

    def scaled(self, name: str, values: np.ndarray) -> Tensor:
        """Turn an output's (point, channel) into the network's units."""
        centre, scale = self.output_centre[self.channels[name]], self.output_scale[self.channels[name]]
        return ((torch.from_numpy(values).to(centre) - centre) / scale).float()

    def unscaled(self, name: str, values: Tensor) -> np.ndarray:
        """Undo `scaled`."""
        centre, scale = self.output_centre[self.channels[name]], self.output_scale[self.channels[name]]
        return (values.double() * scale + centre).cpu().numpy()
