"""Solvers' text exports, each in its maker's layout."""

import numpy as np
import paths
import pytest
from table_files import assert_holds, opened

from multiop import MultiopError, MultiopWarning
from multiop.data.formats import open_file

NAN = np.nan


def comsol(headings, rows, separator=None, kind="Dimension"):
    facts = {"Model": "plate.mph", "Version": "COMSOL 6.2.0.415", kind: "1", "Length unit": "mm"}
    if separator:
        lines = [f"% {key},{value}" for key, value in facts.items()] + ["% " + separator.join(headings)]
        return "\n".join(lines + [separator.join(map(str, row)) for row in rows]) + "\n"
    lines = [f"% {key + ':':<20}{value}" for key, value in facts.items()]
    lines += ["".join(f"{cell!s:<24} " for cell in row) for row in [[f"% {headings[0]}", *headings[1:]], *rows]]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("separator", [None, ",", ";"])
def test_comsol_headings_units_and_complex_numbers(separator, tmp_path):
    headings = ["x", "d(T,x) (K/m)", "acpr.p_t*exp(i*phase)/2 (Pa)", "mode"]
    contents = opened(tmp_path, comsol(headings, [[0, 1.5, "1+2i", 1], [2, "NaN", "-1.5E-3-0.5i", 2]], separator))
    assert_holds(contents, dict(zip(headings, [[0, 2], [1.5, NAN], [1 + 2j, -0.0015 - 0.5j], [1, 2]], strict=True)))
    assert [contents[name].units for name in headings] == ["mm", "K/m", "Pa", None]


@pytest.mark.parametrize("separator", [None, ","])
def test_comsol_times_are_an_axis(separator, tmp_path):
    headings = ["x"] + [f"{name} @ t={t}" for t in range(4) for name in ("T (K)", "ht.tfluxMag (W/(m^2*s))")]
    values = np.arange(18.0).reshape(2, 9) ** 2
    contents = opened(tmp_path, comsol(headings, values, separator))
    expected = {"x": values[:, 0], "T (K)": values[:, 1::2], "ht.tfluxMag (W/(m^2*s))": values[:, 2::2]}
    assert_holds(contents, expected | {"t_at": [0, 1, 2, 3]})
    assert contents["T (K)"].dims == ("sample", "t_at") and contents["T (K)"].units == "K"
    assert contents.load("T (K) @ t=1").tolist() == values[:, 3].tolist()


@pytest.mark.parametrize(("separator", "between"), [(None, ", "), (",", ", "), (",", "; ")])
def test_a_comsol_sweep_gives_its_parameters(separator, between, tmp_path):
    headings = ["x"] + [f"acpr.Lp (dB) @ freq={f}{between}a={a} m" for a in (0.5, 2) for f in (100, 200)]
    values = np.arange(10.0).reshape(2, 5) ** 2
    expected = {"x": values[:, 0], "acpr.Lp (dB)": values[:, 1:], "freq": [100, 200] * 2, "a": [0.5, 0.5, 2, 2]}
    assert_holds(opened(tmp_path, comsol(headings, values, separator)), expected)


def test_a_comsol_table_has_headings_of_many_words(tmp_path):
    text = (
        "% Model:              plate.mph\n% Table:              Table 1 - Point Evaluation 1\n"
        "% Time (s) Temperature (degC), Point: (0.1, 0.2) Total heat flux (W)\n"
        "0          20.5                                  1\n"
        "1          30.5                                  2\n"
    )
    contents = opened(tmp_path, text)
    name = "Temperature (degC), Point: (0.1, 0.2)"
    assert_holds(contents, {"Time (s)": [0, 1], name: [20.5, 30.5], "Total heat flux (W)": [1, 2]})
    assert contents[name].units == "degC"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("% Model: a.mph\n% Dimension: 1\n% Coordinates\n0\n1\n% Data (T (K))\n3\n4\n", "Spreadsheet"),
        (comsol(["x", "T (K)"], [[1, 2, 3], [4, 5, 6]]), "3 columns, which cannot be matched"),
        (comsol(["x", "T (K)"], []), "no rows"),
    ],
)
def test_comsol_refusals(text, message, tmp_path):
    with pytest.raises(MultiopError, match=message):
        opened(tmp_path, text)


