"""A small table, and ways to look at what was read."""

import numpy as np

from robfed_common.data.profile import describe
from robfed_common.data.records import Categorical
from robfed_common.data.settings import TableSettings
from robfed_server.setup.alignment import agree

CLEAN = "dose,city,sick\n1234.5,Zürich,1\n,Málaga,0\n-0.25,Zürich,1\n"
EXPECTED = {"dose": [1234.5, None, -0.25], "city": ["Zürich", "Málaga", "Zürich"]}, ["1", "0", "1"]
NAMES = {"columns": ["dose", "city", "sick"]}


def cells(column):
    if isinstance(column, Categorical):
        return [column.values[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column]


def content(records):
    features = {name.lower(): cells(column) for name, column in records.features.items()}
    return features, records.labels and cells(records.labels)


def schema_of(records):
    return agree({"site": describe(records)}, TableSettings(), 0).schema
