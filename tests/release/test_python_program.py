"""A user's program, which spells out every keyword of the release."""

from fractions import Fraction

import numpy as np
import pytest
import torch
import xarray as xr
from release import cases, interface

import multiop
from multiop import models, theory
from multiop.equations import FAMILY_NAMES, OwnEquation
from multiop.models import MLP

pytestmark = pytest.mark.usefixtures("in_files")
UNUSED_ROLES = {"coords": (), "along": None, "group": None, "log": (), "labels": (), "sample_id": None}


def test_every_signature_takes_what_it_took(released):
    today = interface.signatures()
    for name, before in released["signatures"].items():
        now = today[name]
        assert {p["name"] for p in before} <= {p["name"] for p in now}, name
        assert {p["name"] for p in now if p["required"]} <= {p["name"] for p in before if p["required"]}, name
        positional = [p["name"] for p in before if p["positional"]]
        assert [p["name"] for p in now if p["positional"]][: len(positional)] == positional, name


def test_every_name_remains(released):
    today = {"models": models.MODEL_NAMES, "presets": models.PRESET_NAMES, "families": FAMILY_NAMES}
    for kind, names in released["names"].items():
        assert set(names) <= set(today[kind])
    assert issubclass(multiop.MultiopError, ValueError) and issubclass(multiop.MultiopWarning, Warning)


def test_from_data_to_a_saved_surrogate(tmp_path):
    data = multiop.OperatorData(source=dict(np.load("flow.npz")), **cases.FLOW, **UNUSED_ROLES)
    data.save(path=tmp_path / "data.nc")
    read = multiop.read(paths=["flow.npz"], **cases.FLOW, **UNUSED_ROLES, split="train", stream=False)
    assert len(read) == len(multiop.read(tmp_path / "data.nc", stream=True)) == 30 and len(data[:4]) == 4
    surrogate = multiop.fit(
        data=data,
        model="pod-mno",
        prefer="accuracy",
        preset=None,
        init=None,
        time=None,
        steps=30,
        seed=1,
        holdout=0.2,
        options={"width": 8},
        learning_rate=0.01,
        batch_size=16,
        loss="relative-l2",
        optimizer="soap",
        threads=1,
        device="cpu",
        memory=1.0,
        checkpoint=tmp_path / "state",
        checkpoint_every=20,
        resume=False,
        progress=False,
    )
    surrogate.save(path=tmp_path / "model.safetensors")
    loaded = multiop.load(path=tmp_path / "model.safetensors", model=None)
    result = loaded.evaluate(data=data, equation=None, device="cpu", progress=False)
    assert result["samples"] == 6 and result["relative_l2"] < 1


def test_using_a_surrogate(tmp_path):
    surrogate, test = multiop.load("flow-kernel.safetensors"), dict(np.load("flow_test.npz"))
    query = {"at": cases.ON_A_LINE, "interval": 0.5, "until": None, "device": "cpu", "progress": False}
    predicted = surrogate.predict(data=test, **query)
    surrogate.predict_to(path=tmp_path / "p.nc", data=test, **query)
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "p.nc").speed_upper, predicted.speed_upper)
    nu = torch.tensor(test["nu"], requires_grad=True)
    surrogate.to_torch()({"u0": test["u0"], "nu": nu}, at=torch.tensor([[0.3]]))["speed"].sum().backward()
    assert nu.grad.abs().min() > 0
    observations = test | {name: array.values for name, array in surrogate.predict(test).items()}
    found = multiop.calibrate(
        surrogate=surrogate, observations=observations, recover=["nu"], noise=0.01, device="cpu", progress=False
    )
    np.testing.assert_allclose(found.nu, test["nu"], rtol=0.1)
    assert multiop.plot(surrogates=surrogate, data=test, path=tmp_path / "p.png", sample=0).axes
    multiop.report(surrogate=surrogate, data=test, path=tmp_path / "r.html", progress=False)
    assert all((tmp_path / name).stat().st_size for name in ("p.png", "r.html"))


def test_generating(tmp_path):
    equation = OwnEquation(
        equation="u_t = nu*u_xx",
        parameters={"nu": [0.01, 0.02]},
        initial={"u": {"field": "sines", "modes": 2}},
        x=(0.0, 1.0),
        y=None,
        points=16,
        time=0.1,
        snapshots=4,
        tolerance=0.001,
    )
    settings = {"split": "test", "per_operator": 2, "unscaled": False, "seed": 1, "device": "cpu", "progress": False}
    assert len(multiop.generate(family=equation, samples=4, save=tmp_path / "g.nc", **settings)) == 4


