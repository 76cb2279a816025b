import shlex
from itertools import pairwise
from pathlib import Path

import paths
import pytest
from mesh_files import plate, write_deck

import multiop
from multiop.data.meshes.study import MeshData

PUBLIC = paths.SHARED / "meshes" / "solver-files"
needs_public_files = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public meshes are not beside the checkout")


def test_a_folder_of_runs_gets_a_whole_command_and_its_failures_are_named(run):
    Path("runs").mkdir()
    for number in range(5):
        plate(2 + number, load=1 + number).save(f"runs/run_{number}.vtu")
    Path("runs/run_0.vtu").write_text("")
    Path("runs/runs.csv").write_text("run,load,steel\n" + "".join(f"run_{n},{n + 1},a\n" for n in range(4)))
    facts = run("inspect", "runs", "--json").json
    outputs = "--output k --output T --output u"
    assert facts["command"] == f"multiop train runs --table runs/runs.csv --param load {outputs} -o model.safetensors"
    assert (facts["runs"], facts["points"], facts["cells"], facts["points_range"]) == (5, 16, 9, [16, 36])
    assert [failed["name"] for failed in facts["named_runs"]] == ["run_0", "run_4"]
    text = run("inspect", *sorted(Path("runs").glob("*.vtu"))).out
    assert "train 'runs/run_*.vtu' --table" in text and "run_4: it has no row in 'runs/runs.csv'" in text


def test_a_mesh_without_results_is_one_to_predict_for(run):
    text = run("inspect", write_deck(Path("cube.inp").absolute())).out
    assert "8 points, 1 cells (1 hexahedron)" in text and "HELD" in text and "multiop predict" in text
    assert "leave out --draft" in run("inspect", "cube.inp", "--draft", "a.toml", status=2).err


def test_a_name_cannot_drive_the_terminal_or_the_shell(run):
    grid = plate()
    grid["[red]$(x)\x9b"] = grid["T"]
    grid.save("run.vtu")
    assert "'[red]$(x)\\x9b'" in run("inspect", "run.vtu").out


@needs_public_files
@pytest.mark.parametrize(
    ("name", "points", "cells", "times", "field"),
    [
        ("vtu/notch_disp.vtu", 12717, 2192, 0, "Nodal Displacement"),
        ("vtk-legacy/notch_stress_fixed.vtk", 3537, 2192, 0, "Nodal Stress-0"),
        ("openfoam/cavity", 882, 400, 6, "U"),
        ("xdmf-fenics/no_checkpoint.xdmf", 729, 3072, 5, "f_5"),
        ("xdmf-meshio/out.xdmf", 4, 2, 5, "phi"),
        ("openfoam/64BitFloats/case.foam", 12, 2, 1, "p"),
        ("pvd-vtp/singleSphereAnimation.pvd", 64, 104, 11, "Normals"),
        ("vtkhdf/can-vtu.hdf", 6724, 4800, 0, "EQPS"),
        ("exodus-disk/disk_out_ref.ex2", 8499, 7472, 1, "Temp"),
        ("exodus-moose-transient/mug.e", 3774, 2476, 21, "diffused"),
        ("ensight-cylinder/cylinder_Re35.case", 14831, 14594, 0, "velocity"),
        ("ensight-transient/blow2_bin.case", 687, 1057, 2, "thickness"),
        ("fluent-cff/room.cas.h5", 4565, 4338, 0, "SV_P"),
        ("cgns-adf/sqnz_s.adf.cgns", 13005, 11264, 1, "paroi1/Density"),
        ("frd/mesh.frd", 190, 61, 2, "STRESS"),
        ("tecplot/cellcentered.tec", 6, 2, 0, "Q"),
        ("tecplot/flow.tec", 441, 800, 0, "P"),
        ("tecplot/tecplot_ascii.dat", 180, 120, 0, "X Velocity"),
    ],
)
def test_public_files_are_described(run, name, points, cells, times, field):
    outcome = run("inspect", PUBLIC / name, "--json")
    facts = outcome.json
    assert (facts["points"], facts["cells"], len(facts["times"]), outcome.err) == (points, cells, times, "")
    assert field in [entry["name"] for entry in facts["fields"]]
    words = shlex.split(facts.get("mesh_command", facts["command"]))
    outputs = [word for flag, word in pairwise(words) if flag == "--output"]
    if outputs:
        assert list(multiop.read(PUBLIC / name, outputs=outputs).run(0).values) == outputs


@needs_public_files
def test_what_reads_as_arrays_or_a_table_still_does():
    table = multiop.read(PUBLIC / "tecplot/flow.tec", params=["X", "Y"], outputs="P")
    arrays = multiop.read(PUBLIC / "exodus-disk/disk_out_ref.ex2", params="elem_ss1", outputs="side_ss1")
    assert (len(table), len(arrays)) == (441, 418)
    assert isinstance(multiop.read(PUBLIC / "tecplot/flow.tec", outputs="P"), MeshData)
