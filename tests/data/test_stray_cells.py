"""A stray cell may get a file refused, but never changes how another cell is read."""

import csv
import itertools

import numpy as np
import openpyxl
import pytest

from robfed_client.reading import read_table
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError

ROWS = 40
WHOLE = 1001 + 37 * np.arange(ROWS)

# Each column's cells, and what its writer meant by them.
COLUMNS = {
    "three decimals": ([f"{x / 1000:.3f}" for x in WHOLE], WHOLE / 1000),
    "three decimals, comma": ([f"{x:,}" for x in WHOLE], WHOLE / 1000),
    "thousands": ([f"{x:,}" for x in WHOLE], WHOLE),
    "thousands, point": ([f"{x / 1000:.3f}" for x in WHOLE], WHOLE),
    "first of the month": ([f"{k % 12 + 1:02}/01/2024" for k in range(ROWS)], None),
    "dates": ([f"{k % 28 + 1:02}/03/2024" for k in range(ROWS)], 45352 + np.arange(ROWS) % 28),
}
NEIGHBOURS = {"whole": "{}", "point": "{}.25", "comma": "{},25"}
STRAYS = ["40,5", "40.5", "1.234,5", "1,234.5", "1,000,000", "13/01/2024", "01/13/2024", "soon"]


def read(folder, form, columns, **settings):
    """Returns the first column's numbers, or None if the file is refused."""
    labels = ["a", "b"] * (len(columns[0]) // 2)
    rows = [["x", "other", "y"], *map(list, zip(*columns, labels, strict=True))]
    if form == "xlsx":
        book, path = openpyxl.Workbook(), folder / "site.xlsx"
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with (path := folder / "site.csv").open("w", newline="") as file:
            csv.writer(file, delimiter=form).writerows(rows)
    try:
        return read_table(path, TableSettings(label="y", **settings)).features["x"]
    except InputError:
        return None


@pytest.mark.parametrize("form", [",", ";", "\t", pytest.param("xlsx", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_one_cell_changes_no_other(tmp_path, form):
    for (cells, _), pattern in itertools.product(COLUMNS.values(), NEIGHBOURS.values()):
        columns = [cells, [pattern.format(20 + k) for k in range(ROWS)]]
        clean = read(tmp_path, form, columns)
        for stray, place in itertools.product(STRAYS, (0, 1)):
            edited = [list(column) for column in columns]
            edited[place][0] = stray
            if (values := read(tmp_path, form, edited)) is not None:
                assert clean is not None, (cells[1], pattern, stray)
                np.testing.assert_array_equal(values[1:], clean[1:])


@pytest.mark.parametrize(
    ("form", "column", "neighbour"),
    [
        (",", "three decimals", "whole"),
        (",", "thousands", "point"),
        (";", "three decimals", "point"),
        (";", "three decimals, comma", "comma"),
        (";", "thousands, point", "comma"),
        ("\t", "three decimals, comma", "comma"),
        ("xlsx", "dates", "comma"),
    ],
)
def test_a_file_that_keeps_to_one_convention_is_read(tmp_path, form, column, neighbour):
    cells, meant = COLUMNS[column]
    other = [NEIGHBOURS[neighbour].format(20 + k) for k in range(ROWS)]
    np.testing.assert_array_equal(read(tmp_path, form, [cells, other]), meant)


def test_a_decimal_comma_among_whole_numbers_leaves_its_neighbour_alone(tmp_path):
    cells, meant = COLUMNS["three decimals"]
    np.testing.assert_array_equal(read(tmp_path, ",", [cells, ["40,5"] + ["7"] * 39]), meant)


@pytest.mark.parametrize("form", [",", ";", "\t"])
def test_ticked_boxes_make_no_thousands(tmp_path, form):
    assert read(tmp_path, form, [COLUMNS["three decimals"][0], ["1,2", "2,3"] * 20]) is None


@pytest.mark.parametrize(
    ("column", "other", "settings", "expected"),
    [
        ([12, "1.374", 900, 5], ["0,5", "1,5", "2,25", "3,5"], {}, None),
        ([12, "1.374", 900, 5], ["0,5"] * 4, {"decimal": ","}, [12, 1374, 900, 5]),
        ([12, 1.374, 900, 5], ["0,5", "1,5", "2,25", "3,5"], {}, [12, 1.374, 900, 5]),
        (["1,374", 1, 2, 3], [0.5, 1.5, 2.25, 3.5], {}, None),
        (["2,5", 1.374, 0.5, 3], [1, 2, 3, 4], {}, [2.5, 1.374, 0.5, 3]),
    ],
)
def test_a_workbooks_typed_numbers_are_apart_from_its_text(
    tmp_path, column, other, settings, expected
):
    values = read(tmp_path, "xlsx", [column, other], **settings)
    assert (values if values is None else values.tolist()) == expected


def test_a_recoded_number_keeps_its_value_among_decimal_commas(tmp_path):
    columns = [["high", "0,5", "1,5", "2,5"], ["0,5"] * 4]
    assert read(tmp_path, ";", columns, recode={"x": {"high": 1.125}})[0] == 1.125
