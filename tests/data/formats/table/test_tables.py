import numpy as np
import pytest

import multiop

CLEAN = "Speed,x,p (°C)\n1.5,0.25,1200.5\n1.5,0.5,-3\n2.5,0.25,4\n2.5,0.5,5e-1\n"
ROLES = {"params": "Speed", "coords": "x", "outputs": "p (°C)"}
SEMICOLONS = CLEAN.replace(",", ";")
LINES = CLEAN.splitlines()


def read(tmp_path, content, **roles):
    (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return multiop.read(tmp_path / "table.csv", **roles or ROLES).dataset


SAVED = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "grouped decimal commas": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark and CRLF": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title": "Wind tunnel, March\n\n" + CLEAN,
    "padded title": "Wind tunnel,,\n,,\n" + CLEAN,
    "title and a column of labels": "Report,,,\n" + "\n".join(f"rig,{line}" for line in LINES),
    "dashes for units": "\n".join([LINES[0], "-,-,-", *LINES[1:]]),
    "spaced thousands": SEMICOLONS.replace(".", ",").replace("1200", "1\u202f200"),
    "separator hint": "sep=;\n" + SEMICOLONS,
    "commented header": "# made by a script\n# " + CLEAN,
    "units": "\n".join([LINES[0], "[m/s],[m],[-]", *LINES[1:]]),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "upper case": CLEAN.upper(),
    "index column": "\n".join(f"{i - 1 if i else ''},{line}" for i, line in enumerate(LINES)),
    "row names": "\n".join(f'"{i}",{line}' if i else line for i, line in enumerate(LINES)),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in LINES),
    "typographic minus": CLEAN.replace("-3", "\u22123"),
    "rows in another order": "\n".join([LINES[i] for i in (0, 2, 4, 1, 3)]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it(form, tmp_path):
    dataset = read(tmp_path, SAVED[form])
    assert dataset.Speed.values.tolist() == [1.5, 2.5] and dataset.x.values.tolist() == [0.25, 0.5]
    assert dataset["p (°C)"].values.tolist() == [[1200.5, -3], [4, 0.5]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Speed;x;p (°C)\n1;1;1,234\n1;2;2,500\n", "decimals or thousands"),
        (SEMICOLONS.replace("1.5", "1,5"), "mixes decimal commas"),
        (CLEAN.replace("-3", "#DIV/0!"), "line 3 has '#DIV/0!'"),
        (CLEAN.replace("-3", "-3,7"), "this row has more"),
        (CLEAN.replace("2.5,0.5", ",0.5"), "'Speed' is missing or infinite in data row 4"),
        (CLEAN.replace("Speed", "x"), "2 columns called 'x'"),
        (CLEAN.replace("Speed", "Sped"), "Did you mean 'Sped'"),
        (LINES[0], "no row of data"),
        ("0,0.1,0.2,0.3\n5,1,7,2\n3,1,4,1\n", "header of coordinates or a row of data"),
    ],
)
def test_an_ambiguous_or_broken_table_names_the_cause(content, message, tmp_path):
    with pytest.raises(multiop.MultiopError, match=message):
        read(tmp_path, content)


def test_wide_columns_go_in_numerical_order(tmp_path):
    names = sorted(f"u_{i}" for i in range(12))
    rows = [",".join([*names, "0.5", "0.25"]), *[",".join([name[2:] for name in names] + ["2", "1"])] * 3]
    dataset = read(tmp_path, "\n".join(rows), inputs="u", outputs="values")
    assert dataset.u[0].values.tolist() == list(range(12))
    assert dataset["values"][0].values.tolist() == [1, 2] and dataset.values_at.values.tolist() == [0.25, 0.5]


def test_tables_without_headers_are_bare_arrays(tmp_path):
    values = np.random.default_rng(0).normal(size=(5, 3))
    np.savetxt(tmp_path / "y.txt", values)
    (tmp_path / "alpha.csv").write_text("alpha\n1\n2\n3\n4\n5\n")
    dataset = multiop.read([tmp_path / "alpha.csv", tmp_path / "y.txt"], params="alpha", outputs="y").dataset
    assert np.array_equal(dataset.y, values) and dataset.alpha.values.tolist() == [1, 2, 3, 4, 5]


def test_an_id_groups_rows_whose_inputs_vary_and_a_product_of_points_is_a_grid(tmp_path):
    rows = [f"{run},{t},{x},{run + x},{run * t}" for run in (7, 3) for x in (0, 1, 2) for t in (1, 2)]
    roles = {"inputs": "u", "coords": ["t", "x"], "outputs": "y"}
    dataset = read(tmp_path, "\n".join(["run,t,x,u,y", *rows]), **roles, sample_id="run")
    assert dataset.y.dims == ("sample", "t", "x") and dataset.y[:, :, 0].values.tolist() == [[7, 14], [3, 6]]
    with pytest.raises(multiop.MultiopError, match="sample_id="):
        read(tmp_path, "\n".join(["run,t,x,u,y", *rows]), **roles)


def test_a_structured_mesh_is_numbered_alike_however_its_rows_are_ordered(tmp_path):
    random = np.random.default_rng(0)
    rows = [f"{a},{x},{a * y},{x + y}" for a in (1, 1.01, 1.02) for x in range(5) for y in range(1, 6)]
    dataset = read(
        tmp_path, "\n".join(["a,x,y,p", *random.permutation(rows)]), params="a", coords=["x", "y"], outputs="p"
    )
    assert (dataset.p == dataset.p[0]).all()


def test_a_row_of_totals_is_left_out_with_a_warning(tmp_path):
    with pytest.warns(multiop.MultiopWarning, match="summary"):
        assert read(tmp_path, CLEAN + "Total,1.5,1202\n").equals(read(tmp_path, CLEAN))
