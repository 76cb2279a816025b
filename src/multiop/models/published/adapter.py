"""What the published architectures share as models: sizes from the data, and whitened inputs."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import create_model
from torch import nn

from multiop.data.contents import check_fits
from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, columns
from multiop.errors import in_callers_terms
from multiop.models.base import Count, Size
from multiop.models.batch import Samples
from multiop.models.coordinate_network import CoordinateNetwork
from multiop.models.layers.pca import Components, principal_components
from multiop.models.published.builders import DeepOptions, Factors, Whitening
from multiop.models.published.low_rank import reduced
from multiop.models.published.modules.separable import Separable
from multiop.models.published.sharing import possible_sharing, sharing_obstacle

INPUT_COMPONENTS = 96

LACKING = {
    "input": "it reads only input functions, and there is none",
    "param": "it needs a parameter, and there is none",
}
# The weights with their gradient, two copies and the optimiser's state.
TRAINING_BYTES_PER_PARAMETER = 32


def settings_for(options: type[Record]) -> type[Record]:
    """Make the class of settings that adds each variable's components, and any pruned rank, to these options."""
    return create_model(
        f"{options.__name__}Settings", __base__=options, components=(dict[str, Count], {}), rank=(Size | None, None)
    )


def components_of(layout: Layout, samples: Samples) -> dict[str, Components]:
    """Find the principal components of each input and parameter, by its name."""
    described = layout.description
    return {
        name: principal_components(side[:, span], INPUT_COMPONENTS)
        for variables, side in ((described.inputs, samples.u), (described.params, samples.alpha))
        for name, span in columns(variables).items()
    }


def init_whitening(module: nn.Module, components: dict[str, Components]) -> None:
    """Give every whitening layer in a module the components of its variables."""
    for layer in module.modules():
        if isinstance(layer, Whitening):
            layer.init_from_each(components)


class AssembledModel(CoordinateNetwork):
    """A subclass gives its `Options`, and `assemble`s its architecture from the subnetworks they describe."""

    Options: ClassVar[type[Any]]
    needs: ClassVar[Any] = None
    """The data must have a variable of this role."""

    def __init_subclass__(cls) -> None:
        cls.Settings = settings_for(cls.Options)

    def __init__(self, layout: Layout, settings: Any) -> None:
        modules = []
        for output in layout.description.outputs:
            module = self.assemble(Factors(layout, output, settings))
            if settings.rank is not None and isinstance(module, Separable):
                terms = module.trunk(torch.zeros(1, len(layout.periods(output)))).shape[1]
                module = reduced(module, *torch.zeros(2, terms, settings.rank))
            modules.append(module)
        super().__init__(layout, settings, modules, levels=self.level_count(layout))

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        """Return the plain module of (u, α, x) for one output."""
        raise NotImplementedError

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        if cls.needs and not layout.description.with_role(cls.needs):
            return LACKING[cls.needs]
        return super().unsupported_reason(layout)

    @classmethod
    def option_obstacle(cls, layout: Layout, options: Mapping[str, Any]) -> str | None:
        reason = sharing_obstacle(layout, options.get("share"))
        if reason is None:
            return None
        shares = possible_sharing(layout)
        advice = in_callers_terms(
            command="--option " + " or ".join(f"share={share}" for share in shares),
            python=" or ".join(f"options={{'share': '{share}'}}" for share in shares),
        )
        return f"{reason}. Pass {advice}"

    @classmethod
    def can_be_compiled(cls, options: Mapping[str, Any]) -> bool:
        return not cls.Options(**options).model_dump().get("harmonics")

    @classmethod
    def level_count(cls, layout: Layout) -> int:
        """Count the operators that each get a separate mean and spread of the outputs."""
        return 1

    @classmethod
    def derived_defaults(cls, layout: Layout, options: Any) -> dict[str, Any]:
        """Return the values of the options that default to other options, or to the data."""
        if not isinstance(options, DeepOptions):
            return {}
        defaults = {
            "trunk_width": options.width,
            "trunk_depth": options.depth,
            "parameter_width": max(1, options.width // 2),
        }
        return {name: value for name, value in defaults.items() if getattr(options, name) is None}

    @classmethod
    def build(cls, layout: Layout, samples: Samples, **options: Any) -> Self:
        chosen = cls.Options(**options)
        settings = chosen.model_dump() | cls.derived_defaults(layout, chosen)
        components = components_of(layout, samples) if settings.get("whiten") else {}
        settings["components"] = {name: len(found) for name, found in components.items()}
        with torch.device("meta"):
            size = cls(layout, cls.Settings(**settings)).parameter_count()
        check_fits(f"A model of {size:,} parameters", TRAINING_BYTES_PER_PARAMETER * size, "Choose smaller options.")
        model = cls(layout, cls.Settings(**settings))
        with torch.no_grad():
            model.init_from(samples, components)
        return model

    def init_from(self, samples: Samples, components: dict[str, Components]) -> None:
        """Fit the whitening and the frames to the training samples."""
        init_whitening(self, components)
        # A plain network starts small, but a residual one at size 1 in each of its terms.
        is_residual = getattr(self.settings, "residual", False)
        self.init_frames(samples, gain=1 / math.sqrt(self.term_count) if is_residual else 1.0)

    @property
    def term_count(self) -> int:
        """The number of products that add up to one output value."""
        settings = self.settings.model_dump()
        return math.prod(settings.get(name, 1) for name in ("terms", "branch_terms", "heads"))

    def values_per_point(self) -> int:
        if not self.layout.geometry.varies:
            return 1
        return max(self.term_count, getattr(self.settings, "trunk_width", 1))