REPORT = '"forces-rfile"\n"Time Step" "drag etc.."\n("Time Step" "drag" "lift" "flow-time")\n1 2.5 100 0.1\n'


def test_a_fluent_report_is_named_by_its_line_in_brackets(tmp_path):
    expected = {"Time Step": [1, 2], "drag": [2.5, 2.25], "lift": [100, 110], "flow-time": [0.1, 0.2]}
    assert_holds(opened(tmp_path, REPORT + "2 2.25 110 0.2\n", "forces.out"), expected)
    with pytest.warns(MultiopWarning, match="repeat of the headings"):
        assert opened(tmp_path, REPORT * 2).load("lift").tolist() == [100, 100]
    with pytest.raises(MultiopError, match="change in line 7"):
        opened(tmp_path, REPORT + REPORT.replace("lift", "moment"))


def test_a_fluent_plot_keeps_its_curves_apart(tmp_path):
    text = '(title "Pressure")\n(labels "Position" "Static Pressure")\n\n((xy/key/label "top")\n0\t5\n1\t6\n)\n'
    assert_holds(opened(tmp_path, text, "p.xy"), {"Position": [0, 1], "Static Pressure": [5, 6]})
    contents = opened(tmp_path, text + '\n((xy/key/label "low wall")\n0.5\t7\n)\n', "p.xy")
    assert_holds(contents, {"Position": [0, 1, 0.5], "Static Pressure": [5, 6, 7], "curve": ["top", "top", "low wall"]})
    assert contents.load("top/Static Pressure").tolist() == [5, 6]


def test_a_fluent_profile(tmp_path):
    text = "((inlet point 3)\n(x\n 0 0.5\n 1)\n(x-velocity\n1\n2\n3\n)\n)\n"
    assert_holds(opened(tmp_path, text, "inlet.prof"), {"x": [0, 0.5, 1], "x-velocity": [1, 2, 3]})
    with pytest.raises(MultiopError, match="declares 4 points"):
        opened(tmp_path, text.replace("point 3", "point 4"))
    with pytest.raises(MultiopError, match="ends within"):
        opened(tmp_path, text[:-7])


@pytest.mark.parametrize("separator", [",", " "])
def test_a_fluent_ascii_export(separator, tmp_path):
    rows = [["nodenumber", "x-coordinate", "pressure"], ["1", "0.000E+00", "-1.500E+00"], ["2", "1.0E-01", "2.0E+00"]]
    text = "".join(separator.join(f"{cell:>16}" for cell in row) + "\n" for row in rows)
    assert_holds(
        opened(tmp_path, text, "wall"), {"nodenumber": [1, 2], "x-coordinate": [0, 0.1], "pressure": [-1.5, 2]}
    )


@pytest.mark.parametrize("mark", ":_")
def test_paraview_components_are_vectors(mark, tmp_path):
    names = [f"{stem}{mark}{axis}" for stem in ("U", "Points") for axis in range(3)]
    values = np.arange(12.0).reshape(2, 6)
    text = ",".join(f'"{name}"' for name in names) + "\n" + "".join(",".join(map(str, row)) + "\n" for row in values)
    contents = opened(tmp_path, text)
    assert_holds(contents, {"U": values[:, :3], "Points": values[:, 3:], **dict(zip(names, values.T, strict=True))})
    assert contents["U"].is_vector and not opened(tmp_path, "u_0,u_1,u_2\n1,5,2\n")["u"].is_vector


