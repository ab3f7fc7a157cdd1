"""A forest in XGBoost's JSON format, over the features that `Model.feature_names` lists."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from robfed_common.arrays import Arrays, Indices, Matrix
from robfed_common.files.storage import write_text
from robfed_common.trees.forest import NO_SPLIT, tree_count
from robfed_common.trees.predictor import TreePredictor
from robfed_server.trees.effects import node_means, split_variances

XGBOOST_FILE = "model.xgboost.json"

_VERSION = [2, 0, 0]
_NO_PARENT = 2**31 - 1


def write_xgboost(folder: Path, forest: Arrays, predictor: TreePredictor) -> None:
    schema, outputs, count = predictor.schema, predictor.loss.outputs, tree_count(forest)
    # The starting scores go into the first trees, and XGBoost's own are set to have no effect.
    leaves, objective, start = forest["leaves"].astype(float), _objective(predictor), "0.5"
    leaves[:outputs] += forest["base"][:, None]
    if schema.target:
        leaves, start = leaves * schema.target.deviation, "0"
        leaves[0] += schema.target.mean
    widths = [column.width for column in schema.columns] or [1] * schema.width
    trees = _trees(forest | {"leaves": leaves}, predictor, np.cumsum([0, *widths]))
    booster = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(count)},
        "iteration_indptr": list(range(0, count + 1, outputs)),
        "tree_info": [tree % outputs for tree in range(count)],
        "trees": trees,
    }
    learner = {
        "attributes": {},
        "feature_names": _names(schema.feature_names),
        "feature_types": [],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": {
            "base_score": start,
            "boost_from_average": "0",
            "num_class": str(outputs * (outputs > 1)),
            "num_feature": str(schema.width),
            "num_target": "1",
        },
        "objective": objective,
    }
    text = json.dumps({"learner": learner, "version": _VERSION}, ensure_ascii=False)
    write_text(folder / XGBOOST_FILE, text)


def _objective(predictor: TreePredictor) -> dict[str, Any]:
    if (classes := predictor.loss.outputs) > 1:
        return {"name": "multi:softprob", "softmax_multiclass_param": {"num_class": str(classes)}}
    name = "reg:squarederror" if predictor.schema.target else "binary:logistic"
    return {"name": name, "reg_loss_param": {"scale_pos_weight": "1"}}


def _names(names: tuple[str, ...]) -> list[str]:
    """Returns the names, or none if XGBoost would refuse them. Features then go by position."""
    text = "".join(names)
    is_refused = len(set(names)) < len(names) or set(text) & set("[]<") or not text.isprintable()
    return [] if is_refused else list(names)


def _trees(forest: Arrays, predictor: TreePredictor, starts: Indices) -> list[dict[str, Any]]:
    """Returns each tree's nodes. `starts` has the place of each column's first feature."""
    # SHAP weighs nodes by their covers. Those are the rounded shares here, and never counts.
    shares = forest["shares"].copy()
    shares[~shares.any(axis=1), 0] = 1
    covers, means = node_means(forest | {"shares": shares})
    gains, inner = split_variances(covers, means), forest["columns"].shape[1]
    columns, thresholds = forest["columns"], forest["thresholds"]
    is_category = predictor.is_category[columns]
    features = starts[columns] + np.where(is_category, thresholds, 0).astype(int)
    conditions = np.where(is_category, 0.5, thresholds)

    def describe(tree: int) -> dict[str, Any]:
        is_split = np.append(columns[tree] != NO_SPLIT, np.zeros(inner + 1, bool))
        nodes = np.flatnonzero(np.append(True, is_split[:inner].repeat(2)))
        is_split, split = is_split[nodes], np.minimum(nodes, inner - 1)
        lefts = nodes.searchsorted(2 * nodes + 1)

        def of_splits(table: Matrix | Indices, otherwise: Any) -> list[Any]:
            return list(np.where(is_split, table[tree, split], otherwise).tolist())

        sizes = {"num_deleted": 0, "num_feature": starts[-1], "num_nodes": len(nodes)}
        return {
            "id": tree,
            "tree_param": {key: str(size) for key, size in sizes.items()}
            | {"size_leaf_vector": "1"},
            "parents": [_NO_PARENT, *nodes.searchsorted((nodes[1:] - 1) // 2).tolist()],
            "left_children": np.where(is_split, lefts, -1).tolist(),
            "right_children": np.where(is_split, lefts + 1, -1).tolist(),
            "split_indices": of_splits(features, 0),
            "split_conditions": of_splits(conditions, means[tree, nodes]),
            "split_type": [0] * len(nodes),
            "default_left": (is_split & ~forest["missing_right"][tree, split]).astype(int).tolist(),
            "base_weights": means[tree, nodes].tolist(),
            "loss_changes": of_splits(gains, 0.0),
            "sum_hessian": covers[tree, nodes].tolist(),
            **{f"categories{end}": [] for end in ("", "_nodes", "_segments", "_sizes")},
        }

    return list(map(describe, range(len(columns))))
