import numpy as np
import problems
import pytest
import torch

import multiop
from multiop.equations import FAMILY_NAMES, OwnEquation
from multiop.models import MODELS
from multiop.training.loop import Run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
OWN = OwnEquation("u_t = -u*u_x + (k*u_x)_x", parameters={"k": {"field": "gaussian", "range": [0.02, 0.04]}}, time=0.2)
PUBLISHED = [
    (
        name,
        *(
            (problems.labelled_arrays, problems.LABELLED)
            if "multi" in name
            else (problems.advection_arrays, problems.ADVECTION)
        ),
    )
    for name in MODELS
    if name not in (shape[0] for shape in problems.shapes())
]


@pytest.mark.parametrize("family", [*FAMILY_NAMES, OWN])
def test_generating_gives_the_samples_of_the_cpu(family):
    cpu, gpu = (multiop.generate(family, samples=4, device=d, progress=False).dataset for d in ("cpu", "cuda"))
    for name in cpu:
        np.testing.assert_allclose(gpu[name], cpu[name], atol=3e-4)


@pytest.mark.parametrize(("model", "make", "roles"), problems.shapes() + PUBLISHED)
def test_every_model_trains_there_and_predicts_as_on_the_cpu(model, make, roles, tmp_path):
    data, test, name = multiop.OperatorData(make(80), **roles), make(9, seed=1), roles["outputs"][0]
    problems.fit(data, model, 40, device="cuda").save(tmp_path / "model.safetensors")
    surrogate = multiop.load(tmp_path / "model.safetensors")
    cpu, gpu = (surrogate.predict(test, interval=0.5, device=device) for device in ("cpu", "cuda"))
    for key in cpu:
        np.testing.assert_allclose(gpu[key], cpu[key], atol=1e-4)
    np.testing.assert_allclose(surrogate.to_torch().cuda()(test)[name].cpu(), cpu[name], atol=1e-4)
    error = surrogate.evaluate(test, device="cuda")["relative_l2"]
    assert error < 2 * problems.fit(data, model, 40).evaluate(test)["relative_l2"] + 1e-4


@pytest.mark.parametrize("count", [200, 5000])
def test_auto_with_gaps_resumes_to_the_same_weights(count, tmp_path, monkeypatch):
    """No closed form learns a kink at every point, so the result is a network that the checkpoint holds."""
    random = np.random.default_rng(0)
    u = random.normal(size=(count, 24))
    y = np.where(random.random(u.shape) < 0.05, np.nan, np.abs(u) + np.roll(u, 1, axis=1) / 2)
    data = multiop.OperatorData({"u": u, "y": y}, inputs="u:sample,x", outputs="y:sample,x", periodic="x")
    arguments = {"steps": 200, "device": "cuda", "checkpoint": tmp_path / "state"}
    first = problems.fit(data, checkpoint_every=130, **arguments)
    assert first.describe()["training"]["steps"] > 0

    steps_taken, step = [], Run._step

    def counted_step(run, progress):
        steps_taken.append(progress)
        step(run, progress)

    monkeypatch.setattr(Run, "_step", counted_step)
    resumed = problems.fit(data, resume=True, **arguments)
    assert len(steps_taken) == 200 - 130
    np.testing.assert_array_equal(resumed.predict({"u": u[:4]}).y, first.predict({"u": u[:4]}).y)


def test_calibration_and_gradients_at_other_points():
    surrogate, true = problems.fit(problems.heat(300), "kernel", device="cuda"), problems.heat_arrays(3, seed=1)
    np.testing.assert_allclose(
        multiop.calibrate(surrogate, true, recover="nu", device="cuda").nu, true["nu"], rtol=0.01
    )
    gradients = []
    for device in ("cpu", "cuda"):
        at = torch.tensor([[0.15, 0.3], [0.3, 0.99]], device=device, requires_grad=True)
        gradients += torch.autograd.grad(surrogate.to_torch().to(device)(true, at=at)["y"].sum(), at)
    np.testing.assert_allclose(gradients[1].cpu(), gradients[0], rtol=1e-4)
