"""Several operators that a label tells apart, and what they can share."""

from typing import Any

from torch import nn

from multiop.data.schema.layout import Layout
from multiop.errors import argument
from multiop.models.base import Size
from multiop.models.batch import Samples
from multiop.models.layers.pca import Components
from multiop.models.published.adapter import AssembledModel, components_of, init_whitening
from multiop.models.published.builders import DeepOptions, Factors
from multiop.models.published.modules.multi_deeponet import MultiDeepONet
from multiop.models.published.sharing import Sharing, possible_sharing


class MultiDeepONetOptions(DeepOptions):
    """The sizes of each operator's networks, and which of them the operators share."""

    width: Size = 64
    terms: Size = 64
    share: Sharing | None = None
    """By default all that the operators' sensors and domains allow."""


class MultiDeepONetModel(AssembledModel):
    """The model `multi-deeponet`, with one operator for each category of the label."""

    Options, needs = MultiDeepONetOptions, "input"

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        params = layout.description.params
        if len(params) != 1 or not params[0].categories:
            return (
                f"its only parameter must be a label that names the operator ({argument('labels')} makes numbers one)"
            )
        return super().unsupported_reason(layout)

    @classmethod
    def level_count(cls, layout: Layout) -> int:
        return len(layout.description.params[0].categories or ())

    @classmethod
    def derived_defaults(cls, layout: Layout, options: Any) -> dict[str, Any]:
        share = options.share or possible_sharing(layout)[0]
        return super().derived_defaults(layout, options) | {"share": share}

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        count = cls.level_count(factors.layout)
        terms, share = factors.settings.terms, factors.settings.share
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
                of_operator = components_of(self.layout, samples[rows])
                for operator in self.operators:
                    init_whitening(operator.get_submodule(f"branches.{number}"), of_operator)
