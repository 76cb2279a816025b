import itertools

import numpy as np
import pytest
import sources
from hypothesis import given
from hypothesis import strategies as st

from multiop import MultiopError
from multiop.theory import Polynomial, compile_narrow, compile_register, load_network, quantise
from multiop.theory.compilers.narrow import narrow_plan
from multiop.theory.ir.sources import source_of


@pytest.mark.slow
@pytest.mark.parametrize("name", sources.SMALL)
def test_packed_is_the_fixed_point_source_bit_for_bit(name):
    construct, size = sources.SMALL[name]
    source = sources.uniform(construct())
    network, fixed = compile_narrow(source, kappa=9), quantise(source, kappa=9)
    corners = np.array(list(itertools.product([-1, 1], repeat=size)))[:: 2 ** (size - 3) + 1]
    inputs = np.vstack([corners, np.ones(size), sources.rows(4, size)])
    assert network.width == 5 and network.certificate == fixed.certificate
    assert [network.exact(row) for row in inputs] == [fixed.exact(row) for row in inputs]
    assert np.abs(network(inputs) - sources.values(source, inputs)).max() < network.certificate


@st.composite
def cases(draw):
    construct, size = sources.SMALL[draw(st.sampled_from(sorted(sources.SMALL)))]
    seed = draw(st.integers(0, 10_000))
    source, random = sources.uniform(construct(), seed), np.random.default_rng(seed)
    for parameter in source.parameters():
        parameter.data *= 10 ** random.uniform(-1, 1.2)
    lower = random.normal(size=size) * 10 ** draw(st.floats(-2, 4))
    upper = lower + random.random(size) * 10 ** draw(st.floats(-3, 2)) * (random.random(size) > 0.1)
    shares = np.vstack([random.random((10, size)), random.integers(0, 2, (10, size))])
    return source, (lower, upper), np.clip(lower + shares * (upper - lower), lower, upper)


@given(cases(), st.integers(1, 80))
def test_the_certificate_is_never_exceeded(case, kappa):
    source, box, inputs = case
    fixed = quantise(source, box, kappa=kappa)
    assert np.abs(fixed(inputs) - sources.values(source, inputs)).max() <= fixed.certificate


@pytest.mark.slow
@given(cases(), st.integers(1, 12))
def test_no_field_overflows_into_another(case, kappa):
    source, box, inputs = case
    network, fixed = compile_narrow(source, box, kappa=kappa), quantise(source, box, kappa=kappa)
    assert network.error <= network.certificate
    assert all(network.exact(row) == fixed.exact(row) for row in inputs[8:12])


def test_tol_chooses_the_fewest_digits():
    source = sources.net(16, 1, 8, 8)
    fixed = quantise(source, tol=1e-4)
    assert fixed.certificate <= 1e-4 < quantise(source, kappa=fixed.kappa - 1).certificate


@pytest.mark.slow
def test_a_deeponet_is_certified_to_a_millionth_within_sixty_thousand_layers():
    network = compile_narrow(sources.large_deeponet(), tol=1e-6)
    assert network.width == 5 and network.depth < 60_000 and network.error < network.certificate <= 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(("base", "kappa"), [(2, 13), (10, 3)])
def test_the_rotating_register_needs_only_float64(base, kappa):
    source, inputs = sources.net(3, 1, 4, 4), np.vstack([np.ones(4), -np.ones(4), sources.rows(4, 4)])
    network = compile_narrow(source, kappa=kappa, encoding="rotating", base=base, precision=53)
    truncated = network.truncated(inputs)
    assert network.width == 5 and np.abs(truncated - inputs).max() <= 2.000001 * base**-kappa
    assert np.abs(network(inputs) - sources.values(source, truncated)).max() < 1e-9
    digits = np.round((truncated + 1) / 2 * base**kappa)
    assert np.abs(network._network.dense()(digits) - sources.values(source, truncated)).max() < 1e-9


