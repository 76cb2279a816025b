import numpy as np
import pytest
import sources
import torch

from multiop import MultiopError
from multiop.models import MLP, MNO, MONet, MultiDeepONet
from multiop.theory import clip, clipping_network, compile_register, fnn_report, orthonormalise, prune, quantise, to_mno

SEPARABLE = [name for name in sources.SMALL if name not in ("mlp", "deeponet-c")]
U, ALPHA, X = (torch.from_numpy(sources.rows(*shape, seed)) for seed, shape in enumerate([(60, 3), (60, 2), (40, 1)]))


def model_of(name):
    return sources.uniform(sources.SMALL[name][0](), seed=3)


def shallow_monet():
    return sources.uniform(MONet.shallow(3, 2, 1, heads=3, branch_terms=3, terms=4, activation="tanh"))


@pytest.mark.parametrize("fold", ["trunk", "branch"])
@pytest.mark.parametrize("name", SEPARABLE)
def test_each_architecture_is_an_mno(name, fold):
    model = model_of(name)
    converted = to_mno(model, fold=fold)
    assert type(converted) is MNO and (converted(U, ALPHA, X) - model(U, ALPHA, X)).abs().max() < 1e-12


@pytest.mark.parametrize("fold", ["trunk", "branch"])
@pytest.mark.parametrize(("branches", "trunks"), [(3, 3), (1, 3), (3, 1), (1, 1)])
def test_each_sharing_case_folds(branches, trunks, fold):
    networks = {
        "branches": [sources.mlp(3, 4) for _ in range(branches)],
        "trunks": [sources.mlp(1, 5) for _ in range(trunks)],
    }
    model, labels = sources.uniform(MultiDeepONet(**networks, shape=(3, 4, 5))), torch.eye(3).double().repeat(20, 1)
    assert (to_mno(model, fold=fold)(U, labels, X) - model(U, labels, X)).abs().max() < 1e-12


@pytest.mark.parametrize("construct", [shallow_monet, *(lambda name=name: model_of(name) for name in SEPARABLE)])
def test_the_orthonormal_form(construct):
    model, weights = construct(), torch.linspace(0.5, 1.5, len(X)).double() / len(X)
    form = orthonormalise(model, U, ALPHA, X, weights=weights)
    assert (form(U, ALPHA, X) - model(U, ALPHA, X)).abs().max() < 1e-12
    branch, trunk = form.branch(U)[:, :: form.shape[1]], form.trunk(X)
    for gram in (branch.T @ branch / len(U), trunk.T @ (weights[:, None] * trunk)):
        assert (gram - torch.eye(len(gram))).abs().max() < 1e-9
    norm = (model(U, ALPHA[:1].expand(len(U), -1), X).square() @ weights).mean().sqrt()
    assert form.parameter_network(ALPHA[:1]).norm().item() == pytest.approx(norm.item(), rel=1e-9)


@pytest.mark.parametrize("dimension", [1, 2, 30, 2000])
def test_the_clipping_network(dimension):
    network, random = clipping_network(dimension, 3.0), torch.Generator().manual_seed(0)
    directions = torch.randn(12, dimension, dtype=torch.float64, generator=random)
    directions[0], directions[1, 1:] = 1, 0
    directions /= directions.norm(dim=1, keepdim=True)
    for size in (0, 0.3, 1):
        assert (network(3 * size * directions) - 3 * size * directions).abs().max() < 1e-12
    for size in (1.1, 1.3, 1.45, 1.5, 1.6, 1.8, 1.95, 2.1, 10, 1e6):
        assert network(3 * size * directions).norm(dim=1).max() <= 6
    assert {type(layer).__name__ for layer in network} == {"SparseLinear", "ReLU"}


