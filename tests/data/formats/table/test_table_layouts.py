"""Headings are matched to columns with certainty, and no row is dropped unannounced."""

import numpy as np
import pytest
import xarray as xr
from table_files import assert_holds, opened

import multiop
from multiop import MultiopError, MultiopWarning
from multiop.data.formats import open_file, write_file
from multiop.data.schema.roles import Roles

NAN = np.nan
ROWS = "1 2.5 3\n4 5.5 6\n7 8.5 9\n"
CSV = ROWS.replace(" ", ",")
FIRST, SECOND, THIRD = [1, 4, 7], [2.5, 5.5, 8.5], [3, 6, 9]
ABC = {"a": FIRST, "b": SECOND, "c": THIRD}


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\n" + CSV.replace("\n", ",\n"),
        "a,b,c,\n1,2.5,3,a remark\n4,5.5,6,\n7,8.5,9,\n",
        "# a b c\n" + ROWS.replace(" ", "\t"),
        "Zone 2, N=40\n\na,b,c\n" + CSV,
        "% a b c\n" + ROWS,
        "a, b, c\n" + ROWS,
        "Results of today\nfrom the second rig, as measured\na b c\n" + ROWS,
        "Results of today\nRun 12 repeated\na b c\n" + ROWS,
        "a b c\n----- ---\n" + ROWS,
        "a,b,c\n1,2.5,3\n# the pump was changed\n4,5.5,6\n7,8.5,9\n",
        "   a    b  c\n0  1  2.5  3\n1  4  5.5  6\n2  7  8.5  9\n",
        "a,b,c,a\n1,2.5,3,1\n4,5.5,6,4\n7,8.5,9,7\n",
        "".join(f"note {i}\n" for i in range(200)) + "a,b,c\n" + CSV,
        "".join(f"# note {i}\n" for i in range(200)) + "a b c\n[m] [s] [K]\n" + ROWS,
        "A title line\n" * 200 + "a b c\n" + ROWS,
    ],
)
def test_the_headings_find_their_columns(text, tmp_path):
    assert_holds(opened(tmp_path, text), ABC)


@pytest.mark.parametrize(
    ("heading", "rows", "names", "units"),
    [
        ("x (m) k [W/(m K)] Cd(f)", ROWS, ["x (m)", "k [W/(m K)]", "Cd(f)"], ["m", "W/(m K)", None]),
        ("Time Step  drag force  max(T)", ROWS, ["Time Step", "drag force", "max(T)"], [None] * 3),
        ('k,"Pressure\n(Pa)","a\nb\nc"', CSV, ["k", "Pressure (Pa)", "a b c"], [None, "Pa", None]),
        ("# [1]=t [2]=m [3]=e", ROWS, ["[1]=t", "[2]=m", "[3]=e"], [None] * 3),
        ("t k p\n[s] [W/m K] [-]", ROWS, ["t", "k", "p"], ["s", "W/m K", None]),
        ("t,u,p (inlet)\ns,m/s,-", CSV, ["t", "u", "p (inlet)"], ["s", "m/s", None]),
        ("t,h,p\n(s),[W/(m^2 K)],", CSV, ["t", "h", "p"], ["s", "W/(m^2 K)", None]),
    ],
)
def test_headings_with_spaces_and_units(heading, rows, names, units, tmp_path):
    contents = opened(tmp_path, f"{heading}\n{rows}")
    assert_holds(contents, dict(zip(names, ABC.values(), strict=True)))
    assert [contents[name].units for name in names] == units


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step drag\n" + ROWS, "3 columns, but 2 headings"),
        ("step,drag\n" + CSV, "3 columns, but 2 headings"),
        ("Time Step drag lift\n" + ROWS, "3 columns, but 4 headings"),
        ("x,Stress, xx,p\n" + CSV, "3 columns, but 4 headings in line 1"),
        ("Title of three\nTime Step drag lift\n" + ROWS, "4 headings in line 2"),
        ("a (m) c d\n1 2 3 4\n5 6 7 9\n", "cannot be matched"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n1 2 3\n", "2 values in line 3"),
        ("# a b c\n" + ROWS + "# a c b\n" + ROWS, "change in line 5"),
        ('a,b,c\n1,2,3\n4,"5,6\n7,8,9\n1,2,3\n', "quote is never closed"),
        ("a,b,c\n1,2,3,4,5\n" + CSV, "this row has more: line 2"),
        ("note\n" * 250 + "a,b,c\n" + CSV, "at most 200 lines"),
    ],
)
def test_what_cannot_be_matched_is_refused(text, message, tmp_path):
    with pytest.raises(MultiopError, match=message) as refusal:
        opened(tmp_path, text)
    assert "damaged" not in str(refusal.value)


