"""The files through which a local run hands rows to its clients' processes."""

import json

import numpy as np
from scipy.sparse import csr_array

from robfed.simulation.shared_rows import SharedRows, share
from robfed_common.data.digest import digest
from robfed_common.data.records import Categorical, Records
from robfed_common.data.shard import Shard

WORDS = Categorical(np.array([1, -1, 0], np.int32), ("a", "b"))
MATRIX = np.arange(15.0).reshape(3, 5)


def records(features):
    return Records(features, WORDS, np.arange(3))


def test_shards_arrive_as_they_were(tmp_path):
    table = records({"word": WORDS, "number": MATRIX[:, 1]})
    shards = {
        "table": Shard(table, None, table.take(np.array([2]))),
        "empty": Shard(table.take(np.zeros(0, int))),
        "bytes": Shard(records(MATRIX.astype(np.uint8)), records(MATRIX)),
        "sparse": Shard(records(csr_array(MATRIX))),
        "by column": Shard(records(np.asfortranarray(MATRIX))),
    }
    addresses, rows = json.loads(json.dumps(share(shards, tmp_path / "rows"))), SharedRows()
    opened = {name: rows.open(addresses[name]) for name in shards}
    assert list(map(digest, opened.values())) == list(map(digest, shards.values()))
    assert opened["bytes"].validation.features.flags.aligned
    assert np.isfortran(opened["by column"].train.features)


def test_a_change_to_the_rows_reaches_no_other_process(tmp_path):
    address = share({"north": Shard(records(MATRIX))}, tmp_path / "rows")["north"]
    SharedRows().open(address).train.features[:] = 0
    assert np.array_equal(SharedRows().open(address).train.features, MATRIX)