def test_a_longer_register_raises_the_precision_or_is_refused():
    source, inputs = sources.net(3, 1, 2, 2), sources.rows(3, 4)
    network = compile_narrow(source, kappa=20, encoding="rotating")
    assert network.precision > 80
    assert np.abs(network(inputs) - sources.values(source, network.truncated(inputs))).max() < 1e-9
    with pytest.raises(MultiopError, match="With 53 bits its values would be wrong"):
        compile_narrow(source, kappa=14, encoding="rotating", precision=53)


@pytest.mark.slow
def test_tanh():
    source, inputs = sources.net(16, 1, 8, 8, "tanh"), np.vstack([np.ones(17), sources.rows(1, 17)])
    network = compile_narrow(source, kappa=24)
    assert network.width == 5 and network.depth == network.precision - 256 + 8 * (8 + 2) + 1
    assert max(network.error, np.abs(network(inputs) - sources.values(source, inputs)).max()) < 2e-6


POLYNOMIALS = [[0, 0, 1], [0, 0, 1, 1], [0, -3, 0, 1], [0, 0, 0, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("coefficients", POLYNOMIALS)
@pytest.mark.parametrize("has_cosine_source", [True, False])
def test_any_polynomial_needs_only_width_five(coefficients, has_cosine_source):
    activation = Polynomial(coefficients)
    source, inputs = sources.net(16, 1, 3, 3, "cos" if has_cosine_source else activation), sources.rows(1, 17, seed=5)
    network = compile_narrow(source, kappa=28, activation=activation)
    assert network.width == 5 and network.describe()["activation"] == "polynomial"
    assert max(network.error, np.abs(network(inputs) - sources.values(source, inputs)).max()) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "depth"), [("cos", 6061), (Polynomial([0, 0, 1, 1]), 7638)])
def test_the_polynomial_decoder_on_a_larger_net(activation, depth):
    network = compile_narrow(sources.net(16, 1, 8, 8, activation), kappa=28)
    assert (network.width, network.depth) == (5, depth) and network.error < 1e-6


KINDS = [("relu", {}), ("relu", {"encoding": "rotating", "base": 10}), ("tanh", {}), ("cos", {})]


@pytest.mark.parametrize(("activation", "options"), KINDS)
def test_the_plan_knows_the_size_and_the_file_restores_the_network(activation, options, tmp_path):
    source, inputs = sources.net(2, 1, 2, 2, activation), sources.rows(2, 3)
    network, plan = compile_narrow(source, kappa=6, **options), narrow_plan(source_of(source), 6, **options)
    assert (plan.width, plan.depth) == (network.width, network.depth)
    network.save(tmp_path / "network")
    loaded = load_network(tmp_path / "network")
    assert loaded.describe() == network.describe()
    assert [loaded.exact(row) for row in inputs] == [network.exact(row) for row in inputs]


@pytest.mark.parametrize(("activation", "options"), [("tanh", {}), ("cos", {}), ("relu", {"encoding": "rotating"})])
def test_a_plain_network_is_the_case_without_products(activation, options):
    source = sources.uniform(sources.mlp(2, 1, depth=1, activation=activation))
    assert compile_narrow(source, kappa=24, **options).error < 1e-6


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: compile_narrow(sources.net(3, 1, 2, 2, "sigmoid")), "activation is sigmoid"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2, "tanh"), tol=1e-3), "Only the packed ReLU"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2, "tanh"), precision=200), "With 200 bits"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), tol=1e-30), "No number of digits"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), tol=1e-3, kappa=3), "only one"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), kappa=0), "kappa must be"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), base=10), "rotating"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), activation=Polynomial([0, 0, 1])), "Only a cos source"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2), kappa=4)([0, 0, 0, 2]), "outside its range"),
        (lambda: compile_narrow(sources.net(64, 2, 16, 16), encoding="rotating"), r"depth 862,\d+.*MB"),
        (lambda: compile_narrow(sources.mlp(3, 1, activation="tanh")), "takes a Net"),
        (lambda: compile_narrow(sources.mlp(3, 2)), "one output"),
        (lambda: compile_narrow(sources.net(3, 1, 2, 2, Polynomial([0, 0, 1])), (-300, 300)), "cannot decode"),
        (lambda: Polynomial([1, 2, 0]), "degree from 2"),
        (lambda: compile_register("net"), "must be a module"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(MultiopError, match=message):
        attempt()