@pytest.mark.parametrize(
    "text",
    [
        'TITLE = "a ZONE of flow"\nVARIABLES = "X", "P"\nZONE T="one", I=3, F=POINT\n0 5\n1 6\n2 7\n',
        'VARIABLES = "X"\n"P"\nZONE T="one"\n STRANDID=0\n I=3, J=1, K=1, ZONETYPE=Ordered\n DATAPACKING=BLOCK\n'
        " DT=(SINGLE SINGLE )\n 0 1\n 2 5 6 7\n",
        "# written by a script\nvariables = X P\nzone i=3\n0.0D0, 5\n1, 6\n2, 7\n",
        "VARIABLES = X, P\nZONE I=3\n0 1 2\n5 6 7\n",
        'VARIABLES = "X","P"\n0 5\n1 6\n2 7\n',
        'VARIABLES = "X","P"\nZONE N=3, E=1, F=FEPOINT, ET=TRIANGLE\n0 5\n1 6\n2 7\n1 2 3\nTEXT X=1, Y=1, T="a"\n',
    ],
)
def test_tecplot_packings(text, tmp_path):
    assert_holds(opened(tmp_path, text, "flow.plt"), {"X": [0, 1, 2], "P": [5, 6, 7]})


def test_tecplot_zones_share_variables(tmp_path):
    text = (
        'VARIABLES = "X", "P [Pa]"\nZONE T="early", I=2, DATAPACKING=BLOCK, SOLUTIONTIME=0.5\n0 1 2*5\n'
        'ZONE T="late", I=2, DATAPACKING=POINT, SOLUTIONTIME=1, VARSHARELIST=([1]=1)\n7\n8\n'
    )
    contents = opened(tmp_path, text)
    zones = {"zone": ["early", "early", "late", "late"], "solution_time": [0.5, 0.5, 1, 1]}
    assert_holds(contents, {"X": [0, 1, 0, 1], "P [Pa]": [5, 5, 7, 8], **zones})
    assert contents["P [Pa]"].units == "Pa"


@pytest.mark.parametrize(("size", "elements"), [("I=3", ""), ("NODES=3, ELEMENTS=2, ZONETYPE=FELINESEG", "1 2\n2 3\n")])
def test_tecplot_cell_centred_variables_get_their_centres(size, elements, tmp_path):
    text = f"VARIABLES = X P\nZONE {size}, DATAPACKING=BLOCK, VARLOCATION=([2]=CELLCENTERED)\n0 1 4\n5 6\n{elements}"
    assert_holds(opened(tmp_path, text), {"X": [0, 1, 4], "P": [5, 6], "cell_X": [0.5, 2.5]})


@pytest.mark.parametrize(
    ("zone", "message"),
    [
        ("ZONE I=3, F=POINT\n0 5\n1 6\n", "has 4 numbers.*need 6"),
        ("ZONE I=2, F=POINT\n0 5 9\n1 6 9\n", "has 6 numbers.*need 4"),
        ("ZONE I=2\n0\n1\n5\n6\n", "DATAPACKING"),
        ("ZONE T=a\n0 5 9\n1 6 9\n", "one line of 2 numbers"),
        ("ZONE I=99999999999, J=99999999\n0 5\n", "memory"),
    ],
)
def test_tecplot_refusals(zone, message, tmp_path):
    with pytest.raises(MultiopError, match=message):
        opened(tmp_path, "VARIABLES = X P\n" + zone)


def test_real_tecplot_files():
    folder = paths.SHARED / "meshes" / "solver-files" / "tecplot"
    if not folder.is_dir():
        pytest.skip("the solvers' files are not beside the checkout")
    flow = open_file(folder / "flow.tec")
    assert flow["P"].shape == (441,) and flow.load("P")[:2].tolist() == [-48.7102, -48.6598]
    assert open_file(folder / "tecplot_ascii.dat")["X Velocity"].shape == (180,)
    assert open_file(folder / "cellcentered.tec").load("Q").tolist() == [1.2256, -1.2256]


def abaqus_table(part, headings, rows):
    lines = [f"Field Output reported at nodes for part: {part}", ""]
    lines += ["".join(f"{cell:>16}" for cell in line) for line in headings] + ["-" * 49]
    lines += ["".join(f"{cell:>16}" for cell in row) for row in rows]
    lines += ["", "", "  Minimum  1.  2.", "     At Node  1  1", "", "  Maximum  3.  4.", "     At Node  2  2", ""]
    return "\n".join([*lines, "   Total  4.  6.", "", ""])


