import json
from dataclasses import dataclass

import paths
import pytest
from hypothesis import settings

from multiop.cli import main

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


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
