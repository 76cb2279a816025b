"""Workbooks and Parquet files give the variables of the same table as CSV."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_files import assert_holds, opened

from multiop import MultiopError, MultiopWarning
from multiop.data.formats import open_file
from multiop.data.formats.table import workbook

TABLE = [["steel grade", "p (Pa)", "u_0.5", "u_2"], ['1" bar', 1e-7, 1, 2.25], ["#2", None, 3, 0.1], ["B", -4, 5, 6]]


def saved(folder, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def assert_as_csv(contents, folder):
    csv = opened(folder, pd.DataFrame(TABLE[1:], columns=TABLE[0]).to_csv(index=False))
    assert csv.load("u").tolist() == [[1, 2.25], [3, 0.1], [5, 6]]
    assert_holds(contents, {name: csv.load(name) for name in csv.arrays})
    assert contents["p (Pa)"].units == "Pa" and contents["u"].dims == csv["u"].dims


@pytest.mark.parametrize("rows", [TABLE, [["Runs of March"], [], *([None, None, *row] for row in TABLE)]])
def test_a_sheet_is_read_as_its_csv(rows, tmp_path):
    assert_as_csv(open_file(saved(tmp_path, Runs=rows)), tmp_path)


def test_units_numbers_as_text_and_labels_in_a_sheet(tmp_path):
    contents = open_file(saved(tmp_path, Runs=[["Flow\nspeed", "v"], ["m/s", None], ["1.5", "1.10"], [2, "1.1"]]))
    assert_holds(contents, {"Flow speed": [1.5, 2], "v": [1.1, 1.1]})
    assert contents["Flow speed"].units == "m/s" and contents["v"].as_labels().read(()).tolist() == ["1.10", "1.1"]


def test_sheets_are_never_merged(tmp_path):
    path = saved(
        tmp_path, train=[["a", "y"], [1, 2], [3, 4]], test=[["a", "z"], [5, 6]], Notes=[["a"], ["Made by hand"]]
    )
    with pytest.warns(MultiopWarning, match=r"'Notes'.*left out"):
        contents = open_file(path)
    assert_holds(contents, {"train/a": [1, 3], "y": [2, 4], "test/a": [5], "z": [6]})


def test_errors_and_formulas_name_their_row(tmp_path):
    path = saved(tmp_path, Runs=[["a", "b", "c", "d"], [1, 2, "=A2*2", "#N/A"], [3, "#DIV/0!", "=A3*2", 4]])
    with pytest.warns(MultiopWarning, match="no stored result, first in C2"):
        contents = open_file(path)
    np.testing.assert_array_equal(contents.load("d"), [np.nan, 4])
    with pytest.raises(MultiopError, match="line 3 has '#DIV/0!'"):
        contents.load("b")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "calculated.xlsm", "w") as new:
        for part in old.namelist():
            new.writestr(part, old.read(part).replace(b"<v />", b"<v>6</v>").replace(b"<v></v>", b"<v>6</v>"))
    assert open_file(tmp_path / "calculated.xlsm").load("c").tolist() == [6, 6]


def test_an_opendocument_sheet_and_text_called_xls(tmp_path):
    words = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{w}</text:p></table:table-cell>' for w in "ay"
    )
    numbers = "".join(f'<table:table-cell office:value-type="float" office:value="{n}"/>' for n in (1.5, 2))
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in (words, numbers))
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<office:body><table:table table:name="S">{rows}</table:table></office:body>')
    assert_holds(open_file(tmp_path / "book.ods"), {"a": [1.5], "y": [2]})
    assert_holds(opened(tmp_path, "a\ty\n1.5\t2\n", "logger.xls"), {"a": [1.5], "y": [2]})


def test_a_workbook_past_the_limits_is_not_called_damaged(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["CA1000000"] = "a", 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(MultiopError, match=r"cells.*past the limit"):
        open_file(tmp_path / "far.xlsx")
    monkeypatch.setattr(workbook, "LARGEST_UNPACKED", 1000)
    with pytest.raises(MultiopError, match="unpacked size"):
        open_file(saved(tmp_path, Runs=TABLE))


def test_parquet_is_read_as_its_csv(tmp_path):
    frame = pd.DataFrame(TABLE[1:], columns=TABLE[0], index=[7, 3, 9]).astype({"steel grade": "category"})
    frame.to_parquet(tmp_path / "runs.parquet")
    assert_as_csv(open_file(tmp_path / "runs.parquet"), tmp_path)


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 5, 2, name="run"), pd.Index([1, 3], name="run")])
def test_a_named_index_is_a_column(index, tmp_path):
    pd.DataFrame({"y": [0.5, 2]}, index=index).to_parquet(tmp_path / "runs.parquet")
    assert_holds(open_file(tmp_path / "runs.parquet"), {"run": [1, 3], "y": [0.5, 2]})


def test_lists_add_axes_and_structs_add_columns(tmp_path):
    columns = {"u": [[1, 2], [3]], "grid": [[[1.0], [2]], [[3], [4]]], "s": [{"a": 1}, {"a": None}], "raw": [b"", b"a"]}
    pq.write_table(pa.table(columns), tmp_path / "runs.parquet")
    with pytest.warns(MultiopWarning, match="'raw'"):
        contents = open_file(tmp_path / "runs.parquet")
    assert_holds(contents, {"u": [[1, 2], [3, np.nan]], "grid": columns["grid"], "s.a": [1, np.nan]})


def test_a_truncated_file_is_called_damaged(tmp_path):
    pq.write_table(pa.table({"y": [1.0]}), tmp_path / "runs.parquet")
    for path, kind in [(tmp_path / "runs.parquet", "Parquet file"), (saved(tmp_path, Runs=TABLE), "workbook")]:
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(MultiopError, match=f"damaged or not a {kind}"):
            open_file(path)


def test_a_partitioned_parquet_folder(tmp_path):
    table = {"speed": [2, 2, 10], "gap": [0.5, 1.5, 0.5], "p": [1.5, 2.5, 3.5]}
    pd.DataFrame(table).to_parquet(tmp_path / "runs.parquet", partition_cols=["speed", "gap"])
    assert_holds(open_file(tmp_path / "runs.parquet"), table)


def test_parquet_parts_join_in_natural_order(tmp_path):
    folder = tmp_path / "runs.parquet"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    with pytest.raises(MultiopError, match="holds no Parquet files"):
        open_file(folder)
    for number, value in [(1, 1), (2, None), (10, 2.5)]:
        pq.write_table(pa.table({"p": [value]}), folder / f"part.{number}.parquet")
    assert_holds(open_file(folder), {"p": [1, np.nan, 2.5]})
    pq.write_table(pa.table({"p": [1], "q": [2]}), folder / "part.11.parquet")
    with pytest.raises(MultiopError, match="only one of them has 'q'"):
        open_file(folder)
