import pytest

import multiop
from multiop import memory
from multiop.data.contents import check_fits


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": "4000"}, [4000]),
        ("0::/\n", {"memory.max": "2000"}, [2000]),
        ("3:cpu:/a\n2:memory:/docker/hidden\n", {"memory/memory.limit_in_bytes": "3000"}, [3000]),
        ("0::/user\n", {}, []),
    ],
    ids=["a job's parent group", "a container", "a container with version 1", "no limit"],
)
def test_the_limits_of_control_groups_are_found(membership, limits, expected, tmp_path):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.strip() + "\n")
    assert memory.cgroup_limits(tmp_path / "membership", tmp_path) == expected


def test_an_array_beyond_the_limit_of_the_process_is_refused(monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (2 * 10**8, resource.RLIM_INFINITY))
    check_fits("'y'", 10**8)
    with pytest.raises(multiop.MultiopError, match=r"needs 0\.3 GB.* 0\.2 GB of memory"):
        check_fits("'y'", 3 * 10**8)
