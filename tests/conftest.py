import json
from dataclasses import dataclass

import jaxtyping
import paths
import pytest
from hypothesis import settings

# The hook rewrites modules as they are imported, so it comes before any import of multiop.
jaxtyping.install_import_hook("multiop.models", "shape_checks.check")
jaxtyping.config.update("jaxtyping_disable", True)

from multiop.cli import main  # noqa: E402

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--check-shapes", action="store_true", help="check shapes in all tests, not only in tests/models")


def pytest_collection_modifyitems(items):
    """The release's tests are never edited, so they are marked here."""
    for item in items:
        if item.path.is_relative_to(paths.ROOT / "tests/release"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def check_shapes(request):
    """Check the shapes that `multiop.models` annotates. That slows a step, so by default only its tests do."""
    is_checked = request.config.getoption("--check-shapes") or request.path.is_relative_to(paths.ROOT / "tests/models")
    jaxtyping.config.update("jaxtyping_disable", not is_checked)
    yield
    jaxtyping.config.update("jaxtyping_disable", True)


@pytest.fixture
def shared():
    folder = paths.SHARED / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        outcome = Outcome(ended.value.code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
