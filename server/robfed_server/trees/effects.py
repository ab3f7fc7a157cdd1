"""Which columns a forest leans on, and how. It all follows from the saved model."""

import numpy as np

from robfed_common.arrays import Arrays, Matrix, Vector
from robfed_common.defense.panel import ratio
from robfed_common.trees.bins import BEYOND
from robfed_common.trees.forest import NO_SPLIT, TREE_ARRAYS, level_of, tree_count
from robfed_common.trees.predictor import TreePredictor
from robfed_server.trees.summary import ColumnEffect, TreeSummary

# Effects are worked out for this many of the most important columns.
DESCRIBED = 9


def summarise(forest: Arrays, predictor: TreePredictor) -> TreeSummary:
    schema, variances = predictor.schema, _variances(forest, predictor)
    names = [column.name for column in schema.columns] or schema.feature_names
    totals, columns = variances.sum(axis=0), []
    for rank, place in enumerate(np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]):
        column = ColumnEffect(name=names[place], importance=totals[place] / totals.sum())
        if rank < DESCRIBED:
            _describe(column, forest, predictor, int(place), int(variances[:, place].argmax()))
        columns.append(column)
    leaves = tree_count(forest) + int(np.count_nonzero(forest["columns"] != NO_SPLIT))
    return TreeSummary(trees=tree_count(forest), leaves=leaves, columns=columns)


def node_means(forest: Arrays) -> tuple[Matrix, Matrix]:
    """Returns each node's share of the rows and its mean value, as heaps down to the leaves."""
    shares = [forest["shares"].astype(float)]
    sums = [shares[0] * forest["leaves"]]
    while shares[0].shape[1] > 1:
        for levels in shares, sums:
            levels.insert(0, levels[0][:, ::2] + levels[0][:, 1::2])
    return np.hstack(shares), ratio(np.hstack(sums), np.hstack(shares))


def split_variances(shares: Matrix, means: Matrix) -> Matrix:
    """Returns how much of a tree's variance each inner node's split accounts for."""
    left, right = shares[:, 1::2], shares[:, 2::2]
    return np.asarray(ratio(left * right, left + right) * (means[:, 1::2] - means[:, 2::2]) ** 2)


def _variances(forest: Arrays, predictor: TreePredictor) -> Matrix:
    """Returns the variance that each column's splits account for, as (outputs, columns)."""
    trees, nodes = np.nonzero(forest["columns"] != NO_SPLIT)
    totals = np.zeros((predictor.loss.outputs, predictor.width))
    places = trees % len(totals), forest["columns"][trees, nodes]
    np.add.at(totals, places, split_variances(*node_means(forest))[trees, nodes])
    return totals


def _describe(
    column: ColumnEffect, forest: Arrays, predictor: TreePredictor, place: int, output: int
) -> None:
    schema, outputs = predictor.schema, predictor.loss.outputs
    own = {name: forest[name][output::outputs] for name in TREE_ARRAYS}
    used = np.unique(own["thresholds"][own["columns"] == place]).astype(float)
    if is_category := bool(predictor.is_category[place]):
        categories = getattr(schema.columns[place], "categories", ())
        column.categories, values = [categories[int(code)] for code in used], used
    else:
        column.edges = [float(f"{edge:.7g}") for edge in used[used < BEYOND]]
        values = np.append(-np.inf, used[used < BEYOND])
    effects = _partial_dependence(own, place, np.append(values, np.nan), is_category)
    effects *= schema.target.deviation if schema.target else 1
    *column.effects, column.missing = effects.tolist()
    column.about = schema.classes[output - outputs] if schema.classes else None


def _partial_dependence(forest: Arrays, column: int, values: Vector, is_category: bool) -> Vector:
    """Returns the mean score if every row had each of these values, less the mean score.

    At the splits of other columns, rows go both ways by their shares (Friedman, 2001).
    """
    shares, means = node_means(forest)
    rightward = ratio(shares[:, 2::2], shares[:, 1::2] + shares[:, 2::2])
    total = np.zeros(len(values))
    for tree in np.flatnonzero((forest["columns"] == column).any(axis=1)):
        columns, thresholds, missing_right = (
            forest[name][tree, :, None] for name in ("columns", "thresholds", "missing_right")
        )
        goes_right = (values == thresholds) if is_category else (values >= thresholds)
        goes_right |= np.isnan(values) & missing_right
        chances = np.where(columns == column, goes_right, rightward[tree, :, None])
        scores = forest["leaves"][tree, :, None]
        for level in reversed(range(len(columns).bit_length())):
            scores = scores[::2] + chances[level_of(level)] * (scores[1::2] - scores[::2])
        total += scores[0] - means[tree, 0]
    return total