def test_a_comment_that_fits_no_columns_names_none(tmp_path):
    with pytest.warns(MultiopWarning, match="taken for a title"):
        contents = opened(tmp_path, "# step drag\n" + ROWS)
    assert "drag" not in contents.arrays and contents.load("column_1").tolist() == SECOND


def test_a_blank_field_is_found_by_its_alignment(tmp_path):
    contents = opened(tmp_path, "  a    b  c\n  1       3\n  4  5.5  6\n  7  8.5  9\n")
    assert_holds(contents, ABC | {"b": [NAN, 5.5, 8.5]})


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        ("#10,11,12\n", "a comment: line 5"),
        ("a,b,c\n", "repeat of the headings"),
        ("Mean,5.5,6\nStd,3,3\nMax,8.5,9\n", "summary: line 5.*2 more"),
        ("10,1", "cut short"),
        ("End of report\n", "a note"),
    ],
)
def test_a_row_that_is_left_out_is_announced(ending, reason, tmp_path):
    with pytest.warns(MultiopWarning, match=reason):
        assert_holds(opened(tmp_path, "a,b,c\n" + CSV + ending), ABC)


def test_a_file_that_ends_within_a_number_loses_that_row(tmp_path):
    text = "t p\n" + "".join(f"{t} {t * 1e-5:.4e}\n" for t in range(1, 6))
    assert opened(tmp_path, text.rstrip())["p"].shape == (5,)
    with pytest.warns(MultiopWarning, match="cut short"):
        assert opened(tmp_path, text[:-2])["p"].shape == (4,)


@pytest.mark.parametrize("labels", [["#1", "A", "#2"], ["#1", "#2", "#3"], ["min", "max", "nominal"][::-1]])
def test_rows_are_kept_whatever_their_labels(labels, tmp_path):
    text = "run,y\n" + "".join(f"{label},{y}\n" for label, y in zip(labels, FIRST, strict=True))
    assert_holds(opened(tmp_path, text), {"run": labels, "y": FIRST})


def test_a_first_row_without_numbers_is_a_row(tmp_path):
    assert opened(tmp_path, "a,b,c\n#N/A,0,0\n" + CSV).load("b").tolist() == [0, *SECOND]
    contents = opened(tmp_path, "a,b,c\nfailed,failed,failed\n" + CSV)
    with pytest.raises(MultiopError, match="line 2 has 'failed'"):
        contents.load("b")


def test_numbers_as_labels_keep_their_spelling(tmp_path):
    (tmp_path / "t.csv").write_text("version,y\n1.1,1\n1.10,2\n007,3\n2.0,4\n")
    data = multiop.read(tmp_path / "t.csv", params="version", outputs="y", labels="version")
    assert data.dataset.version.values.ravel().tolist() == ["1.1", "1.10", "007", "2"]
    with pytest.warns(MultiopWarning, match="one label"):
        assert opened(tmp_path, "v,y\n1,1\n1.0,2\n")["v"].as_labels().read(()).tolist() == ["1", "1"]


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_row_may_be_longer_than_the_parsers_longest_cell(quote, tmp_path):
    row = ",".join([f"{quote}0.{'1' * 60}{quote}"] * 2500)
    text = ",".join(f"y_{i}" for i in range(2500)) + f"\n{row}\n{row}\n"
    assert opened(tmp_path, text)["y"].shape == (2, 2500)


