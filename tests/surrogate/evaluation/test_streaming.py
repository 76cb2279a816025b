import warnings

import numpy as np
import problems
import pytest

import multiop
from multiop.surrogate.evaluation import source


def flat(result, prefix=""):
    """List the leaves of nested dicts and lists by their paths."""
    if not isinstance(result, dict | list):
        return {prefix: result}
    items = result.items() if isinstance(result, dict) else enumerate(result)
    return {path: leaf for key, value in items for path, leaf in flat(value, f"{prefix}/{key}").items()}


@pytest.mark.parametrize("has_own_points", [False, True])
def test_files_that_are_read_in_parts_score_as_when_read_whole(has_own_points, tmp_path, monkeypatch):
    if has_own_points:
        surrogate = problems.fit(problems.ragged(), "point-ridge")
        arrays, roles, param = problems.ragged_arrays(60, seed=1), problems.RAGGED, "a"
    else:
        surrogate = problems.fit(problems.advection(), "ridge")
        arrays, roles, param = problems.advection_arrays(60, seed=1), problems.ADVECTION, "c"
    arrays[param][50:52] = 3.0
    arrays["y"][37] = np.inf
    multiop.OperatorData(arrays, **roles).save(tmp_path / "test.nc")
    with warnings.catch_warnings(action="ignore"):
        whole = surrogate.evaluate(tmp_path / "test.nc")
        monkeypatch.setattr(source, "MOST_BYTES_TO_HOLD", 0)
        monkeypatch.setattr(source, "BYTES_PER_PART", arrays["y"][:20].nbytes)
        monkeypatch.delattr("multiop.data.files.file_set.FileSet.whole")
        assert flat(multiop.report(surrogate, tmp_path / "test.nc", tmp_path / "r.html")) == pytest.approx(flat(whole))
    assert [run["sample"] for run in whole["failed"]] == [37]
    assert whole["unfamiliar"] and whole["operators"]
