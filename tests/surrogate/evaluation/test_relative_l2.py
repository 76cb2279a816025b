import numpy as np
import pytest

from multiop.surrogate.evaluation.relative_l2 import RelativeL2


def test_batches_and_outputs_join_to_the_error_of_the_whole():
    random = np.random.default_rng(0)
    predicted, true = random.normal(size=(2, 6, 10))
    known = random.random((6, 10)) < 0.8
    expected = np.linalg.norm((predicted - true) * known, axis=1) / (np.linalg.norm(true * known, axis=1) + 1e-5)
    true[~known] = np.nan

    def batch(rows):
        outputs = (np.s_[rows, :3], np.s_[rows, 3:])
        return RelativeL2.join_outputs(RelativeL2.of(predicted[at], true[at], known[at]) for at in outputs)

    error = RelativeL2.join_batches([batch(slice(4)), batch(slice(4, None))])
    np.testing.assert_allclose(error.by_sample, expected, rtol=1e-12)
    assert error.mean == pytest.approx(expected.mean(), rel=1e-12)


def test_a_zero_sample_is_left_out_and_a_small_unit_hides_no_error():
    true = 1e-9 * np.array([[3.0, 4.0], [0.0, 0.0]])
    error = RelativeL2.of(1.1 * true + [[0], [1]], true, np.array(True))
    assert error.is_defined.tolist() == [True, False]
    assert error.mean == pytest.approx(0.1, rel=1e-3)
