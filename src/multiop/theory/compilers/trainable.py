"""A compiled register network as the start of a `deep-narrow` model."""

import torch
from torch import nn

from multiop.errors import MultiopError, argument
from multiop.models.published.models import DeepNarrowModel
from multiop.models.published.modules.deeponet import Net
from multiop.surrogate.surrogate import Surrogate, fitted_model
from multiop.theory.compilers.register import register_plan
from multiop.theory.ir.physical import Physical, published_model
from multiop.theory.ir.sources import source_of

FOLDS = 8


def to_deep_narrow(surrogate: Surrogate, *, folds: int = FOLDS) -> Surrogate:
    """Convert a surrogate to a `deep-narrow` one, which `fit(data, init=…)` trains further.

    The result runs in float32, so it is only near the source: within about 4^−folds of its bound, and only for inputs
    in their training range.

    Args:
        surrogate: A surrogate of the model `net`, with ReLU, that is not pruned.
        folds: The number of layers that each product takes.
    """
    original = published_model(surrogate)
    networks = []
    for output, module, _ in original.parts:
        if (
            type(module) is not Net
            or original.settings.model_dump().get("rank")
            or not isinstance(module.get_submodule("trunk.1"), nn.ReLU)
        ):
            raise MultiopError(
                f"deep-narrow starts from a ReLU net that is not pruned. Train one with {argument('model', 'net')}."
            )
        box = Physical.of(surrogate, output.name).scaled_box
        plan = register_plan(source_of(module, (box.lower, box.upper)), folds)
        networks.append([layer for layer in plan.compiled().to_sequential() if isinstance(layer, nn.Linear)])
    if len(set(map(len, networks))) > 1:
        raise MultiopError("The outputs compile to different depths, as when one is constant. Train them apart.")
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        settings = DeepNarrowModel.Settings.model_validate({"depth": len(networks[0]) - 1})
        model = DeepNarrowModel(original.layout, settings)
        model.frames.load_state_dict(original.frames.state_dict())
        for module, network in zip(model.operators, networks, strict=True):
            layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
            for layer, compiled in zip(layers, network, strict=True):
                rows, columns = compiled.weight.shape
                layer.weight.zero_()[:rows, :columns] = compiled.weight
                layer.bias.zero_()[:rows] = compiled.bias
    return Surrogate(fitted_model(surrogate).with_model(model, "it was compiled from a net"))
