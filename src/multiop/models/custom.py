"""A module of (u, α, x) that a user wrote, as a model."""

import copy
import math
from typing import Self

import torch
from torch import Tensor, nn

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, total_width
from multiop.errors import MultiopError
from multiop.models.batch import Points, Samples
from multiop.models.coordinate_network import CoordinateNetwork

OWN = "own"


class OwnSettings(Record):
    """What a file records of a user's module. The user passes the module itself again to load it."""

    module: str
    """The name of its class, for messages. It is never imported."""


class OwnModel(CoordinateNetwork):
    """A copy of the user's module for each output, so that the original stays as it was."""

    Settings = OwnSettings

    def __init__(self, layout: Layout, module: nn.Module) -> None:
        try:
            copies = [copy.deepcopy(module).float() for _ in layout.description.outputs]
        except (RuntimeError, TypeError) as error:
            raise MultiopError(f"{type(module).__name__} must allow copy.deepcopy, which failed: {error}") from error
        super().__init__(layout, OwnSettings(module=type(module).__name__), copies)

    @classmethod
    def around(cls, module: nn.Module, layout: Layout, samples: Samples) -> Self:
        """Wrap a module for training, after checking that it takes this data and has weights to train."""
        model = cls(layout, module).to(samples.y.device)
        model.init_frames(samples)
        points = model.output_points(samples[:2].points)
        model._check_call(samples[:2], points)
        # Training draws some of the points, and `predict` takes any.
        model._check_call(samples[:2], tuple(at[..., :3, :] for at in points))
        weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not weights or any(parameter.is_complex() for parameter in weights):
            raise MultiopError(
                f"{model.settings.module} has {'complex' if weights else 'no trainable'} parameters. Training needs "
                "real ones: keep a complex weight as its two parts, with torch.view_as_real."
            )
        return model

    @torch.no_grad()
    def signature(self) -> Tensor:
        """Return its values at fixed arguments. They show a change of code that left the weights' shapes alone."""

        def ramp(*shape: int) -> Tensor:
            return torch.linspace(-1, 1, math.prod(shape)).reshape(shape)

        described = self.layout.description
        u, alpha = (ramp(2, total_width(side)) for side in (described.inputs, described.params))
        leading = (2, 3) if self.layout.geometry.varies else (3,)
        values = [module.eval()(u, alpha, ramp(*leading, len(frame.periods))) for _, module, frame in self.parts]
        return torch.cat(values)

    @torch.no_grad()
    def _check_call(self, samples: Samples, every_output: Points) -> None:
        """Report a wrong size now, with the sizes that the data has."""
        name = self.settings.module
        u, alpha = samples.u.float(), samples.alpha.float()
        for (_, operator, frame), points in zip(self.parts, every_output, strict=True):
            x = frame(points)
            call = f"{name}.forward(u, alpha, x) got the shapes {tuple(u.shape)}, {tuple(alpha.shape)} and "
            call += str(tuple(x.shape))
            try:
                values = operator.eval()(u, alpha, x)
            except Exception as error:
                raise MultiopError(f"{call}, and failed: {error}") from error
            found = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            if found != (len(u), x.shape[-2]):
                raise MultiopError(f"{call}. It must give (sample, point) = {(len(u), x.shape[-2])}, but gave {found}.")
