"""Each published architecture against its formula, written as loops."""

import itertools

import numpy as np
import problems
import pytest
import torch
from torch.overrides import TorchFunctionMode

import multiop
from multiop.models import (
    MLP,
    MNO,
    MODELS,
    AlternativeMNO,
    DeepONet,
    DeepONetC,
    ExactMNO,
    MIONet,
    MONet,
    MultiDeepONet,
    Net,
)
from multiop.models.base import TrainConfig
from multiop.models.published.modules.subnetworks import SummedLinear
from multiop.surrogate.surrogate import fitted_model

SENSORS, PARAMETERS, COORDINATES = 5, 3, 2
P, M, N = 2, 3, 4


def mlp(inputs, outputs):
    return MLP(inputs, outputs, width=7, depth=2, activation="tanh")


def deep(heads, branch, trunk):
    return {
        "parameter_network": mlp(PARAMETERS, heads),
        "branch": mlp(SENSORS, branch),
        "trunk": mlp(COORDINATES, trunk),
    }


def over(*counts):
    return itertools.product(*map(range, counts))


def neuron(network, index, z):
    return torch.tanh(network[0].weight[index] @ z + network[0].bias[index])


def net(model, u, alpha, x):
    c = model.branch[2].weight
    return sum(neuron(model.trunk, k, x) * c[k, i] * neuron(model.branch, k * M + i, u) for k, i in over(N, M))


def shallow_monet(model, u, alpha, x):
    c, total = model.parameter_network[2].weight, 0
    for k, i, j in over(N, M, P):
        pair = i * N + k
        of_alpha = c[pair, j] * neuron(model.parameter_network, pair * P + j, alpha)
        total += neuron(model.trunk, k, x) * neuron(model.branch, pair, u) * of_alpha
    return total


def mionet(model, u, alpha, x):
    first, second, third = model.branches
    return sum(first(alpha)[k] * second(u[:2])[k] * third(u[2:])[k] * model.trunk(x)[k] for k in range(N))


def of_factors(term, *counts):
    def formula(model, u, alpha, x):
        factors = model.parameter_network(alpha), model.branch(u), model.trunk(x)
        return sum(term(model, *factors, *indices) for indices in over(*counts))

    return formula


EXACT = of_factors(lambda m, a, b, t, p, k, n: m.tensor[p, k, n] * a[p] * b[k] * t[n], P, M, N)
FORMS = {
    "net": (lambda: Net(SENSORS, COORDINATES, branch_terms=M, terms=N, activation="tanh"), net),
    "deeponet": (
        lambda: DeepONet(branch=mlp(SENSORS, N), trunk=mlp(COORDINATES, N)),
        lambda m, u, alpha, x: sum(m.branch(u)[k] * m.trunk(x)[k] for k in range(N)),
    ),
    "deeponet by pairs": (
        lambda: DeepONet(branch=mlp(SENSORS, M * N), trunk=mlp(COORDINATES, N)),
        lambda m, u, alpha, x: sum(m.branch(u)[i * N + k] * m.trunk(x)[k] for i, k in over(M, N)),
    ),
    "deeponet-c": (
        lambda: DeepONetC(branch=mlp(PARAMETERS + SENSORS, N), trunk=mlp(COORDINATES, N)),
        lambda m, u, alpha, x: sum(m.branch(torch.cat([alpha, u]))[k] * m.trunk(x)[k] for k in range(N)),
    ),
    "mionet": (
        lambda: MIONet(branches=[mlp(3, N), mlp(2, N), mlp(3, N)], sizes=[3, 2, 3], trunk=mlp(COORDINATES, N)),
        mionet,
    ),
    "shallow monet": (
        lambda: MONet.shallow(SENSORS, PARAMETERS, COORDINATES, heads=P, branch_terms=M, terms=N, activation="tanh"),
        shallow_monet,
    ),
    "monet": (
        lambda: MONet(**deep(M * N, M * N, N)),
        of_factors(lambda m, a, b, t, i, k: t[k] * b[i * N + k] * a[i * N + k], M, N),
    ),
    "mno": (
        lambda: MNO(**deep(P, P * N, P * N)),
        of_factors(lambda m, a, b, t, p, k: a[p] * b[p * N + k] * t[p * N + k], P, N),
    ),
    "mno with one branch": (
        lambda: MNO(**deep(P, N, P * N), shared_branch=True),
        of_factors(lambda m, a, b, t, p, k: a[p] * b[k] * t[p * N + k], P, N),
    ),
    "mno with one trunk": (
        lambda: MNO(**deep(P, P * M * N, N)),
        of_factors(lambda m, a, b, t, p, i, k: a[p] * b[(p * M + i) * N + k] * t[k], P, M, N),
    ),
    "exact": (lambda: ExactMNO(**deep(P, M, N), shape=(P, M, N)), EXACT),
    "alternative": (lambda: AlternativeMNO(**deep(P, M, N), shape=(P, M, N)), EXACT),
}


