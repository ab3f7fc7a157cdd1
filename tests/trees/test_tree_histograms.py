"""A site's histograms, against sums that are taken one row at a time."""

import numpy as np
import pytest

from robfed_common.trees.bins import BEYOND, Binning
from robfed_common.trees.forest import TreeColumns
from robfed_common.trees.histograms import BinnedRows


@pytest.mark.parametrize("cells_for_pairs", [0, 10**9], ids=["in pairs", "alone"])
@pytest.mark.parametrize("columns", [[1], [0, 1, 2, 3], [0, 2, 3]])
@pytest.mark.parametrize(("nodes", "few"), [(3, 0), (200, 0), (200, 10**9)])
def test_each_row_is_added_to_its_node_and_bins(monkeypatch, cells_for_pairs, columns, nodes, few):
    monkeypatch.setattr("robfed_common.trees.histograms.FEW_CELLS", few)
    monkeypatch.setattr("robfed_common.trees.histograms.CELLS_FOR_PAIRS", cells_for_pairs)
    random, is_category = np.random.default_rng(0), np.array([False, False, True, False])
    cells = random.integers(4, size=(4, 200)).astype(np.float32)
    cells[2] = random.integers(300, size=200)
    cells[random.random(cells.shape) < 0.1] = np.nan
    edges = np.float32([[1, 2, 3], [0.5, BEYOND, BEYOND], [BEYOND] * 3, [2, 2.5, BEYOND]])
    binning = Binning.of(np.array(columns), edges[columns], 300 * is_category, is_category)
    statistics, picks = random.normal(size=(2 * 200, 2)), random.permutation(2 * 200)[:250]
    places, layout = random.integers(nodes, size=250), binning.layout

    expected = np.zeros((2, nodes, layout.size))
    for pick, place in zip(picks, places, strict=True):
        for at, column in enumerate(columns):
            cell = cells[column, pick % 200]
            own = cell if is_category[column] else sum(cell >= edges[column])
            found = layout.missing[at] if np.isnan(cell) else layout.starts[at] + int(own)
            expected[:, place, found] += statistics[pick]
    rows = BinnedRows(TreeColumns(cells, is_category), binning)
    np.testing.assert_allclose(
        rows.histograms(statistics, picks, places, nodes), expected, atol=1e-12
    )
