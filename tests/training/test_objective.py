import problems
import pytest
import torch

from multiop.models import MODELS
from multiop.models.base import Draw, Network, TrainConfig, uniform_rows
from multiop.training import objective
from multiop.training.objective import DataTerm, Objective

NETWORKS = [name for name, kind in MODELS.items() if issubclass(kind, Network)]
PROBLEMS = {"point-mno": problems.ragged, "multi-deeponet": problems.labelled}


def draw_from(seed):
    return Draw(torch.Generator().manual_seed(seed), torch.device("cpu"))


class PullToZero:
    """A toy term that wants every scaled prediction to be zero, more strongly than the data wants otherwise."""

    def __init__(self, model, recipe, samples):
        self.model, self.samples = model, samples
        self.draw = uniform_rows(samples, recipe)

    def loss(self, rows):
        return 10 * self.model.predict(self.samples[rows]).square().mean()


@pytest.mark.parametrize("name", NETWORKS)
def test_the_loss_depends_on_the_drawn_minibatch_alone(name):
    model, samples = problems.built(MODELS[name], PROBLEMS.get(name, problems.advection)(12))
    whole = Objective(model, TrainConfig(1, 4, points_per_batch=8), samples)
    draw = draw_from(0)
    first, second = whole.draw(draw), whole.draw(draw)
    states = draw.random.get_state(), torch.get_rng_state()
    assert whole.loss(first) == whole.loss(first) != whole.loss(second)
    assert torch.equal(draw.random.get_state(), states[0]) and torch.equal(torch.get_rng_state(), states[1])


def test_the_objective_is_the_sum_of_the_terms_that_apply(monkeypatch):
    model, samples = problems.built(MODELS["pod-mno"], problems.advection(12))
    recipe = TrainConfig(1, 4)
    monkeypatch.setattr(objective, "TERMS", [DataTerm, lambda *_: None, PullToZero])
    whole, draw = Objective(model, recipe, samples), draw_from(0)
    expected = sum(term.loss(term.draw(draw)) for term in whole.terms)
    assert [type(term) for term in whole.terms] == [DataTerm, PullToZero]
    assert whole.backward(draw_from(0)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pod-mno", "spectral-mno"])
def test_a_further_term_steers_a_fit_with_no_change_to_the_model(monkeypatch, name):
    def last_error():
        return problems.fit(problems.advection(60), name, 40).describe()["training"]["validation_error"]

    plain = last_error()
    monkeypatch.setattr(objective, "TERMS", [DataTerm, PullToZero])
    assert last_error() > 1.5 * plain
