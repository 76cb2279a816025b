import re
import runpy
import shlex
import sys
from pathlib import Path

import paths
import pytest

ROOT = paths.ROOT
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.mark.filterwarnings("ignore:.*Do not trust their answers")
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*past the last training time")
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_it_runs_and_passes_its_own_checks(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.slow
def test_the_tutorial_runs_as_written(run):
    page, names = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8"), {}
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                run(*shlex.split(line)[1:])
    assert Path("ring.onnx").exists() and Path("report.html").exists()
