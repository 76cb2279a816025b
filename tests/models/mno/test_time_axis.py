import numpy as np
import problems
import pytest

import multiop
from multiop.models.mno.stepping import SteppingMNO


def forced_rod(time, space):
    """The input is a history of heat, and the output has an axis of space that the input lacks."""
    heat = np.random.default_rng(0).normal(size=(40, 32))
    rod = heat.cumsum(axis=1)[..., None] * np.exp(-np.linspace(0, 1, 8))
    return multiop.OperatorData({"q": heat, "u": rod}, inputs=f"q:sample,{time}", outputs=f"u:sample,{time},{space}")


@pytest.mark.parametrize(
    ("time", "space", "reason"),
    [
        ("t", "x", "is a history"),
        ("flow_time", "b", "is a history"),
        ("a", "depth", "axis of space"),
        ("x", "y", "axis of space"),
        ("a", "b", "'q' is unlike the outputs at the start of 'b'"),
    ],
)
def test_it_does_not_step_along_space(time, space, reason):
    data = forced_rod(time, space)
    with pytest.raises(multiop.MultiopError, match=reason):
        problems.fit(data, "stepping-mno", 1)
    layout, samples = problems.tensors(data)
    assert SteppingMNO.unsupported_reason(layout) or not SteppingMNO.proposals(layout, samples)


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize("decay", [1e-3, 0.3, 0.1j])
def test_a_state_steps_along_an_axis_of_any_other_name(first_step, decay):
    """Noise that diffuses slowly, diffuses within one step, or disperses."""
    start = np.random.default_rng(0).normal(size=(40, 64))
    factors = np.exp(-decay * np.arange(33) ** 2) ** np.arange(first_step, 7)[:, None]
    states = np.fft.irfft(np.fft.rfft(start)[:, None] * factors)
    data = multiop.OperatorData({"u": start, "v": states}, inputs="u:sample,a", outputs="v:sample,b,a")
    layout, samples = problems.tensors(data)
    assert SteppingMNO.unsupported_reason(layout) is None
    assert len(SteppingMNO.proposals(layout, samples)) == 1
