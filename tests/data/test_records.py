import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

from robfed_common.data.joining import join_records
from robfed_common.data.records import Categorical, Records
from robfed_common.data.records_file import load_records, save_records
from robfed_common.errors import InputError


def categorical(*cells):
    values = tuple(dict.fromkeys(cell for cell in cells if cell is not None))
    codes = [-1 if cell is None else values.index(cell) for cell in cells]
    return Categorical(np.array(codes, dtype=np.int32), values)


def cells(column):
    return [column.values[code] if code >= 0 else None for code in column.codes]


def two_rows(features):
    return Records(features, categorical("no", "yes"), np.array([2, 5]))


def test_columns_survive_a_file_whatever_their_names(tmp_path):
    columns = {"../numbers": np.array([1.5, np.nan]), "città": categorical(None, "<b>")}
    save_records(two_rows(columns), tmp_path / "shard")
    loaded = load_records(tmp_path / "shard")
    np.testing.assert_array_equal(loaded.features["../numbers"], [1.5, np.nan])
    assert cells(loaded.features["città"]) == [None, "<b>"]
    assert (cells(loaded.labels), loaded.numbers.tolist()) == (["no", "yes"], [2, 5])


@pytest.mark.parametrize("kind", [np.array, csr_array])
def test_a_matrix_keeps_its_kind_and_type(tmp_path, kind):
    records = two_rows(kind(np.array([[0, 1], [2, 0]], dtype=np.float32)))
    save_records(join_records([records, records.take(np.array([1]))]), tmp_path / "shard.npz")
    matrix = load_records(tmp_path / "shard.npz").features
    assert (type(matrix), matrix.dtype) == (type(records.features), np.float32)
    assert (matrix @ np.array([1, 10])).tolist() == [10, 2, 2]


def test_concatenation_matches_names_and_merges_categories():
    parts = [{"Job": categorical("a", "b")}, {"job": categorical("c", "a")}]
    parts.append({"JOB": np.full(2, np.nan)})
    joined = join_records([two_rows(part) for part in parts])
    assert cells(joined.features["Job"]) == ["a", "b", "c", "a", None, None]


def test_concatenation_refuses_numbers_beside_words():
    with pytest.raises(InputError, match=r"'x'.*data\.categorical"):
        join_records([two_rows({"x": np.ones(2)}), two_rows({"x": categorical("a", "b")})])


@pytest.mark.parametrize("kept", [0, 10, 300, -30])
def test_a_cut_file_is_called_damaged(tmp_path, kept):
    path = tmp_path / "shard.npz"
    save_records(two_rows(np.eye(2)), path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        load_records(path)


def test_a_shard_loads_without_the_heavy_libraries(tmp_path):
    save_records(two_rows({"x": np.ones(2)}), tmp_path / "shard.npz")
    program = """
import sys
from robfed_common.data.settings import TableSettings
from robfed_client import reading
from robfed_common.data import profile
profile.describe(reading.read_table(sys.argv[1], TableSettings()))
assert not {"scipy", "duckdb", "chardet", "python_calamine"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "shard.npz"], check=True)
