import numpy as np
import pytest
from pydantic import ValidationError

from robfed_client.reading import records_from
from robfed_common.data.records import Categorical, Records
from robfed_common.data.schema import Schema
from robfed_common.errors import InputError

AGE = {"kind": "number", "name": "age", "mean": 40, "deviation": 10, "fill": 45}
JOB = {"kind": "category", "name": "job", "categories": ["cook", "nurse"]}
SCHEMA = Schema(classes=["no", "yes"], columns=[AGE, JOB])
ENCODED = [[2, 0, 1], [0.5, 0, 0], [-1, 1, 0]]


class Frame(dict):
    """All that robfed asks of a data frame."""

    columns = ("Job", "note", "AGE")


@pytest.mark.parametrize(
    "rows",
    [
        [[60, "nurse"], [None, "pilot"], [30.0, "cook"]],
        np.array([["60", "nurse"], ["?", ""], ["30", "cook"]]),
        [{"job": "nurse", "age": 60}, {"other": 1}, {"Age": "30", "Job": " cook"}],
        {"job": ["nurse", None, "Cook"], "age": np.array([60, np.nan, 30])},
        Frame(AGE=[60, np.nan, 30], Job=["nurse", np.nan, "cook"], note=[1, 2, 3]),
    ],
)
def test_rows_are_filled_standardised_and_one_hot(rows):
    features = SCHEMA.encode_features(records_from(rows, SCHEMA), np.float32)
    assert (features.tolist(), features.dtype) == (ENCODED, np.float32)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "shape"),
        ([60, "nurse"], "shape"),
        ([[60, "nurse"], [30]], "equal length"),
        ([[1, 2, 3, 4]], "4 columns"),
        ({"age": [1]}, "no column 'job'"),
        ({"age": [1, 2], "job": ["cook"]}, "one length"),
        ([{"age": "old", "job": "cook"}], "'age', row 1: 'old'"),
    ],
)
def test_rows_that_do_not_fit_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        records_from(rows, SCHEMA)


def test_labels_become_indices_and_an_unknown_one_is_named():
    def encode(*labels):
        rows = [{"age": 1, "job": "cook", "outcome": label} for label in labels]
        return SCHEMA.encode(records_from(rows, SCHEMA)).labels.tolist()

    assert encode("yes", "no", "Yes.") == [1, 0, 1]
    with pytest.raises(InputError, match=r"row 2: the label 'maybe'.*data\.labels"):
        encode("yes", "maybe")
    with pytest.raises(InputError, match="row 2 has no label"):
        encode("yes", None)


def test_an_unscaled_model_gives_the_same_scores_on_raw_numbers():
    coef, intercept = np.array([[1.0, 2, 3], [-4, 5, 6]]), np.array([0.5, -1])
    raw_coef, raw_intercept = SCHEMA.unscale(coef, intercept)
    raw = np.array([[60, 0, 1], [45, 0, 0], [30, 1, 0]])
    np.testing.assert_allclose(raw @ raw_coef.T + raw_intercept, ENCODED @ coef.T + intercept)


def test_a_matrix_passes_through_without_a_copy():
    schema, matrix = Schema(classes=["0", "1"], matrix_width=2), np.eye(2, dtype=np.float32)
    assert np.shares_memory(schema.encode_features(records_from(matrix, schema), "f4"), matrix)
    with pytest.raises(InputError, match="3 features"):
        schema.encode_features(records_from(np.eye(3), schema), "f4")
    with pytest.raises(InputError, match="row 2: the matrix holds nan"):
        records_from([[0, 1], [1, np.nan]], schema)


def test_many_categories_in_many_rows_are_encoded_sparsely():
    names = tuple(f"c{k}" for k in range(5000))
    schema = Schema(classes=["0", "1"], columns=[AGE, JOB | {"categories": names}])
    codes = np.arange(-1, 4999, dtype=np.int32)
    columns = {"age": np.full(5000, 60.0), "job": Categorical(codes, names)}
    features = schema.encode_features(Records(columns, None, np.arange(5000)), np.float64)
    assert features.nnz == 2 * 5000 - 1
    np.testing.assert_array_equal(features @ np.arange(1, 5002), np.r_[2, codes[1:] + 4])


def test_a_schema_survives_json():
    assert Schema.model_validate_json(SCHEMA.model_dump_json()) == SCHEMA


@pytest.mark.parametrize(
    "change",
    [
        {"classes": ["no", "no"]},
        {"columns": []},
        {"columns": [AGE, AGE]},
        {"columns": [AGE | {"deviation": 0}]},
        {"columns": [AGE | {"mean": np.inf}]},
        {"columns": [], "matrix_width": 10**10},
        {"matrix_width": 2},
    ],
)
def test_an_unsound_schema_is_refused(change):
    with pytest.raises(ValidationError):
        Schema.model_validate(SCHEMA.model_dump() | change)