def factors(parameter_terms, branch_terms, trunk_terms):
    return {"parameter_network": MLP(1, parameter_terms), "branch": MLP(3, branch_terms), "trunk": MLP(1, trunk_terms)}


def rows():
    torch.manual_seed(0)
    return {"u": torch.rand(5, 3), "alpha": torch.rand(5, 1), "x": torch.rand(7, 1)}


def test_the_architectures():
    given = rows()
    branch = MLP(inputs=3, outputs=2, width=4, depth=2, activation="tanh", residual=False)
    for model in (
        models.Net(sensors=3, coordinates=1, branch_terms=2, terms=2, activation="relu"),
        models.DeepNarrow(sensors=3, coordinates=1, depth=2),
        models.DeepONet(branch=branch, trunk=MLP(1, 2)),
        models.DeepONetC(branch=MLP(4, 2), trunk=MLP(1, 2)),
        models.MIONet(branches=[MLP(1, 2), branch], sizes=[1, 3], trunk=MLP(1, 2)),
        models.MONet(**factors(4, 4, 2)),
        models.MONet.shallow(
            sensors=3, parameters=1, coordinates=1, heads=2, branch_terms=2, terms=2, activation="relu"
        ),
        models.MNO(**factors(2, 2, 4), shared_branch=True),
        models.ExactMNO(**factors(2, 3, 4), shape=(2, 3, 4)),
        models.AlternativeMNO(**factors(2, 3, 4), shape=(2, 3, 4)),
        models.MultiDeepONet(branches=[branch], trunks=[MLP(1, 2)], shape=(1, 2, 2)),
    ):
        assert model(**given).shape == (5, 7)


def test_compiling(tmp_path):
    row = [*rows()["u"][0].tolist(), 0.5]
    net = models.Net(3, 1, branch_terms=2, terms=2)
    expected = net(torch.tensor([row[:3]]), None, torch.tensor([row[3:]])).item()
    common = {"box": (-1, 1), "tol": 1e-4, "output": None}
    register = theory.compile_register(source=net, folds=None, precision=None, **common)
    narrow = theory.compile_narrow(
        source=net, kappa=None, encoding="packed", base=2, activation=None, precision=None, **common
    )
    narrow.save(path=tmp_path / "narrow.safetensors")
    loaded = theory.load_network(path=tmp_path / "narrow.safetensors")
    assert isinstance(loaded, theory.CompiledNetwork) and loaded.describe()["width"] == 5
    assert float(loaded.exact(row=row)) == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(loaded.truncated(inputs=[row]), [row], atol=0.01)
    assert register.to_sequential()(torch.tensor([row]).double()).item() == pytest.approx(expected, abs=1e-3)
    assert theory.quantise(model=net, kappa=None, **common).certificate <= 1e-4
    assert "trunk" in theory.fnn_report(model=net, box=(-1, 1), output=None)
    deep = theory.to_deep_narrow(surrogate=multiop.load("net.safetensors"), folds=4)
    assert deep.describe()["model"] == "deep-narrow"
    assert theory.Polynomial(coefficients=[1, 0, 1])(values=torch.tensor(2.0)) == 5


def test_rewriting():
    given = rows()
    model = models.MONet(**factors(4, 4, 2))
    expected = model(**given)
    form = theory.orthonormalise(model=model, weights=None, **given)
    pruned, _ = theory.prune(model=model, rank=2, tol=None, weights=None, **given)
    for same in (theory.to_mno(model=model, fold="trunk"), form, theory.clip(model=form, radius=100.0), pruned):
        dtype = next(same.parameters()).dtype
        found = same(**{name: tensor.to(dtype) for name, tensor in given.items()})
        torch.testing.assert_close(found.float(), expected, atol=1e-3, rtol=0)
    assert isinstance(theory.clipping_network(dimension=2, radius=1.0), torch.nn.Sequential)


def test_the_theorems():
    assert theory.sawtooth(k=1)(Fraction(1, 3)) == Fraction(2, 3)
    assert theory.sawtooth_distance(k=3, rival=MLP(1, 1, width=2, depth=1)) >= Fraction(1, 64)
    space = theory.Space(dimension=1, radius=1.0, bound=1.0, lipschitz=1.0, sensitivity=1.0, basis=())
    function = theory.lipschitz_approximant(
        target=np.sin, parameter=None, input=None, output=space, eps=0.1, resolution=None
    )
    assert function.bound <= 0.1
    dimensions = {"output_dimension": 1, "input_dimension": 1, "parameter_dimension": 1}
    size = theory.network_size(
        theorem="3.13", eps=0.1, radius=1.0, grid_constant=1.0, sensor_constant=1.0, **dimensions
    )
    assert round(float(size["log10_parameters"])) == 43