ABAQUS = "*" * 80 + "\nField Output Report, written today\n\nSource 1\n---------\n\n   Step: Step-1\n"
ABAQUS += "   Frame: Increment      1: Step Time =    1.000\n\nLoc 1 : Nodal values from source 1\n\n"
DISPLACEMENTS = [["Node Label", "U.U1", "U.U2"], ["", "@Loc 1", "@Loc 1"]]


def test_an_abaqus_field_report_with_two_parts(tmp_path):
    text = ABAQUS + abaqus_table("BEAM-1", DISPLACEMENTS, [[1, "1.", "2."], [2, "-746.369E-06", "NoValue"]])
    contents = opened(tmp_path, text + abaqus_table("PIN-1", DISPLACEMENTS, [[1, "5.", "6."]]), "beam.rpt")
    first, second = [1, -746.369e-6, 5], [2, NAN, 6]
    expected = {"Node Label": [1, 2, 1], "U.U1": first, "U.U2": second, "U": np.transpose([first, second])}
    assert_holds(contents, expected | {"part": ["BEAM-1", "BEAM-1", "PIN-1"]})
    assert contents["U"].is_vector


def test_abaqus_frames_locations_and_headings_that_touch(tmp_path):
    headings = [["Element", "Int", "S.Max.Principal", "S.S11", "S.S11"], ["Label", "Pt", "@Loc 1", "@Loc 1", "@Loc 2"]]
    text = ABAQUS + abaqus_table("P", headings, [[7, 1, "2.", "3.", "4."]])
    contents = opened(tmp_path, text + text.replace("1.000", "2.000"))
    names = ["Element Label", "Int Pt", "S.Max.Principal", "S.S11 @Loc 1", "S.S11 @Loc 2"]
    assert [contents.load(name)[1] for name in names] == [7, 1, 2, 3, 4]
    assert contents.load("step_time").tolist() == [1, 2]


def test_an_abaqus_xy_report_with_wrapped_headings(tmp_path):
    text = (
        "\n"
        "                                               _U:U2 PI: PART-1-      RF:RF2 PI:\n"
        "                X               ALLKE               1 N: 83          BEAM-1 N: 5\n"
        "\n"
        "                 0.                 0.                 0.             NoValue\n"
        "               100.E-03             2.5               -1.25E-03           4.\n\n\n"
    )
    expected = {"X": [0, 0.1], "ALLKE": [0, 2.5], "_U:U2 PI: PART-1-1 N: 83": [0, -0.00125]}
    assert_holds(opened(tmp_path, text, "abaqus.rpt"), expected | {"RF:RF2 PI: BEAM-1 N: 5": [NAN, 4]})


PARTS = "((0 0 0) (4 5 6)) ((0 0 0) (1 1 1))"
PROBES = "# Probe 0 (0 0.5 0)\n# Probe 1 (1 0.5 0)\n"


@pytest.mark.parametrize(
    "head",
    [
        PROBES + "#  Probe  0  1\n#  Time\n",
        PROBES + "# Time  0  1\n",
        "#  x  0  1\n#  y  0.5  0.5\n#  z  0  0\n#  Time\n",
    ],
)
def test_openfoam_probes(head, tmp_path):
    assert_holds(opened(tmp_path, head + "0.1 1 2\n0.2 3 4\n", "p"), {"Time": [0.1, 0.2], "p": [[1, 2], [3, 4]]})
    contents = opened(tmp_path, head + "0.1  (1 2 3)  (4 5 6e-1)\n", "U")
    assert_holds(contents, {"Time": [0.1], "U": [[[1, 2, 3], [4, 5, 0.6]]]})
    assert contents["U"].is_vector and contents.load("probe_1_y").tolist() == [5]
    assert contents.load("probe_position").tolist() == [[0, 0.5, 0], [1, 0.5, 0]]
    assert opened(tmp_path, head + "0.1 (1 2 3 4 5 6) (7 8 9 10 11 12)\n", "R").load("probe_1_yz").tolist() == [11]


