"""What scikit-learn's boosted trees score on the rows that only an experiment can pool."""

import numpy as np

from robfed.simulation.dataset import Dataset
from robfed_common.data.joining import join_records
from robfed_common.data.outcomes.base import Metrics
from robfed_common.trees.local import TreeContext

# Cells times classes, above which the baseline would take longer than it is worth.
MAX_WORK = 5e6

MAX_CATEGORIES = 255


def pooled_trees(dataset: Dataset, context: TreeContext) -> Metrics | None:
    """Returns the test metrics of `HistGradientBoosting` with its defaults, if it is affordable."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    predictor, schema = context.predictor, context.schema
    test = context.encode(dataset.test_rows())
    work = context.briefing.total_rows * predictor.width * predictor.loss.outputs
    if not test or work > MAX_WORK:
        return None
    rows = predictor.encode(join_records([each.train for each in dataset.shards.values()]))
    is_used = ~np.isnan(rows.features).all(axis=0)
    is_category = predictor.is_category & (predictor.categories <= MAX_CATEGORIES)
    options = {"categorical_features": is_category[is_used], "random_state": context.seed % 2**32}
    features, new = rows.features[:, is_used], test.features[:, is_used]
    if schema.target:
        model = HistGradientBoostingRegressor(**options).fit(features, rows.labels)
        return schema.outcome.score(test.labels, model.predict(new)[:, None])
    counts = np.bincount(rows.labels)
    if np.count_nonzero(counts) < 2:
        return None
    if (counts == 1).any():  # its own hold-out needs two rows of each class
        options["early_stopping"] = False
    model = HistGradientBoostingClassifier(**options).fit(features, rows.labels)
    predictions = np.zeros((len(test), len(schema.classes)))
    predictions[:, model.classes_] = model.predict_proba(new)
    return schema.outcome.score(test.labels, predictions)
