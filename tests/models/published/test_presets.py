from dataclasses import replace

import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.models import MODELS
from multiop.models.draws import row_draw
from multiop.models.published.presets import PAPER_RECIPE, PRESETS
from multiop.training.loop import Run
from multiop.training.optim.schedules import rate_factor

PAPER_PARAMETERS = dict(zip(PRESETS, (1.47e6, 1.47e6, 1.50e6, 1.15e6, 1.19e6, 16.7e6), strict=True))
TINY = {"width": 8, "trunk_width": 8, "parameter_width": 8}


@pytest.mark.parametrize("family", ["klein-gordon", "diffusion-reaction"])
def test_presets_have_the_papers_parameter_counts(family):
    layout, samples = problems.tensors(multiop.generate(family, samples=4, progress=False))
    for name, preset in PRESETS.items():
        model = MODELS[preset.model].build(layout, samples, **preset.options)
        assert model.parameter_count() == pytest.approx(PAPER_PARAMETERS[name], rel=0.1)


@pytest.mark.slow
def test_a_preset_brings_the_papers_recipe_unless_overridden():
    def settings(**overrides):
        surrogate = problems.fit(problems.advection(20), steps=2, preset="mno-s", options=TINY, **overrides)
        return surrogate.describe()["training"]["settings"]

    paper = {"learning_rate": 1e-4, "batch_size": 150, "loss": "mse", "optimizer": "adamw", "weight_decay": 1e-4}
    assert paper.items() <= settings().items()
    overrides = {"learning_rate": 1e-3, "batch_size": 7, "loss": "relative-l2", "optimizer": "soap"}
    assert (overrides | {"clip": 1.0, "preset": "mno-s"}).items() <= settings(**overrides).items()


def test_a_preset_with_heads_needs_a_parameter():
    with pytest.raises(multiop.MultiopError, match=r"'mno-s' does not fit.*'deeponet'"):
        problems.fit(multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y"), preset="mno-s")


def test_the_cosine_schedule_warms_up_for_a_tenth():
    factors = [rate_factor(PAPER_RECIPE, 1000, progress) for progress in (0, 0.05, 0.1, 0.55, 1)]
    assert factors == pytest.approx([0, 0.5, 1, 0.5, 0])


def test_a_batch_has_thirty_samples_from_each_of_five_operators():
    _, samples = problems.tensors(problems.advection(3))
    operators = torch.randperm(1000 * 50, generator=torch.Generator().manual_seed(0)) % 1000
    samples = replace(samples[operators % 3], alpha=operators[:, None].float())
    random = torch.Generator().manual_seed(1)
    rows = row_draw(samples, PAPER_RECIPE)(lambda below, count: torch.randint(below, (count,), generator=random))
    assert len(rows.unique()) == 150 and operators[rows].unique(return_counts=True)[1].tolist() == [30] * 5


def test_the_papers_step_is_clipped_adamw_on_the_mean_squared_error():
    model, samples = problems.built(MODELS["mno"], problems.advection(10), **PRESETS["mno-s"].options | TINY)
    run = Run(model, replace(PAPER_RECIPE, clip=0.01, learning_rate=1e-2), lambda _: 1.0, seed=0)
    run.use(samples)
    plain, random = run.best.train(), torch.Generator().manual_seed(0)
    adamw = torch.optim.AdamW(plain.parameters(), lr=1e-2, weight_decay=1e-4)
    for _ in range(3):
        run._step(0.1)
        batch = samples[torch.randint(10, (150,), generator=random)]
        adamw.zero_grad()
        torch.nn.functional.mse_loss(plain(batch.u.float(), batch.alpha.float()), batch.y.float()).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.01)
        adamw.step()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        np.testing.assert_allclose(ours.detach(), theirs.detach(), atol=1e-4)


def test_any_network_takes_the_other_loss_and_optimizer():
    surrogate = problems.fit(problems.advection(), "pod-mno", 150, loss="mse", optimizer="adamw")
    assert surrogate.describe()["training"]["validation_error"] < 0.15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "mno-m"}, "no preset 'mno-m'"),
        ({"preset": "mno-s", "model": "kernel"}, "Leave out model="),
        ({"model": "mno-s"}, "preset='mno-s'"),
        ({"model": "mno-exact", "options": dict.fromkeys(["heads", "terms", "branch_terms"], 4096)}, "smaller options"),
        ({"batch_size": 10**11}, "the limit is"),
        ({"loss": "l1"}, "no loss 'l1'"),
        ({"optimizer": "sgd"}, "no optimizer 'sgd'"),
        ({"model": "net", "options": {"activation": "swish"}}, "'activation' is 'swish'"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(multiop.MultiopError, match=message):
        problems.fit(problems.advection(10), **arguments)
