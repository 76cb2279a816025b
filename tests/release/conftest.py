import json
import warnings

import pytest
from release.cases import FILES

import multiop


@pytest.fixture(autouse=True)
def _warnings_are_allowed():
    """A later version may warn of more."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", multiop.MultiopWarning)
        yield


@pytest.fixture
def in_files(monkeypatch):
    monkeypatch.chdir(FILES)


@pytest.fixture(scope="session")
def released():
    return json.loads((FILES / "released.json").read_text(encoding="utf-8"))
