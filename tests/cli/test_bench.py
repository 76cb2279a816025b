import json
from pathlib import Path

import pytest

from multiop.analysis.bench import paper, running
from multiop.analysis.bench.contenders import contenders
from multiop.equations.family import Family

QUICK = ("--samples", 100, "--steps", 3)
SMALL = "mno:terms=4,width=8"


@pytest.fixture(autouse=True)
def few_test_operators(monkeypatch):
    monkeypatch.setattr(Family, "test_samples", 50)


@pytest.mark.slow
def test_it_resumes_after_an_interruption_and_reports_what_evaluate_does(run, monkeypatch):
    fit, fitted = running.fit, []

    def fit_all_but_the_second(data, **arguments):
        fitted.append(arguments["model"])
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return fit(data, **arguments)

    monkeypatch.setattr(running, "fit", fit_all_but_the_second)
    command = ("bench", "klein-gordon", "--model", SMALL, "--model", "ridge", *QUICK)
    assert "same command" in run(*command, status=130).err
    mno, ridge = run(*command, "--json").json["results"]
    assert fitted == ["mno", "ridge", "ridge"]

    folder = Path("multiop-bench")
    scored = run("evaluate", folder / mno["file"], folder / "data" / "klein-gordon-ood-seed-0.nc", "--json").json
    assert scored["relative_l2"] == mno["ood"]
    assert json.loads((folder / "results.json").read_text())["results"] == [mno, ridge]
    assert SMALL in (folder / "table.md").read_text() and (folder / "klein-gordon.png").stat().st_size > 10_000
    assert "--steps 3" in run(*command[:-1], 4, status=2).err

    (folder / "results.json").unlink()
    (result,) = run("bench", "klein-gordon", "--model", "ridge", "--samples", 40, "--steps", 1, "--json").json[
        "results"
    ]
    assert run("inspect", folder / result["file"], "--json").json["training"]["samples"] == 40


def test_the_papers_figures_stand_beside_their_counterparts():
    found = contenders(["mno", "mno:width=192,heads=10", "mno:heads=10, width=192", "monet", "mno:width=4"], ["mno-l"])
    columns = [contender.paper_column for contender in found]
    assert [paper.error("klein-gordon", "test", column) for column in columns] == [0.0356, 0.025, 0.0453, None, 0.025]


def test_the_papers_protocol(run, monkeypatch):
    plans = []

    def stop(*plan):
        plans.append(plan)
        raise KeyboardInterrupt

    monkeypatch.setattr(running, "run", stop)
    run("bench", "--paper", status=130)
    ((_, families, contenders, protocol),) = plans
    assert (protocol.steps, protocol.per_operator, protocol.samples, len(families)) == (100_000, 50, 51_200, 5)
    assert [c.preset for c in contenders] == ["deeponet", "deeponet-c", "mionet", "monet", "mno-s", "mno-l"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["heat"], "no family 'heat'"),
        (["--model", "mno:width"], "Cannot read the options"),
        (["--model", "mno:wdith=3"], "Did you mean 'width'"),
        (["--model", "multi-deeponet"], "These models do"),
        (["--paper", "--model", "mno"], "--preset"),
        (["--time", 1, "--steps", 1], "one budget"),
    ],
)
def test_mistakes_are_found_before_any_work(run, words, message):
    assert message in run("bench", *words, status=2).err
    assert not Path("multiop-bench").exists()