def test_a_probe_outside_the_mesh_and_an_unfinished_row(tmp_path):
    with pytest.warns(MultiopWarning, match="Probe 1 .* outside"):
        contents = opened(tmp_path, PROBES[:-1] + "  # Not Found\n# Time\n0.1 2 -1e+300\n", "alpha.water")
    assert_holds(contents, {"Time": [0.1], "alpha.water": [[2, NAN]]})
    with pytest.warns(MultiopWarning, match="cut short"):
        assert opened(tmp_path, PROBES + "0.1 (1 2 3) (4 5 6)\n0.2 (1 2 3) (4 5 6", "U")["U"].shape == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("# Time\tforces(pressure viscous)\tmoments(pressure viscous)\n1\t" + PARTS, "forces_viscous"),
        (f"# Time\tforces(pressure, viscous) moment(pressure, viscous)\n1\t({PARTS})", "forces_viscous"),
        ("# Time  \t(total_x total_y total_z)\t(viscous_x viscous_y viscous_z)\n1  \t(1 2 3)\t(4 5 6)", "viscous"),
        ("# Time  \ttotal_x total_y total_z\tviscous_x viscous_y viscous_z\n1  \t1 2 3\t4 5 6", "viscous"),
        ("# Time  \ttotal_x total_y total_z\tviscous_x viscous_y viscous_z\n1   1 2 3 4 5 6", "viscous"),
        ("# Time  \tareaAverage(p)\tareaAverage(U)\n1  \t7\t(4 5 6)", "areaAverage(U)"),
    ],
)
def test_openfoam_forces_in_each_spelling(text, name, tmp_path):
    contents = opened(tmp_path, f"# Forces\n# CofR : (0 0 0)\n#\n{text}\n", "force.dat")
    assert contents.load(name).tolist() == [[4, 5, 6]] and contents[name].is_vector
    assert contents.load(f"{name}_y").tolist() == [5] and contents.load("Time").tolist() == [1]


def test_openfoam_coefficients_and_residuals(tmp_path):
    text = "# Force coefficients\n# liftDir : (0 1 0)\n# magUInf : 20\n#\n# Time  \tCd  \tCl(f)\n1  \t0.5\t0.25\n"
    assert_holds(opened(tmp_path, text), {"Time": [1], "Cd": [0.5], "Cl(f)": [0.25]})
    text = "# Solver information\n# Time \tp_solver \tp_initial\n0 \tN/A\tN/A\n1 \tGAMG\t0.5\n2 \tGAMG\t0.25\n"
    expected = {"Time": [0, 1, 2], "p_solver": ["", "GAMG", "GAMG"], "p_initial": [NAN, 0.5, 0.25]}
    assert_holds(opened(tmp_path, text), expected)


def test_openfoam_sets_and_surfaces(tmp_path):
    contents = opened(tmp_path, "0 \t7 \t1 \t5 \t3\n0.5 \t8 \t4 \t9 \t6\n", "line_p_rgh_U.xy")
    assert contents.load("p_rgh").tolist() == [7, 8] and contents.load("U").tolist() == [[1, 5, 3], [4, 9, 6]]
    assert contents.load("position").tolist() == contents.load("column_0").tolist() == [0, 0.5]
    assert "p" not in opened(tmp_path, "0 7\n0.5 8\n", "line_grad_p.xy").arrays
    surface = "# p  FACE_DATA 2\n#  x  y  z  p\n0 1 2 7\n3 4 5 8\n"
    assert_holds(opened(tmp_path, surface, "p_wall.raw"), {"x": [0, 3], "y": [1, 4], "z": [2, 5], "p": [7, 8]})
    with pytest.warns(MultiopWarning, match="declares 3 points"):
        opened(tmp_path, surface.replace("DATA 2", "DATA 3"))


@pytest.mark.parametrize(
    "headings",
    [
        ["Time (s)", "Temperature (K), Point: (0.1, 0.2)", "Temperature (K), Point: 7", "Pressure (Pa), Point: 7"],
        ["freq (Hz)", "Total sound pressure level (dB)", "Displacement, X component (m)", "Mode number"],
        ["x", "Temperature (K) @ t=0", "Velocity magnitude (m/s) @ t=0", "u*2 + 1 (m/s) @ t=0"],
    ],
)
def test_comsol_headings_that_overflow_their_fields(headings, tmp_path):
    contents = opened(tmp_path, comsol(headings, [[1, 2, 3, 4], [5, 6, 7, 8]], kind="Table"))
    assert [contents.load(name).tolist() for name in headings] == [[1, 5], [2, 6], [3, 7], [4, 8]]


