"""Each published architecture's options, and how they assemble it for some data."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from multiop.data.schema.description import Record
from multiop.data.schema.layout import Layout, total_width, width
from multiop.errors import in_callers_terms
from multiop.models.base import POINTS_DIFFER, Proposal, Size, TrainConfig
from multiop.models.batch import Samples
from multiop.models.published.adapter import AssembledModel
from multiop.models.published.builders import DeepOptions, Factors
from multiop.models.published.modules.deep_narrow import DeepNarrow
from multiop.models.published.modules.deeponet import DeepONet, DeepONetC, Net
from multiop.models.published.modules.mionet import MIONet
from multiop.models.published.modules.mno import MNO, AlternativeMNO, ExactMNO
from multiop.models.published.modules.monet import MONet
from multiop.models.published.modules.subnetworks import Activation
from multiop.models.published.sharing import Sharing, sharing_obstacle

MOST_NARROW_SENSORS = 2048


class NetOptions(Record):
    """The term counts M (`branch_terms`) and N (`terms`) of a shallow network, and its activation."""

    branch_terms: Size = 16
    terms: Size = 16
    activation: Activation = "relu"


class ShallowMONetOptions(NetOptions):
    """The shallow options, and the neurons (`heads`) in each sum of the parameter network."""

    heads: Size = 4


class DeepONetOptions(DeepOptions):
    """The deep options, and how many branch outputs (`branch_terms`) multiply each trunk function."""

    branch_terms: Size = 1


class TensorOptions(DeepOptions):
    """The deep options, and the shape (`heads`, `branch_terms`, `terms`) of the learned tensor."""

    heads: Size = 6
    branch_terms: Size = 96
    terms: Size = 128


class MNOOptions(DeepONetOptions):
    """The deep options, the number of `heads`, and which networks the heads `share`."""

    heads: Size = 6
    terms: Size = 48
    share: Sharing = "none"


def _shallow_sizes(factors: Factors) -> tuple[int, int, int]:
    described = factors.layout.description
    sensors, parameters = (total_width(side) for side in (described.inputs, described.params))
    return sensors, parameters, len(factors.layout.periods(factors.output))


class NetModel(AssembledModel):
    """The model `net`: the shallow network of Chen and Chen, which ignores the parameters."""

    Options, needs = NetOptions, "input"

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        sensors, _, coordinates = _shallow_sizes(factors)
        return Net(sensors, coordinates, **factors.settings.model_dump(exclude={"components", "rank"}))


class DeepONetModel(AssembledModel):
    """The model `deeponet`, whose one branch reads all inputs and no parameter."""

    Options, needs = DeepONetOptions, "input"

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        settings, inputs = factors.settings, factors.layout.description.inputs
        return DeepONet(
            branch=factors.branch(inputs, settings.terms, settings.branch_terms), trunk=factors.trunk(settings.terms)
        )


class DeepNarrowOptions(Record):
    """The number of hidden layers. Their width follows from the data."""

    depth: Size = 8


class DeepNarrowModel(AssembledModel):
    """The model `deep-narrow`: one plain network of the inputs and the position."""

    Options, needs = DeepNarrowOptions, "input"

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        sensors, _, coordinates = _shallow_sizes(factors)
        return DeepNarrow(sensors, coordinates, depth=factors.settings.depth)

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        sensors = total_width(layout.description.inputs)
        if sensors > MOST_NARROW_SENSORS:
            return f"each layer is as wide as its {sensors:,} sensors, and the limit is {MOST_NARROW_SENSORS:,}"
        return super().unsupported_reason(layout)

    def recipe(self, sample_count: int) -> TrainConfig:
        # Every pair of a sample and a point is a row, and a change to one layer reaches all those after it.
        return TrainConfig(learning_rate=min(1e-2, 0.5 / self.settings.depth**2), batch_size=32, points_per_batch=16)

    def values_per_point(self) -> int:
        return total_width(self.layout.description.inputs)


class DeepONetCModel(AssembledModel):
    """The model `deeponet-c`, whose one branch reads the parameters and the inputs side by side."""

    Options = DeepONetOptions

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        settings, given = factors.settings, factors.layout.description.with_role("param", "input")
        return DeepONetC(
            branch=factors.branch(given, settings.terms, settings.branch_terms), trunk=factors.trunk(settings.terms)
        )


class MIONetModel(AssembledModel):
    """The model `mionet`, with one branch for all parameters and one for each input."""

    Options = DeepOptions

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        described, terms = factors.layout.description, factors.settings.terms
        branches = [factors.parameter_network(terms)] if described.params else []
        sizes = [total_width(described.params)] if described.params else []
        for number, variable in enumerate(described.inputs):
            branches.append(factors.further_branch(variable, terms) if number else factors.branch([variable], terms))
            sizes.append(width(variable))
        return MIONet(branches=branches, sizes=sizes, trunk=factors.trunk(terms))


class ShallowMONetModel(AssembledModel):
    """The model `monet-shallow`, whose three networks have one hidden layer each."""

    Options, needs = ShallowMONetOptions, "param"

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        return MONet.shallow(*_shallow_sizes(factors), **factors.settings.model_dump(exclude={"components", "rank"}))


class MONetOptions(DeepONetOptions):
    """The options of a DeepONet, with term counts that suit a MONet."""

    branch_terms: Size = 2
    terms: Size = 192


class MONetModel(AssembledModel):
    """The model `monet`, in which a network of the parameters weighs each output of the branch."""

    Options, needs = MONetOptions, "param"

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        pairs = factors.settings.branch_terms * factors.settings.terms
        return MONet(
            parameter_network=factors.parameter_network(pairs),
            branch=factors.branch(factors.layout.description.inputs, pairs),
            trunk=factors.trunk(factors.settings.terms),
        )


def _with_tensor(form: type[ExactMNO], factors: Factors, branch_terms: int) -> ExactMNO:
    settings = factors.settings
    return form(
        parameter_network=factors.parameter_network(settings.heads),
        branch=factors.branch(factors.layout.description.inputs, branch_terms),
        trunk=factors.trunk(settings.terms),
        shape=(settings.heads, branch_terms, settings.terms),
    )


class MNOModel(AssembledModel):
    """The model `mno`, which is the only published architecture that `auto` tries."""

    Options = MNOOptions

    @classmethod
    def proposals(cls, layout: Layout, samples: Samples) -> list[Proposal]:
        # On shared points the POD basis is the best trunk there is, and needs no training.
        return [Proposal(POINTS_DIFFER)] if layout.geometry.varies else []

    @classmethod
    def option_obstacle(cls, layout: Layout, options: Mapping[str, Any]) -> str | None:
        if options.get("heads", 1) > 1 and not layout.description.params:
            advice = in_callers_terms(command="--option heads=1", python="options={'heads': 1}")
            return f"its heads are weighted by a parameter, and there is none. Pass {advice}"
        return super().option_obstacle(layout, options)

    @classmethod
    def derived_defaults(cls, layout: Layout, options: Any) -> dict[str, Any]:
        defaults = super().derived_defaults(layout, options)
        if layout.description.params:
            return defaults
        # With no parameter there is one head, which gets more terms unless the user chose them.
        terms = options.terms if "terms" in options.model_fields_set else 2 * options.terms
        return defaults | {"heads": 1, "terms": terms}

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        settings = factors.settings
        terms, heads, share = settings.terms, settings.heads, settings.share
        inputs = factors.layout.description.inputs
        if share == "both":
            return _with_tensor(ExactMNO, factors, settings.branch_terms * terms)
        return MNO(
            parameter_network=factors.parameter_network(heads),
            branch=factors.branch(inputs, terms if share == "branch" else heads * terms, settings.branch_terms),
            trunk=factors.trunk(terms if share == "trunk" else heads * terms),
            shared_branch=share == "branch",
        )


class ExactMNOModel(AssembledModel):
    """The model `mno-exact`, whose heads share one branch and one trunk through a learned tensor."""

    Options, needs = TensorOptions, "param"
    form = ExactMNO

    @classmethod
    def unsupported_reason(cls, layout: Layout) -> str | None:
        return sharing_obstacle(layout, "both") or super().unsupported_reason(layout)

    @classmethod
    def assemble(cls, factors: Factors) -> nn.Module:
        return _with_tensor(cls.form, factors, factors.settings.branch_terms)

    @property
    def term_count(self) -> int:
        return self.settings.heads * self.settings.branch_terms


class AlternativeMNOModel(ExactMNOModel):
    """The model `mno-alternative`, which is `mno-exact` with the tensor folded into the trunk."""

    form = AlternativeMNO
