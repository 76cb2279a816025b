"""Small meshes and solver cases for the tests of meshes."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

pv = pytest.importorskip("pyvista")

CUBE_DECK = """\
** One brick whose nodes are out of order, and a node that no element uses.
*HEADING
a cube
*INCLUDE, INPUT=nodes.txt
*ELEMENT, TYPE=C3D8, ELSET=EALL
7, 11, 12, 13, 14,
15, 16, 17, 18
*NSET, NSET=HELD
11, 14, 15, 18
*NSET, NSET=CORNER
11
*SURFACE, NAME=PULLED
7, S4
*MATERIAL, NAME=STEEL
*ELASTIC
1000, 0
*SOLID SECTION, ELSET=EALL, MATERIAL=STEEL
*STEP
*STATIC
*BOUNDARY
HELD, 1, 3
*DLOAD
7, P4, -5
*NODE FILE
U
*EL FILE
S
*END STEP
"""
CUBE_NODES = """\
*NODE, NSET=NALL
12, 2.D0, 0, 0
11, 0, 0, 0
13, 2, 1, 0
14, 0, 1, 0
15, 0, 0, 1
16, 2, 0, 1
17, 2, 1, 1
18, 0, 1, 1
99, 50, 50, 50
"""
CAVITY = {
    "system/blockMeshDict": "vertices ((0 0 0) (1 0 0) (1 1 0) (0 1 0) (0 0 .1) (1 0 .1) (1 1 .1) (0 1 .1));"
    " blocks (hex (0 1 2 3 4 5 6 7) (6 5 1) simpleGrading (1 1 1)); boundary (lid {type wall; faces ((3 7 6 2));}"
    " walls {type wall; faces ((0 4 7 3) (2 6 5 1) (1 5 4 0));} sides {type empty; faces ((0 3 2 1) (4 5 6 7));});",
    "system/controlDict": "application icoFoam; startFrom startTime; startTime 0; stopAt endTime; endTime 0.2;"
    " deltaT 0.05; writeControl timeStep; writeInterval 2; writeFormat binary;",
    "system/fvSchemes": "ddtSchemes {default Euler;} gradSchemes {default Gauss linear;} divSchemes {default Gauss"
    " linear;} laplacianSchemes {default Gauss linear orthogonal;} interpolationSchemes {default linear;}"
    " snGradSchemes {default orthogonal;}",
    "system/fvSolution": 'solvers {"p.*" {solver PCG; preconditioner DIC; tolerance 1e-8; relTol 0;} U {solver'
    " smoothSolver; smoother symGaussSeidel; tolerance 1e-8; relTol 0;}}"
    " PISO {nCorrectors 2; pRefCell 0; pRefValue 0;}",
    "system/decomposeParDict": "numberOfSubdomains 2; method simple; simpleCoeffs {n (2 1 1); delta 0.001;}",
    "constant/transportProperties": "nu 0.1;",
    "0/U": "dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0); boundaryField {lid {type fixedValue;"
    " value uniform (1 0 0);} walls {type noSlip;} sides {type empty;}}",
    "0/p": "dimensions [0 2 -2 0 0 0 0]; internalField uniform 0; boundaryField {lid {type zeroGradient;}"
    " walls {type zeroGradient;} sides {type empty;}}",
}


def plate(cells=3, load=1.0):
    """A unit square of quadrilaterals, with T = load·(x + ½) on its points and k = y on its cells."""
    x = np.linspace(0, 1, cells + 1)
    grid = pv.RectilinearGrid(x, x).cast_to_unstructured_grid()
    grid.point_data["T"] = load * (grid.points[:, 0] + 0.5)
    grid.point_data["u"] = grid.points * [1, 2, 3]
    grid.cell_data["k"] = grid.cell_centers().points[:, 1]
    return grid


def edge(grid, x):
    """The segments of a plate's side at this x."""
    points = grid.points[np.isclose(grid.points[:, 0], x)]
    return pv.lines_from_points(points[np.argsort(points[:, 1])])


def write_series(path, grids):
    """Write a .pvd of these grids, by their times."""
    (path.parent / path.stem).mkdir(parents=True)
    lines = []
    for index, (time, grid) in enumerate(grids.items()):
        grid.save(path.parent / path.stem / f"{index}.vtu")
        lines.append(f'<DataSet timestep="{time}" file="{path.stem}/{index}.vtu"/>')
    path.write_text(f'<VTKFile type="Collection"><Collection>{"".join(lines)}</Collection></VTKFile>')
    return path


def write_deck(path):
    (path.parent / "nodes.txt").write_text(CUBE_NODES)
    path.write_text(CUBE_DECK)
    return path


def write_cavity(case):
    for name, body in CAVITY.items():
        kind = {"0/U": "volVectorField", "0/p": "volScalarField"}.get(name, "dictionary")
        (case / name).parent.mkdir(parents=True, exist_ok=True)
        header = f"FoamFile\n{{\nversion 2.0;\nformat ascii;\nclass {kind};\nobject {Path(name).name};\n}}\n"
        (case / name).write_text(header + body.replace("; ", ";\n") + "\n")
    return case


def solve(folder, *command):
    """Run a solver's program, or skip the test where it is not installed."""
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam"} | os.environ
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)


def outer_area(grid):
    return grid.extract_surface(algorithm="dataset_surface").area
