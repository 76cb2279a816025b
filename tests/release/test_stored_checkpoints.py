import lzma
from pathlib import Path

import pytest
from release import cases

import multiop

pytestmark = pytest.mark.usefixtures("in_files")


@pytest.mark.parametrize("name", cases.CHECKPOINTS)
def test_a_checkpoint_of_auto_resumes(name, released, tmp_path):
    checkpoint = tmp_path / "state"
    checkpoint.write_bytes(lzma.decompress(Path(f"{name}.checkpoint.xz").read_bytes()))
    data = multiop.read("rough.npz", **cases.FLOW)
    surrogate = multiop.fit(data, checkpoint=checkpoint, resume=True, **cases.CHECKPOINT_FIT)
    assert not surrogate.describe()["training"]["interrupted"]
    outputs = surrogate.evaluate("rough_test.npz")["outputs"]
    for output, error in released["resumed_errors"][name].items():
        # The release's own error differs by half between two processors.
        assert outputs[output]["relative_l2"] < 3 * error


@pytest.mark.parametrize("name", ["flow-pod", "flow-local", "named-channels", "logs-labels-masks", "own-points"])
def test_a_surrogate_is_trained_further(name):
    case, stored = cases.CASES[name], multiop.load(f"{name}.safetensors")
    further = multiop.fit(multiop.read(case.train, **case.roles), init=stored, steps=10, progress=False)
    assert further.describe()["model"] == case.model
    assert further.evaluate(case.test)["relative_l2"] < 2 * stored.evaluate(case.test)["relative_l2"]
