"""The last choice of `auto`: the trained network, the best closed form, or a weighted average of the two."""

import math
from dataclasses import replace

import torch

from multiop.models.average import Average
from multiop.models.batch import Outputs, Samples
from multiop.terminal import percent
from multiop.training.context import Outcome
from multiop.training.selection.averaging import bytes_of_model, most_bytes
from multiop.training.selection.baselines import ClosedForms

# A closed form may get one of these weights, if that lowers the error by this factor at least.
CLOSED_FORM_WEIGHTS = (0.2, 0.35, 0.5, 0.65, 0.8)
LEAST_GAIN = 1.05
FEWEST_SAMPLES_TO_WEIGH = 20
# A model that errs this many times as much as another has nothing to add to it.
CLOSE_FACTOR = 2.5
# A sum of modes rings beside a jump. That is so if it overshoots a field by this share of the field's range.
RINGING = 0.2
# A network that overshoots half as far is then preferred, unless it errs this many times as much.
WORTH_OF_NO_RINGING = 2.0


def best_outcome(network: Outcome, network_name: str, closed_forms: ClosedForms, *, may_average: bool) -> Outcome:
    """Compare the network with the best closed form, on the same samples."""
    context, rival = closed_forms.context, closed_forms.best
    assert rival is not None
    validation = context.validation_on(slice(0, network.folds))
    # On few samples a model can lead by chance, so it must lead by about a standard error.
    chance = len(validation.samples) ** -0.5
    # The errors of an average's members overstate its own, which is margin enough.
    margin = 1.0 if network.folds > 1 else 1 + chance
    network_error, rival_error = network.error, rival.error
    is_comparable = closed_forms.has_predictions(rival.name, network.folds)
    if not is_comparable:
        network_error = context.validation.error(network.held_out[1][: len(context.validation.samples)])
    elif network.folds > 1:
        rival_error = validation.error(closed_forms.held_out_predictions(rival.name, network.folds))
    lower, higher = sorted([network_error, rival_error])

    if context.refit_samples is not None and is_comparable and higher < CLOSE_FACTOR * lower:
        of_closed_form = closed_forms.held_out_predictions(rival.name, network.folds)
        overshoot = _overshoot(validation.samples, of_closed_form)
        if overshoot > max(RINGING, 2 * _overshoot(validation.samples, network.held_out[1])):
            if network_error * margin < rival_error:
                return network
            if network_error < WORTH_OF_NO_RINGING * rival_error:
                return replace(network, reason=f"{rival.name} overshoots the fields far more than it does")
        if may_average and len(validation.samples) >= FEWEST_SAMPLES_TO_WEIGH:
            error_to_beat = lower / max(LEAST_GAIN, 1 + chance / 2)
            if average := _average_with_closed_form(network, closed_forms, rival.name, error_to_beat):
                return average
    if network_error * margin < rival_error:
        return network
    errors = " against ".join(
        percent(error if math.isfinite(error) else None) for error in (network_error, rival_error)
    )
    return closed_forms.outcome(rival.name, f"the best network, {network_name}, did not clearly beat it ({errors})")


def _overshoot(samples: Samples, predictions: Outputs) -> float:
    """Return how far the predictions leave each sample's true range, as a share of it, in the worst tenth of them."""
    truth, known = samples.y.cpu(), samples.known().cpu()
    lowest, highest = truth.where(known, math.inf).amin(dim=1), truth.where(known, -math.inf).amax(dim=1)
    below = lowest - predictions.where(known, math.inf).amin(dim=1)
    above = predictions.where(known, -math.inf).amax(dim=1) - highest
    shares = (torch.maximum(below, above) / (highest - lowest))[highest > lowest]
    return float(shares.quantile(0.9)) if len(shares) else 0.0


def _average_with_closed_form(
    network: Outcome, closed_forms: ClosedForms, name: str, error_to_beat: float
) -> Outcome | None:
    context = closed_forms.context
    validation = context.validation_on(slice(0, network.folds))
    of_closed_form = closed_forms.held_out_predictions(name, network.folds)
    of_network = network.held_out[1].to(of_closed_form.dtype)
    errors = {weight: validation.error(of_network.lerp(of_closed_form, weight)) for weight in CLOSED_FORM_WEIGHTS}
    weight = min(errors, key=lambda weight: errors[weight])
    if errors[weight] >= error_to_beat:
        return None

    refitted = closed_forms.refitted(name, "")
    closed_form = refitted.model
    has_room = bytes_of_model(network.model) + bytes_of_model(closed_form) <= most_bytes(context)
    if not has_room or not Average.can_join(network.model, closed_form):
        return None
    networks = network.model.models if isinstance(network.model, Average) else [network.model]
    weights = [(1 - weight) / len(networks)] * len(networks)
    return replace(
        network,
        model=Average.of([*networks, closed_form], [*weights, weight]),
        error=errors[weight],
        reason=f"{network.reason}; giving {name} a weight of {weight:g} lowered the error further",
        held_out=(validation.samples, of_network.lerp(of_closed_form, weight)),
        refitted=network.refitted or refitted.refitted,
        refit_did_harm=network.refit_did_harm or refitted.refit_did_harm,
    )