def test_binary_content_is_refused_with_the_formats_that_are_read(tmp_path):
    (tmp_path / "flow.plt").write_bytes(b"#!TDV112\x01\x00\x00\x00")
    with pytest.raises(MultiopError, match=r"not text.*write it as ASCII.*\.npz.*\.xlsx"):
        open_file(tmp_path / "flow.plt")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1.0D+00 2.5d-1\n2.0D+00 -1.5D+2\n", [[1, 2], [0.25, -150]]),
        ("1 0.1234-105\n2 0.5000+101\n3 0.1000E+01\n", [[1, 2, 3], [0.1234e-105, 0.5e101, 1]]),
        (" 0.100E+01-0.200E+01\n-0.300E+01-0.400E-01\n", [[1, -3], [-2, -0.04]]),
        ("0.100E+010.200E+01\n0.300E+010.400E-01\n", [[1, 3], [2, 0.04]]),
        ("  1.500  2.500\n100.250200.125\n -1.000-20.000\n", [[1.5, 100.25, -1], [2.5, 200.125, -20]]),
        ("100.250200.125\n300.500400.750\n", [[100.25, 300.5], [200.125, 400.75]]),
        ("   1  2.50\n1000200.25\n", [[1, 1000], [2.5, 200.25]]),
        (" 2*0.5\n 1.0 2.0\n", [[0.5, 1], [0.5, 2]]),
        ("  1  (1.0,-2.0)\n  2  ( 0.5D0, 3.0E-01)\n", [[1, 2], [1 - 2j, 0.5 + 0.3j]]),
    ],
)
def test_fortran_numbers(rows, expected, tmp_path):
    assert_holds(opened(tmp_path, "x c\n" + rows, "fort.10"), dict(zip("xc", expected, strict=True)))


def test_a_fortran_overflow_is_missing_and_announced(tmp_path):
    contents = opened(tmp_path, "x y z\n  1.00  2.00  3.00\n  4.00******  6.00\n  7.00************\n")
    with pytest.warns(MultiopWarning, match="asterisks"):
        assert_holds(contents, {"x": FIRST, "y": [2, NAN, NAN], "z": [3, 6, NAN]})


def test_list_directed_records_continue_over_lines(tmp_path):
    values = np.arange(15).reshape(3, 5) ** 2 / 4
    lines = ["".join(f"{v:24.15f}" for v in part) + "\n" for row in values for part in (row[:3], row[3:])]
    assert_holds(opened(tmp_path, " a b c d e\n" + "".join(lines)), dict(zip("abcde", values.T, strict=True)))


def test_dates_and_ranges_are_not_numbers_that_touch(tmp_path):
    contents = opened(tmp_path, "band y\n0.5-1.0 1\n1.0-2.0 2\n")
    assert_holds(contents, {"band": ["0.5-1.0", "1.0-2.0"], "y": [1, 2]})
    assert opened(tmp_path, "day y\n2024-01-05 1.5\n2024-01-06 2.5\n").load("y").tolist() == [1.5, 2.5]


def test_written_names_and_complex_values_are_read_back(tmp_path):
    pressure = np.array([[1 + 2j, -0.5j], [-1e-7 - 3e20j, 4]])
    dataset = xr.Dataset(
        {"U:0": (("sample", "x"), [[1.0, 2], [3, 4]]), "p": (("sample", "x"), pressure)}, coords={"x": [0.0, 0.5]}
    )
    write_file(dataset, tmp_path / "p.csv", Roles(outputs=("U:0", "p")))
    expected = {"sample": [0, 0, 1, 1], "x": [0, 0.5, 0, 0.5], "U:0": [1, 2, 3, 4], "p": pressure.ravel()}
    assert_holds(open_file(tmp_path / "p.csv"), expected)


@pytest.mark.parametrize(
    "text",
    [
        "a b c\n# made by hand\n" + ROWS,
        "# a b c\n# made by hand\n" + ROWS,
        "# Columns: a b c\n" + ROWS,
        "a,Forces,\n,b,c\n" + CSV,
        "a,b,,c\n,N,,kN\n1,2.5,,3\n4,5.5,,6\n7,8.5,,9\n",
    ],
)
def test_headings_among_other_lines_of_as_many_words(text, tmp_path):
    assert_holds(opened(tmp_path, text), ABC)


@pytest.mark.parametrize("title", ["Date: 1 May", "Results of Monday"])
def test_headings_that_look_like_units_below_a_title(title, tmp_path):
    assert_holds(opened(tmp_path, f"{title}\nm s V\n{ROWS}"), {"m": FIRST, "s": SECOND, "V": THIRD})


@pytest.mark.parametrize("upper", ["t,Inlet,,Outlet,", "t,Inlet,Inlet,Outlet,Outlet"])
def test_a_group_above_repeated_headings_is_part_of_their_names(upper, tmp_path):
    contents = opened(tmp_path, f"{upper}\n,p,T,p,T\n0,1,2,3,4\n1,5,6,7,8\n")
    assert_holds(contents, {"t": [0, 1], "Inlet p": [1, 5], "Inlet T": [2, 6], "Outlet p": [3, 7], "Outlet T": [4, 8]})


