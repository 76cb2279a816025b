import numpy as np
import pytest
from release import cases

import multiop

pytestmark = pytest.mark.usefixtures("in_files")


def expected_of(name):
    with np.load("expected.npz") as stored:
        return {key.removeprefix(f"{name}:"): stored[key] for key in stored.files if key.startswith(f"{name}:")}


def assert_same(found, expected, key):
    assert found.shape == expected.shape, key
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found.astype(str), expected.astype(str), err_msg=key)
    elif key.startswith("error:"):
        np.testing.assert_allclose(found, expected, rtol=0.01, atol=1e-6, err_msg=key)
    else:
        # Each channel is held to its own size, so that a large one hides no change in a small one.
        axes = (0, 1) if expected.ndim == 3 else None
        size = np.abs(np.nan_to_num(expected)).max(axis=axes, keepdims=True)
        size = np.where(size > 0, size, 1)
        np.testing.assert_allclose(found / size, expected / size, rtol=0, atol=2e-5, err_msg=key)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_surrogate_answers_as_it_did(name):
    found = cases.answers(multiop.load(f"{name}.safetensors"), cases.CASES[name])
    for key, expected in expected_of(name).items():
        if not key.startswith("read:"):
            assert_same(found[key], expected, key)


@pytest.mark.parametrize("name", cases.CASES)
def test_a_surrogate_saved_again_answers_the_same(name, tmp_path):
    multiop.load(f"{name}.safetensors").save(tmp_path / "again.safetensors")
    found = multiop.load(tmp_path / "again.safetensors").predict(cases.CASES[name].test)
    for key, expected in expected_of(name).items():
        if key.startswith("plain:"):
            assert_same(found[key.removeprefix("plain:")].values, expected, key)


@pytest.mark.parametrize("name", [*cases.CASES, *cases.SELF_DESCRIBING])
def test_data_is_read_as_it_was(name):
    case = cases.CASES.get(name)
    found = cases.values_read(case.train, **case.roles) if case else cases.values_read(name)
    for key, expected in expected_of(name).items():
        if key.startswith("read:"):
            assert_same(found[key.removeprefix("read:")], expected, key)


@pytest.mark.parametrize("path", cases.SELF_DESCRIBING)
def test_a_saved_data_set_serves_its_surrogate(path):
    error = multiop.load("logs-labels-masks.safetensors").evaluate(multiop.read(path))["relative_l2"]
    assert error == pytest.approx(float(expected_of("logs-labels-masks")["error:all"]), rel=0.01)
