import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.analysis.experiments.designs import design_rows

# It records its arguments. A file beside it that is named after the first makes it fail, or hang with a child.
SOLVER = """
import json, os, pathlib, subprocess, sys, time
*values, folder = sys.argv[1:]
here, folder = pathlib.Path(__file__).parent, pathlib.Path(folder)
orders = {path.name for path in here.iterdir()}
with open(here / "calls.txt", "a") as calls:
    calls.write(json.dumps(values) + "\\n")
print("solving", flush=True)
if f"fail-{values[0]}" in orders:
    (folder / "partial.txt").write_text("half")
    sys.exit("diverged")
if f"hang-{values[0]}" in orders:
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])
    (here / "pids.part").write_text(json.dumps([os.getpid(), child.pid]))
    (here / "pids.part").rename(here / "pids.json")
    time.sleep(60)
(folder / "result.json").write_text(json.dumps({"values": values, "parent": os.getppid()}))
"""


@pytest.fixture
def solver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("solve.py").write_text(SOLVER)
    return [sys.executable, "-S", "solve.py", "{a}", "{folder}"]


def calls():
    return [json.loads(line)[0] for line in Path("calls.txt").read_text().splitlines()]


def result_of(folder):
    return json.loads(Path(folder, "result.json").read_text())


def statuses():
    return [line.split(",")[-2] for line in Path("runs/runs.csv").read_text().splitlines()[1:]]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hanging_processes():
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in json.loads(Path("pids.json").read_text()) if is_alive(pid)]


def start_until_it_hangs(solver, *flags):
    Path("designs.csv").write_text("a\n1\n2\n3\n")
    Path("hang-2").touch()
    command = [sys.executable, "-m", "multiop", "run", "designs.csv", "-o", "runs", *flags, "--", *solver]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: Path("pids.json").exists() or process.poll() is not None)
    Path("hang-2").unlink()
    return process


def test_each_design_gets_a_folder_a_log_and_a_row(run, solver):
    Path("designs.csv").write_text("a,cells\n0.1,20\n-1e-3,40\n")
    words = [*solver[:4], "--cells={cells}", "{folder}"]
    facts = run("run", "designs.csv", "-o", "runs", "--jobs", 2, "--plot", "runs.png", "--json", "--", *words).json
    assert (facts["done"], facts["failed"], facts["runs"][1]["design"]) == (2, 0, {"a": -0.001, "cells": 40})
    assert [result_of(one["folder"])["values"] for one in facts["runs"]] == [
        ["0.1", "--cells=20"],
        ["-1e-3", "--cells=40"],
    ]
    assert "solving" in Path(facts["runs"][0]["log"]).read_text()
    assert Path("runs/runs.csv").read_text().splitlines()[1].startswith("run_0001,0.1,20,done,")
    assert Path("runs.png").stat().st_size > 5000


def test_a_value_is_one_argument_whatever_it_holds(solver):
    values = ["two words", "x; touch hit", "$(touch hit)", "`touch hit`", 'a "b", c', "{folder}", "=1+1", "*", "é\nü"]
    runs = multiop.run_designs({"a": values}, "runs", solver, jobs=2)
    assert [result_of(run.folder)["values"] for run in runs.runs] == [[value] for value in values]
    assert not list(Path().rglob("hit"))
    assert ",'=1+1," in Path("runs/runs.csv").read_text()
    assert multiop.run_designs("runs/runs.csv", "runs", solver).started == 0


def test_failures_and_time_outs_lose_no_finished_run_and_are_tried_again(solver):
    Path("fail-2").touch()
    Path("hang-3").touch()
    with pytest.warns(MultiopWarning, match="run_0002 failed with status 1; run_0003 timed out"):
        runs = multiop.run_designs({"a": [1, 2, 3, 4]}, "runs", solver, jobs=2, timeout=3)
    assert runs.succeeded == [True, False, False, True]
    assert "diverged" in runs.runs[1].log.read_text()
    wait_for(lambda: not hanging_processes())

    Path("fail-2").unlink()
    Path("hang-3").unlink()
    assert all(multiop.run_designs({"a": [1, 2, 3, 4]}, "runs", solver).succeeded)
    assert calls()[4:] == ["2", "3"]
    assert not Path("runs/run_0002/partial.txt").exists()


def test_a_second_table_adds_only_what_is_new(solver):
    multiop.run_designs({"a": [0.5, 1], "b": ["x", "y"]}, "runs", solver)
    runs = multiop.run_designs({"b": ["z", "x", "x"], "a": ["2", "0.50", "0.5"]}, "runs", solver)
    assert [run.folder.name for run in runs.runs] == ["run_0003", "run_0001", "run_0004"]
    assert calls() == ["0.5", "1", "2", "0.5"]
    with pytest.raises(MultiopError, match="have the parameters 'a', 'b', but these designs have 'a'"):
        multiop.run_designs({"a": [3]}, "runs", solver)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_solvers_and_the_same_command_carries_on(run, solver, number):
    process = start_until_it_hangs(solver)
    assert "Another command" in run("run", "designs.csv", "-o", "runs", "--", *solver, status=2).err
    process.send_signal(number)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and "carries on" in said and "Traceback" not in said
    assert statuses() == ["done", "waiting", "waiting"]
    wait_for(lambda: not hanging_processes())
    run("run", "designs.csv", "-o", "runs", "--", *solver)
    assert calls() == ["1", "2", "2", "3"] and statuses() == ["done"] * 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it needs locks that a child inherits")
