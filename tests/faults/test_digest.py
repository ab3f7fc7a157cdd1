"""Any change to any rows changes their digest."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from robfed_common.data.digest import digest
from robfed_common.data.records import Categorical, Records
from robfed_common.data.shard import Shard
from robfed_common.migrations.digests import is_earlier_digest

MATRIX = np.array([[1.0, 2.0], [0.0, 4.0], [5.0, 0.0]])
LABELS = Categorical(np.array([0, 1, 0], np.int32), ("ill", "well"))
WARDS = Categorical(np.array([0, 1, 1], np.int32), ("A", "B"))


def rows(features=MATRIX, labels=LABELS):
    return Records(features, labels, np.arange(3))


@pytest.mark.parametrize("part", ["train", "validation", "held_out"])
def test_every_change_to_every_part_gives_another_digest(part):
    table = {"dose": MATRIX[:, 0], "ward": WARDS}
    variants = [
        rows(),
        rows(MATRIX[:, ::-1]),  # with the same sums
        rows(MATRIX[::-1]),
        rows(labels=LABELS[np.array([1, 0, 0])]),  # with the same counts
        rows(labels=replace(LABELS, values=("well", "ill"))),
        rows(csr_array(MATRIX)),
        rows(csr_array(MATRIX[:, ::-1])),
        rows(table),
        rows(table | {"dose": MATRIX[::-1, 0]}),
        rows(table | {"ward": replace(WARDS, values=("B", "A"))}),
        rows({"age": table["dose"], "ward": WARDS}),
    ]
    whole = Shard(rows(), rows(), rows())
    assert len({digest(replace(whole, **{part: each})) for each in variants}) == len(variants)


def test_rows_that_move_to_another_part_change_it():
    assert digest(Shard(rows(), rows(), None)) != digest(Shard(rows(), None, rows()))


def test_a_renamed_file_or_another_layout_in_memory_does_not():
    moved = replace(rows(np.asfortranarray(MATRIX)), origin="renamed.npz")
    assert digest(Shard(moved)) == digest(Shard(rows()))


@pytest.mark.parametrize(
    ("features", "stored"),
    [
        (MATRIX, "06ebe1ae7f18"),
        ({"dose": MATRIX[:, 0]}, "ccf6e9ebc764"),
        ({"dose": MATRIX[:, 0], "ward": WARDS}, "3fc6bb461cae"),
    ],
)
def test_the_first_releases_digests_are_still_known(features, stored):
    assert is_earlier_digest(stored, lambda of: of(Shard(rows(features)))[: len(stored)])
