"""`mesh-mno` in physical units: from a design's features to its fields and their intervals."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from multiop.data.meshes.task import MeshTask
from multiop.data.schema.description import Record
from multiop.models.meshes.network import MeshMNO, NetworkOptions, Whitening
from multiop.models.meshes.speckle import Speckle
from multiop.surrogate.meshes.design import channels_of_fields
from multiop.surrogate.meshes.intervals import FieldIntervals
from multiop.surrogate.meshes.levels import RunLevels

# The last features, one for each axis, tell a mirrored run from a real one in training. Otherwise they are zero.
MIRROR_MARKS = 3


class FieldSizes(Record):
    """The numbers of features, and the sizes of the network."""

    direct: int
    moments: int
    params: int
    level_runs: int
    """The number of runs in the regression of their levels, which is 0 if no output needs one."""
    options: NetworkOptions
    stencil_figures: int = 0
    """The number of figures in a node's stencil, which is 0 if no output is corrected for its speckle."""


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
        features = self.whitening.width + sizes.params + MIRROR_MARKS
        self.network = MeshMNO(features, count, sizes.options)
        self.intervals = FieldIntervals(features, self.channels)
        self.speckle = Speckle(features, sizes.stencil_figures, count) if sizes.stencil_figures else None
        self.levels = RunLevels(sizes.level_runs, sizes.params, count)
        self.register_buffer("param_centre", torch.zeros(sizes.params, dtype=torch.float64))
        self.register_buffer("param_factor", torch.ones(sizes.params, dtype=torch.float64))
        self.register_buffer("output_centre", torch.zeros(count, dtype=torch.float64))
        self.register_buffer("output_scale", torch.ones(count, dtype=torch.float64))

    def add_speckle(self, stencils: Tensor) -> Speckle:
        """Give the model an untrained correction, with the statistics of these stencils."""
        self.sizes = self.sizes.model_copy(update={"stencil_figures": stencils.shape[1]})
        features = self.whitening.width + self.sizes.params + MIRROR_MARKS
        self.speckle = Speckle(features, stencils.shape[1], len(self.output_centre)).to(stencils.device)
        self.speckle.measure(stencils)
        return self.speckle

    def remove_speckle(self) -> None:
        """Undo `add_speckle`."""
        self.sizes, self.speckle = self.sizes.model_copy(update={"stencil_figures": 0}), None

    def speckled_outputs(self) -> list[str]:
        """Name the outputs that are corrected for the cells round each node."""
        return [
            name for name, channels in self.channels.items() if self.speckle and self.speckle.scales[channels].any()
        ]

    @torch.no_grad()
    def by_member(self, rows: Tensor, stencils: Tensor | None) -> Tensor:
        """Return each member's (member, point, channel), with any speckle if the points are nodes."""
        smooth = self.network.by_member(rows)
        return smooth if self.speckle is None or stencils is None else smooth + self.speckle(rows, stencils.to(rows))

    def standard_params(self, params: np.ndarray) -> Tensor:
        """Centre and scale a design's parameters."""
        return (torch.from_numpy(params).to(self.param_centre) - self.param_centre) * self.param_factor

    def rows(self, direct: Tensor, moments: Tensor, params: np.ndarray) -> Tensor:
        """Return the network's (point, feature) for one design."""
        standard = self.standard_params(params).float()
        whitened = self.whitening(direct.to(standard.device), moments.to(standard.device))
        of_run = functional.pad(standard, (0, MIRROR_MARKS))
        return torch.cat([whitened, of_run.expand(len(direct), -1)], dim=1)

    def centres(self, params: np.ndarray) -> np.ndarray:
        """Return the value of each channel that the network's zero stands for, in a design of these parameters."""
        common = self.output_centre.cpu().numpy()
        return common + self.levels.at(self.standard_params(params)) if self.sizes.level_runs else common

    def scaled(self, name: str, values: np.ndarray, centres: np.ndarray) -> Tensor:
        """Turn an output's (point, channel) into the network's units."""
        scale = self.output_scale[self.channels[name]]
        return (torch.from_numpy(values - centres[self.channels[name]]).to(scale) / scale).float()

    def unscaled(self, name: str, values: Tensor, centres: np.ndarray) -> np.ndarray:
        """Undo `scaled`."""
        return (values.double() * self.output_scale[self.channels[name]]).cpu().numpy() + centres[self.channels[name]]
