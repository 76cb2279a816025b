"""Every recipe of docs/data.md, run as written."""

import re
import shlex
from pathlib import Path

import paths
import pytest
import recipe_files

PAGE = (paths.ROOT / "docs" / "data.md").read_text(encoding="utf-8")
SECTIONS = {text.partition("\n")[0]: text for text in re.split(r"\n##+ ", PAGE) if "```" in text}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(made := tmp_path_factory.mktemp("recipes"))
        recipe_files.write_all()
    return made


@pytest.mark.slow
@pytest.mark.parametrize("title", SECTIONS)
def test_recipe(title, run, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    errors = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", SECTIONS[title], re.DOTALL):
        if language == "toml":
            Path(code.split()[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, {})
            errors.append(float(capsys.readouterr().out))
        elif language == "sh":
            for _, command, *words in map(shlex.split, code.splitlines()):
                outcome = run(command, *words, "--json", *["--steps", 20] * (command == "train"))
                if command == "evaluate":
                    assert outcome.json["trained_on"] == 0
                    errors.append(outcome.json["relative_l2"] / outcome.json["training_mean"])
                    run("plot", *words, "-o", "plot.png")
                    run("predict", *words, "-o", "prediction.csv")
    assert errors and max(errors) < 1e-3