def test_a_solver_that_outlived_a_kill_does_not_share_a_folder_with_its_successor(solver):
    process = start_until_it_hangs(solver)
    process.kill()
    process.communicate()
    try:
        runs = multiop.run_designs("designs.csv", "runs", solver)
    finally:
        for pid in hanging_processes():
            psutil.Process(pid).kill()
    assert all(runs.succeeded)
    assert [run.folder.name for run in runs.runs] == ["run_0001", "run_0004", "run_0003"]


@pytest.mark.slow
def test_the_workers_of_a_cluster_run_the_solver_and_stop_with_the_command(run, solver):
    distributed = pytest.importorskip("distributed")
    on_loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster:
        address = cluster.scheduler_address
        workers = {nanny.pid for nanny in cluster.workers.values()}
        process = start_until_it_hangs(solver, "--scheduler", address, "--jobs", "1")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
        assert statuses() == ["done", "waiting", "waiting"]
        wait_for(lambda: not hanging_processes())

        Path("fail-3").touch()
        facts = run("run", "designs.csv", "-o", "runs", "--scheduler", address, "--json", "--", *solver).json
    assert statuses() == ["done", "done", "failed with status 1"]
    assert {result_of(one["folder"])["parent"] for one in facts["runs"][:2]} <= workers


@pytest.mark.parametrize(
    ("table", "words", "message"),
    [
        ("a\n1\n", [], "command is missing"),
        ("a\n1\n", ["no-such-solver", "{folder}"], "'no-such-solver' was not found"),
        ("a\nls\n", ["{a}", "{folder}"], "the designs would choose the program"),
        ("rate\n1\n", [sys.executable, "{rtae}", "{folder}"], "Did you mean 'rate'"),
        ("a,b\n1,\n", [sys.executable, "{folder}"], "Design 1 of 'designs.csv' has '' for 'b'"),
        ("a\n", [sys.executable, "{folder}"], "There is no design"),
        ("a,folder\n1,/\n", [sys.executable, "{folder}"], "The column 'folder'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(run, table, words, message):
    Path("designs.csv").write_text(table)
    assert message in run("run", "designs.csv", "-o", "runs", "--", *words, status=2).err
    assert not Path("runs").exists()


def test_a_table_with_decimal_commas_gives_plain_numbers(solver):
    Path("designs.csv").write_text("a;cells\n0,25;20\n1,5;40\n")
    runs = multiop.run_designs("designs.csv", "runs", solver)
    assert [run.values for run in runs.runs] == [{"a": "0.25", "cells": "20"}, {"a": "1.5", "cells": "40"}]


@pytest.mark.parametrize("text", ["case,a\n007,0.5\n010,1.5\n", "case;a\n007;0,5\n010;1,5\n"])
def test_a_case_number_keeps_its_zeros(tmp_path, text):
    (tmp_path / "designs.csv").write_text(text)
    assert design_rows(tmp_path / "designs.csv") == [{"case": "007", "a": "0.5"}, {"case": "010", "a": "1.5"}]


@pytest.mark.parametrize(
    "rows", ['"1,250.5",mild\n-4.5,hard', "1250.5,mild\n\u22124.5,hard", "1250.5, mild\n-4.5, hard"]
)
def test_a_spreadsheets_spellings_reach_the_solver_as_plain_values(tmp_path, rows):
    (tmp_path / "designs.csv").write_text(f"a,steel\n{rows}\n", encoding="utf-8")
    assert design_rows(tmp_path / "designs.csv") == [{"a": "1250.5", "steel": "mild"}, {"a": "-4.5", "steel": "hard"}]


def test_only_the_numbers_that_need_it_are_respelled(tmp_path):
    (tmp_path / "designs.csv").write_text('a,b,grade,on,cells\n0.5,1e\u22123,1.10,TRUE,"1,2,3"\n', encoding="utf-8")
    (design,) = design_rows(tmp_path / "designs.csv")
    assert design == {"a": "0.5", "b": "1e-3", "grade": "1.10", "on": "TRUE", "cells": "1,2,3"}


@pytest.mark.parametrize("gap", ["n/a", "#DIV/0!"])
def test_a_gap_among_numbers_is_not_given_to_the_solver(gap):
    with pytest.raises(MultiopError, match=f"Design 2 .* has '{gap}' for 'a'"):
        design_rows({"a": ["0.5", gap]})


def test_an_edited_table_cannot_have_other_folders_emptied(solver):
    Path("runs/mine").mkdir(parents=True)
    Path("runs/mine/keep.txt").touch()
    Path("runs/runs.csv").write_text("folder,a,run_status,run_seconds\nmine,1,waiting,\n")
    assert multiop.run_designs({"a": [1]}, "runs", solver).runs[0].folder.name == "run_0001"
    assert Path("runs/mine/keep.txt").exists()
    Path("runs/runs.csv").write_text("folder,a,run_status,run_seconds\n../run_0001,1,waiting,\n")
    with pytest.raises(MultiopError, match="no folder beside it"):
        multiop.run_designs({"a": [1]}, "runs", solver)


def test_the_status_is_1_if_no_run_left_a_result(run):
    Path("designs.csv").write_text("a\n1\n")
    outcome = run("run", "designs.csv", "-o", "runs", "--", sys.executable, "-S", "-c", "{1: 2}", "{folder}", status=1)
    assert "run_0001 left no file" in outcome.err


def test_designs_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "designs.csv").write_text('a,b\n"0,5",2\n"1,25",3\n,\n')
    assert design_rows(tmp_path / "designs.csv") == [{"a": "0.5", "b": "2"}, {"a": "1.25", "b": "3"}]