def test_an_old_fluent_monitor_with_tabs_between_its_numbers(tmp_path):
    contents = opened(tmp_path, '"Drag Convergence"\n"Flow Time" "Cd"\n0.1\t1.5\n0.2\t1.25\n', "cd-history")
    assert_holds(contents, {"Flow Time": [0.1, 0.2], "Cd": [1.5, 1.25]})


def test_a_restart_within_a_fluent_report_is_announced(tmp_path):
    with pytest.warns(MultiopWarning, match="'Time Step' goes back .* line 5, '2 0.7'"):
        contents = opened(tmp_path, '("Time Step" "drag")\n1 0.5\n2 0.6\n3 0.8\n2 0.7\n')
    assert contents.load("drag").tolist() == [0.5, 0.6, 0.8, 0.7]


@pytest.mark.parametrize("mark", ["-1e+300", "-1.79769e+307"])
def test_a_probe_that_leaves_the_mesh_is_missing_from_then_on(mark, tmp_path):
    text = f"# Probe 0 (0 0 0)\n# Probe 1 (1 0 0)\n# Time 0 1\n1 5 6\n2 7 {mark}\n"
    with pytest.warns(MultiopWarning, match="Probe 1 .* outside the mesh at 1 of its times"):
        assert_holds(opened(tmp_path, text, "p"), {"Time": [1, 2], "p": [[5, 6], [7, NAN]]})


def test_an_abaqus_heading_that_fills_its_column(tmp_path):
    headings = "      Node Label         S.Mises S.Max. Principal\n" + " " * 16 + f"{'@Loc 1':>16}" * 2
    text = f"Field Output Report\n\n{headings}\n{'-' * 49}\n{1:16}{2.5:16}{3.5:16}\n"
    assert_holds(opened(tmp_path, text), {"Node Label": [1], "S.Mises": [2.5], "S.Max. Principal": [3.5]})


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        ("/*---*\\\n| OpenFOAM |\n\\*---*/\nFoamFile\n{\n class volScalarField;\n}", "an OpenFOAM field"),
        ("# vtk DataFile Version 3.0\nflow\nASCII", "a VTK file"),
        ('<?xml version="1.0"?>\n<VTKFile type="PolyData">', "a VTK file"),
        ("$MeshFormat\n4.1 0 8", "a Gmsh mesh"),
    ],
)
def test_a_mesh_or_a_field_is_not_taken_for_a_table(start, kind, tmp_path):
    with pytest.raises(MultiopError, match=f"is no table, but {kind}"):
        opened(tmp_path, f"{start}\n1 2 5\n3 4 1\n", "p")


def xy_block(*rows):
    heading, *values = ("".join(f"{cell:>19}" for cell in row) + "\n" for row in rows)
    return f"\n{heading}\n{''.join(values)}\n"


@pytest.mark.parametrize("first_column", [0, 1], ids=["X repeated", "X once"])
def test_an_abaqus_xy_report_that_wraps_at_the_page_width(tmp_path, first_column):
    further = [row[first_column:] for row in [("X", "ALLSE", "ALLWK"), ("0.", "5.", "NoValue"), ("1.", "6.", "8.")]]
    text = xy_block(("X", "ALLIE", "ALLKE"), ("0.", "1.", "3."), ("1.", "2.", "4.")) + xy_block(*further)
    expected = {"X": [0, 1], "ALLIE": [1, 2], "ALLKE": [3, 4], "ALLSE": [5, 6], "ALLWK": [NAN, 8]}
    assert_holds(opened(tmp_path, text, "abaqus.rpt"), expected)


def test_wrapped_abaqus_columns_that_were_cut_short(tmp_path):
    text = xy_block(("X", "ALLIE"), ("0.", "1."), ("1.", "2.")) + xy_block(("ALLSE",), ("5.",))
    with pytest.raises(MultiopError, match="do not fit the rows above"):
        opened(tmp_path, text, "abaqus.rpt")
