"""Several operators that a label tells apart, and what they can share."""

from typing import Any

from torch import nn

from multiop.data.schema.layout import Layout
from multiop.models.base import Size
from multiop.models.batch import Samples
from multiop.models.layers.pca import Components
from multiop.models.published.adapter import AssembledModel, adopt_components, components_of
from multiop.models.published.builders import DeepOptions, Factors
from multiop.models.published.modules.multi_deeponet import MultiDeepONet
from multiop.models.published.sharing import Sharing, possible_sharing


class MultiDeepONetOptions(DeepOptions):
    width: Size = 64
    terms: Size = 64
    share: Sharing | None = None
    """By default all that the operators' sensors and domains allow."""


class MultiDeepONetModel(AssembledModel):
    Options, needs = MultiDeepONetOptions, "input"

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        params = layout.description.params
        if len(params) != 1 or not params[0].categories:
            return "its only parameter must be a label that names the operator (--label makes numbers one)"
        return super().unsupported_reason(layout)

    @classmethod
    def level_count(cls, layout: Layout) -> int:
        return len(layout.description.params[0].categories or ())

    @classmethod
    def resolved(cls, layout: Layout, options: Any) -> dict[str, Any]:
        share = options.share or possible_sharing(layout)[0]
        return super().resolved(layout, options) | {"share": share}

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        count, terms, share = cls.level_count(factors.layout), factors.settings.terms, factors.settings.share
        inputs = factors.layout.description.inputs
        return MultiDeepONet(
            branches=[factors.branch(inputs, terms) for _ in range(1 if share in ("branch", "both") else count)],
            trunks=[factors.trunk(terms) for _ in range(1 if share in ("trunk", "both") else count)],
            shape=(count, terms, terms),
        )

    def init_from(self, samples: Samples, components: dict[str, Components]) -> None:
        super().init_from(samples, components)
        if not self.settings.whiten or self.settings.share in ("branch", "both"):
            return
        for number, rows in enumerate(samples.alpha.T > 0):
            if rows.any():
                own = components_of(self.layout, samples[rows])
                for operator in self.operators:
                    adopt_components(operator.get_submodule(f"branches.{number}"), own)
