"""Small versions of the manual's studies: from a real solver's folder to a file for ParaView."""

import numpy as np
import pytest
from mesh_files import CUBE_NODES, pv, solve, write_cavity, write_deck

pytestmark = pytest.mark.slow


def bar(folder, name, length):
    """Write the deck of a bar of this length, under a stress of 5."""
    deck = write_deck(folder / f"{name}.inp")
    nodes = CUBE_NODES.replace("2.D0", str(length)).replace(", 2, ", f", {length}, ")
    deck.write_text(deck.read_text().replace("*INCLUDE, INPUT=nodes.txt\n", nodes))


def cavity(case, width, cells):
    """Mesh a cavity of this width."""
    blocks = write_cavity(case) / "system/blockMeshDict"
    blocks.write_text(blocks.read_text().replace("(1 0 ", f"({width} 0 ").replace("(1 1 0)", f"({width} 1 0)"))
    blocks.write_text(blocks.read_text().replace("(1 1 .1)", f"({width} 1 .1)").replace("(6 5 1)", f"({cells} 8 1)"))
    solve(case, "blockMesh")
    return case


def test_a_calculix_study_predicts_on_a_deck(run, tmp_path):
    runs = tmp_path / "runs"
    runs.mkdir()
    for number, length in enumerate(np.linspace(1.5, 3, 10).round(3)):
        bar(runs, f"run_{number}", length)
        solve(runs, "ccx", f"run_{number}")
    bar(tmp_path, "new", 2.2)
    run("train", runs, "--output", "DISP", "--steps", 50, "-o", "m.safetensors")
    run("predict", "m.safetensors", tmp_path / "new.inp", "-o", "predicted/{}.vtu")
    predicted = pv.read("predicted/new.vtu")
    np.testing.assert_allclose(predicted["DISP"][:, 0], 5 / 1000 * predicted.points[:, 0], atol=1e-4)


def test_an_openfoam_study_predicts_on_a_case_that_is_only_meshed(run, tmp_path):
    for number, width in enumerate(np.linspace(0.8, 1.4, 10).round(3)):
        solve(cavity(tmp_path / f"runs/run_{number}", width, 8 + number % 3), "icoFoam")
    new = cavity(tmp_path / "new", 1.1, 9)
    run("train", tmp_path / "runs", "--output", "U", "--steps", 300, "-o", "m.safetensors")
    run("predict", "m.safetensors", new, "-o", "new.vtu")
    solve(new, "icoFoam")
    assert pv.read("new.vtu").cell_data["U"].shape == (72, 3)
    assert run("evaluate", "m.safetensors", new, "--json").json["relative_l2"] < 0.05
