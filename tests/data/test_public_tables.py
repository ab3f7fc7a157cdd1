"""Unedited public files, against the counts in their own descriptions."""

import numpy as np
import pytest

from robfed_client.reading import read_table
from robfed_common.data.profile import describe
from robfed_common.data.settings import TableSettings
from robfed_server.setup.alignment import agree


def federate(paths, **keys):
    settings = TableSettings(**keys)
    sites = {path.name: read_table(path, settings) for path in paths}
    aligned = agree({name: describe(site) for name, site in sites.items()}, settings, 0)
    return list(sites.values()), aligned.schema


def test_heart_disease(data_folder):
    paths = sorted(data_folder.glob("tabular/heart-disease/processed.*.data"))
    sites, schema = federate(paths, labels={2: 1, 3: 1, 4: 1})
    assert schema.classes == ("0", "1")
    for site, path, gaps in zip(sites, paths, [6, 782, 273, 698], strict=True):
        matrix = np.column_stack(list(site.features.values()))
        np.testing.assert_array_equal(matrix, np.genfromtxt(path, delimiter=",")[:, :-1])
        assert np.isnan(matrix).sum() == gaps


def test_adult_with_its_own_test_file(data_folder):
    [train], schema = federate([data_folder / "tabular/adult/adult.data"])
    test = read_table(data_folder / "tabular/adult/adult.test", TableSettings(), schema=schema)
    assert (len(train), len(test), test.numbers[0], schema.width) == (32_561, 16_281, 2, 105)
    assert np.bincount(schema.encode(test).labels).tolist() == [12_435, 3_846]


def test_wine_keeps_the_class_that_only_one_site_has(data_folder):
    sites, schema = federate(sorted(data_folder.glob("tabular/wine-quality/*.csv")))
    assert ([len(site) for site in sites], schema.classes) == ([1599, 4898], tuple("3456789"))


@pytest.mark.parametrize(
    ("file", "keys", "columns", "counts"),
    [
        ("tabular/bank-marketing/bank.csv", {}, 16, (4000, 521)),
        ("tabular/breast-cancer/wdbc.data", {"label": "column_2"}, 31, (357, 212)),
        ("magic/magic04.data", {}, 10, (12_332, 6_688)),
    ],
)
def test_single_files(data_folder, file, keys, columns, counts):
    profile = describe(read_table(data_folder / file, TableSettings(**keys)))
    assert (len(profile.columns), profile.class_counts) == (columns, counts)