def test_a_clipped_model_is_unchanged_in_range_and_bounded_beyond():
    form = orthonormalise(model_of("monet"), U, ALPHA, X)
    radius = form.parameter_network(ALPHA).norm(dim=1).max().item()
    clipped, far = clip(form, radius), 1e4 * ALPHA[:1].expand(len(U), -1)
    assert (clipped(U, ALPHA, X) - form(U, ALPHA, X)).abs().max() < 1e-12
    assert clipped(U, far, X).square().mean().sqrt() <= 2 * radius < form(U, far, X).square().mean().sqrt()


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("name", [*SEPARABLE, "deeponet-c"])
def test_pruning_changes_a_model_by_its_dropped_singular_values(name, rank):
    model = model_of(name)
    smaller, error = prune(model, U, ALPHA, X, rank=rank)
    values = model(U, ALPHA, X).detach()
    assert smaller.trunk(X).shape[1] == rank
    assert (smaller(U, ALPHA, X) - values).square().mean().sqrt().item() == pytest.approx(error, abs=1e-10)
    assert error == pytest.approx(torch.linalg.svdvals(values / values.numel() ** 0.5)[rank:].norm().item(), abs=1e-10)
    assert quantise(smaller, tol=1e-3).certificate <= 1e-3
    assert name == "deeponet-c" or torch.allclose(to_mno(smaller)(U, ALPHA, X), smaller(U, ALPHA, X))


def test_the_results_are_sources_too():
    net, inputs = model_of("net"), sources.rows(5, 4)
    np.testing.assert_allclose(quantise(to_mno(net), tol=1e-8)(inputs), sources.values(net, inputs), atol=1e-8)
    assert fnn_report(compile_register(net, folds=3))["width"] == 4 + 5
    assert prune(net, U, None, X, rank=1)[1] == prune(net, U, ALPHA, X, rank=1)[1]
    labelled = MultiDeepONet(branches=[sources.mlp(3, 4)] * 2, trunks=[sources.mlp(1, 4)], shape=(2, 4, 4))
    assert [of["inputs"] for of in fnn_report(labelled).values()] == [3, 3, 1]


def test_pruning_all_pairs_is_the_svd_of_the_stacked_orthonormal_coefficients():
    model, alphas = shallow_monet(), ALPHA[:7]
    form = orthonormalise(model, U, alphas, X)
    stacked = form.parameter_network(alphas).detach().reshape(-1, form.shape[1]) / len(alphas) ** 0.5
    _, error = prune(model, U.repeat(7, 1), alphas.repeat_interleave(len(U), dim=0), X, rank=2)
    assert error == pytest.approx(torch.linalg.svdvals(stacked)[2:].norm().item(), abs=1e-10)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "tanh", "sigmoid", "cos"])
def test_the_report_counts_a_plain_network_and_brackets_its_bound(activation):
    network = sources.uniform(MLP(3, 2, width=5, depth=2, activation=activation))
    network[0].weight.data[0] = torch.tensor([0, 0, -7])
    report = fnn_report(network, (-2, 3))
    counts = [report[key] for key in ("inputs", "outputs", "depth", "width", "nonzeros", "largest_parameter")]
    assert counts == [3, 2, 3, 5, 20 + 30 + 12 - 2, 7]
    largest = network(torch.from_numpy(0.5 + 2.5 * sources.rows(5000, 3, seed=9))).abs().max().item()
    assert (
        0.9 * largest < report["sampled_bound"] and max(largest, report["sampled_bound"]) <= report["certified_bound"]
    )


def test_an_operator_gets_a_report_for_each_subnetwork():
    assert {name: of["inputs"] for name, of in fnn_report(model_of("mno")).items()} == {
        "parameter_network": 2,
        "branch": 3,
        "trunk": 1,
    }
    assert [of["inputs"] for of in fnn_report(model_of("mionet")).values()] == [2, 2, 1, 1]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: to_mno(model_of("deeponet-c")), "no sum of products"),
        (lambda: prune(model_of("mno"), U, None, X), "3, 0 and 1 columns"),
        (lambda: clipping_network(2**14 + 1, 1), "16,384"),
        (lambda: clip(model_of("monet"), 1), "orthonormalise"),
        (lambda: prune(model_of("mno"), U, ALPHA[:3], X), "Each sample needs both"),
        (lambda: orthonormalise(model_of("mno"), U, ALPHA, np.zeros(3)), "rows of finite"),
        (lambda: quantise(sources.net(3, 1, 2, 2, "tanh")), "needs a ReLU source"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(MultiopError, match=message):
        attempt()
