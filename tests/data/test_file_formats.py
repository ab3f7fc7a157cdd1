"""Workbooks, Parquet files and npz archives."""

import re
from zipfile import ZipFile

import duckdb
import numpy as np
import openpyxl
import pytest

from robfed_client.reading import read_table
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError
from support.tables import EXPECTED, cells, content


@pytest.mark.filterwarnings("error::DeprecationWarning:robfed_client")
def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "site.XLSX"
    rows = [[], ["Doses"], ["dose", "city", "sick"], [1234.5, "Zürich", 1], ["NA", "Málaga", "0"]]
    for row in [*rows, [], ["-0.25", "Zürich", 1.0]]:
        book.active.append([None, *row])
    book.create_sheet("notes").append(["Exported on Monday"])
    book.save(path)
    records = read_table(path, TableSettings())
    assert (content(records), records.numbers.tolist()) == (EXPECTED, [4, 5, 7])

    book["notes"].append([1, 2])
    book.save(path)
    with pytest.raises(InputError, match=r"data\.sheet"):
        read_table(path, TableSettings())
    assert content(read_table(path, TableSettings(sheet="sheet"))) == EXPECTED


def test_parquet_at_a_path_that_looks_like_sql_and_a_pattern(tmp_path):
    rows = "VALUES (1234.5, 'Zürich', 1), (NULL, 'Málaga', 0), (-0.25, 'Zürich', 1)"
    duckdb.sql(f"FROM ({rows}) t(dose, city, sick)").write_parquet(str(tmp_path / "plain"))
    (tmp_path / "year=1").mkdir()
    path = (tmp_path / "plain").rename(tmp_path / "year=1" / "it's [1]*.parquet")
    assert content(read_table(path, TableSettings())) == EXPECTED


def test_npz_as_columns_and_as_a_matrix(tmp_path):
    path = tmp_path / "site.npz"
    np.savez(path, dose=[1234.5, np.nan, -0.25], city=EXPECTED[0]["city"], sick=[1.0, 0.0, 1.0])
    assert content(read_table(path, TableSettings())) == EXPECTED

    np.savez(path, y=["b", "a"], X=np.arange(8).reshape(2, 2, 2))
    records = read_table(path, TableSettings())
    assert records.features.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert cells(records.labels) == ["b", "a"]

    np.savez(path, X=np.eye(2), y=np.array([{}, {}]))
    with pytest.raises(InputError, match="never unpickled"):
        read_table(path, TableSettings())


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.npz", "a.csv", "a.pkl"])
def test_a_file_that_is_not_what_its_name_says_is_refused(read, name):
    with pytest.raises(InputError, match=name):
        read(np.random.default_rng(0).bytes(2000), name=name)


def test_parquet_keeps_codes_as_they_were_written(tmp_path):
    path = tmp_path / "site.parquet"
    rows = """VALUES (123456789012345678, 250.1::FLOAT, encode('Zürich'), -99.9::FLOAT, 1),
        (123456789012345679, 250.2::FLOAT, NULL, 0.5::FLOAT, 0)"""
    duckdb.sql(f"FROM ({rows}) t(card, icd, city, dose, sick)").write_parquet(str(path))
    settings = TableSettings(categorical=["card", "icd"], missing=[-99.9])
    assert content(read_table(path, settings))[0] == {
        "card": ["123456789012345678", "123456789012345679"],
        "icd": ["250.1", "250.2"],
        "city": ["Zürich", None],
        "dose": [None, 0.5],
    }


@pytest.mark.parametrize(
    ("stored", "is_refused"), [(b"", True), (b"<v>0</v>", True), (b"<v>4</v>", False)]
)
def test_a_formula_must_have_been_calculated(tmp_path, stored, is_refused):
    book, path = openpyxl.Workbook(), tmp_path / "site.xlsx"
    for row in [], ["dose", "twice", "sick"], [1, 2, 0], [2, "=2*B4", 1]:
        book.active.append([None, *row])
    book.save(tmp_path / "plain.xlsx")
    with ZipFile(tmp_path / "plain.xlsx") as plain, ZipFile(path, "w") as edited:
        for name in plain.namelist():
            edited.writestr(name, re.sub(rb"<v ?/>|<v></v>", stored, plain.read(name)))
    if is_refused:
        with pytest.raises(InputError, match=r"'twice', row 4 .* never calculated"):
            read_table(path, TableSettings())
        assert list(read_table(path, TableSettings(ignore=["twice"])).features) == ["dose"]
    else:
        assert cells(read_table(path, TableSettings()).features["twice"]) == [2, 4]


@pytest.mark.parametrize(("old", "new"), [(b"(2,), }", b"(2,, } "), (b"a\0\0\0", b"a\0\0\xff")])
def test_an_npz_with_a_damaged_array_is_refused(tmp_path, old, new):
    np.save(tmp_path / "y.npy", ["a", "b"])
    with ZipFile(tmp_path / "site.npz", "w") as archive:
        for name in "x.npy", "y.npy":
            archive.writestr(name, (tmp_path / "y.npy").read_bytes().replace(old, new))
    with pytest.raises(InputError, match="damaged"):
        read_table(tmp_path / "site.npz", TableSettings())