def check(model, formula, alpha, has_own_points):
    u = torch.randn(len(alpha), SENSORS, dtype=torch.float64)
    x = torch.randn(*[len(u)] * has_own_points, 3, COORDINATES, dtype=torch.float64)
    values = model.double()(u, alpha, x)
    for n, point in over(*values.shape):
        expected = formula(model, u[n], alpha[n], x[n, point] if has_own_points else x[point])
        assert values[n, point].item() == pytest.approx(expected.item(), abs=1e-13)
    values.square().sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.all()] == []


@pytest.mark.parametrize("has_own_points", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_it_is_its_formula_and_every_parameter_gets_a_gradient(name, has_own_points):
    torch.manual_seed(0)
    construct, formula = FORMS[name]
    check(construct(), formula, torch.randn(2, PARAMETERS, dtype=torch.float64), has_own_points)


@pytest.mark.parametrize("has_own_points", [False, True])
@pytest.mark.parametrize(("branches", "trunks"), [(3, 3), (1, 3), (3, 1), (1, 1)])
def test_the_four_sharing_cases(branches, trunks, has_own_points):
    def formula(model, u, alpha, x):
        j = int(alpha.argmax())
        b, t = model.branches[j % branches](u), model.trunks[j % trunks](x)
        return sum(model.tensor[j, k, n] * b[k] * t[n] for k, n in over(M, N))

    torch.manual_seed(0)
    model = MultiDeepONet(
        branches=[mlp(SENSORS, M) for _ in range(branches)],
        trunks=[mlp(COORDINATES, N) for _ in range(trunks)],
        shape=(3, M, N),
    )
    check(model, formula, torch.eye(3, dtype=torch.float64)[[2, 0, 1, 2]], has_own_points)


def test_summing_weights_gives_the_values_and_gradients_of_summing_outputs():
    layer, z = SummedLinear(5, N, M, gain=1.0).double(), torch.randn(6, 5, dtype=torch.float64)
    fast, plain = layer(z), layer.stacked(z).unflatten(1, (M, N)).sum(dim=1)
    gradients = [torch.autograd.grad(values.square().sum(), layer.stacked.weight)[0] for values in (fast, plain)]
    assert torch.allclose(fast, plain) and torch.allclose(*gradients)


class LargestTensor(TorchFunctionMode):
    size = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("name", FORMS)
def test_no_tensor_has_samples_by_points_by_terms(name):
    model, given = FORMS[name][0](), (torch.ones(50, SENSORS), torch.ones(50, PARAMETERS), torch.ones(60, COORDINATES))
    with LargestTensor() as largest:
        model(*given)
    assert largest.size == 50 * 60


def test_a_drawn_batch_of_points_estimates_the_whole_squared_error():
    model, samples = problems.built(MODELS["mno"], problems.advection(8), width=8)
    estimator = model.error_estimator(samples, TrainConfig(1, 8, points_per_batch=16))
    random = torch.Generator().manual_seed(0)

    def draw(below, count):
        return torch.arange(8) if below == 8 else torch.randint(below, (count,), generator=random)

    with torch.no_grad():
        estimate = torch.stack([estimator.errors(estimator.draw(draw)).square() for _ in range(300)]).mean(dim=0)
        assert torch.allclose(estimate, samples.errors(model(samples.u.float(), samples.alpha.float())) ** 2, rtol=0.06)


def test_the_default_net_is_plain_and_sixteen_by_sixteen():
    model, _ = problems.built(MODELS["net"], problems.advection(8))
    (module,) = model.operators
    assert type(module) is Net and isinstance(module.trunk[1], torch.nn.ReLU)
    assert model.parameter_count() == 16 * 16 * (16 + 2) + 16 * (2 + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ("deeponet-c", "mionet", "monet", "mno-exact", "mno-alternative")]
    + [("mno", {"share": share}) for share in ("none", "branch", "trunk", "both")],
)
def test_it_learns(name, options):
    surrogate = problems.fit(problems.advection(), name, 150, options={"width": 32, "depth": 1, "terms": 12} | options)
    assert surrogate.evaluate(problems.advection(20, seed=1))["relative_l2"] < 0.3


@pytest.mark.slow
def test_mionet_has_a_branch_for_each_input_and_learns_their_product():
    random = np.random.default_rng(0)
    f, g, x = random.uniform(1, 2, (300, 2)), random.uniform(1, 2, (300, 3)), np.linspace(0, 1, 8)
    arrays = {"f": f, "g": g, "y": (f.sum(1) * g.sum(1))[:, None] * np.cos(x)}
    data = multiop.OperatorData(arrays, inputs=["f", "g"], outputs="y")
    surrogate = problems.fit(data, "mionet", 200, options={"width": 16, "depth": 1, "terms": 4})
    assert fitted_model(surrogate).model.operators[0].sizes == [2, 3]
    assert surrogate.describe()["training"]["validation_error"] < 0.01


@pytest.mark.parametrize(("name", "cause"), [("monet", "needs a parameter"), ("multi-deeponet", "must be a label")])
def test_a_model_that_does_not_fit_names_those_that_do(name, cause):
    data = multiop.OperatorData(problems.linear_arrays(), inputs="u", outputs="y")
    with pytest.raises(multiop.MultiopError, match=f"{cause}.*These models do: .*'deeponet'"):
        problems.fit(data, name)