def test_numbers_beside_an_empty_corner_are_headings(tmp_path):
    contents = opened(tmp_path, ",0.1,0.2,0.5,1\n10,4,3,2,1\n20,8,7,6,5\n")
    assert_holds(
        contents, {"column_0": [10, 20], "values": [[4, 3, 2, 1], [8, 7, 6, 5]], "values_at": [0.1, 0.2, 0.5, 1]}
    )


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_a_single_row_below_a_title(separator, tmp_path):
    text = "Results of the study\nCd,Cl,Cm\n0.5,1.5,2\n".replace(",", separator)
    assert_holds(opened(tmp_path, text), {"Cd": [0.5], "Cl": [1.5], "Cm": [2]})


def test_a_single_column_with_decimal_commas(tmp_path):
    assert_holds(opened(tmp_path, "speed\n1,5\n2\n-0,25\n"), {"speed": [1.5, 2, -0.25]})


def test_a_percent_sign_may_start_the_first_heading(tmp_path):
    contents = opened(tmp_path, "%a b c\n" + ROWS)
    assert contents.load("%a").tolist() == contents.load("a").tolist() == FIRST


@pytest.mark.parametrize(
    "text", ["speed,100,200,400\nlow,1.5,0.2,3\nhigh,2.5,0.1,4\nmid,1,0,2\n", "Run 5\nsteel 1.5\nwood 2.5\nglass 3\n"]
)
def test_a_first_row_that_could_be_headings_or_a_title_is_announced(tmp_path, text):
    with pytest.warns(MultiopWarning, match=f"line 1, '{text.splitlines()[0]}' is read as a row of data"):
        opened(tmp_path, text)


@pytest.mark.parametrize("separator", [",", "\t"])
def test_one_cell_above_labels_and_numbers_is_announced(tmp_path, separator):
    with pytest.warns(MultiopWarning, match="'Run 5' is read as the heading of the second"):
        opened(tmp_path, "Run 5\nsteel,1.5\nwood,2.5\nglass,3\n".replace(",", separator))


def test_a_remark_in_a_cell_of_its_own(tmp_path):
    assert_holds(opened(tmp_path, "a,b,c\n" + CSV.replace("\n", ",# converged\n", 1)), ABC)


def test_a_first_row_like_the_others_is_data(tmp_path):
    assert opened(tmp_path, "run1,1,2,4\nrun2,2,3,7\nrun3,0,1,5\n").load("column_1").tolist() == [1, 2, 0]


def test_a_numbered_title_above_headings(tmp_path):
    with pytest.warns(MultiopWarning, match="as a title.*Run 5"):
        contents = opened(tmp_path, "Run 5\nmaterial k\nsteel 1.5\nwood 2.5\nglass 3\n")
    assert_holds(contents, {"material": ["steel", "wood", "glass"], "k": [1.5, 2.5, 3]})


@pytest.mark.parametrize("separator", [" ", ",", ";", "\t"])
@pytest.mark.parametrize("remark", ["  # converged", " ! note", '\t#slow, 2 tries; 1" off', "! ok", " #"])
@pytest.mark.parametrize("count", [1, 3])
def test_remarks_after_rows(tmp_path, separator, remark, count):
    rows = ROWS.replace(" ", separator).replace("\n", f"{remark}\n", count)
    assert_holds(opened(tmp_path, separator.join("abc") + "\n" + rows), ABC)


@pytest.mark.parametrize(
    ("separator", "label"), [(",", "bar # 4"), (",", '"2 # 4"'), (",", "go 2!"), (" ", "#fine"), ("\t", "# fine")]
)
def test_marks_in_labels_start_no_remark(tmp_path, separator, label):
    text = f"a|b|tag\n1|2|{label}\n3|5|{label}\n".replace("|", separator)
    assert opened(tmp_path, text).load("tag").tolist() == [label.strip('"')] * 2


@pytest.mark.parametrize("separator", [" ", ","])
def test_short_fortran_exponents_are_numbers_among_numbers(tmp_path, separator):
    text = "a b c\n1D0 1.0-100 2D1\n1.d0 2.5 3D1\n-2d2 1.5+101 2D2\n".replace(" ", separator)
    assert_holds(opened(tmp_path, text), {"a": [1, 1, -200], "b": [1e-100, 2.5, 1.5e101], "c": ["2D1", "3D1", "2D2"]})
