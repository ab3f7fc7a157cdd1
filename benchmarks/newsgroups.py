"""Learned regularisation on 20 Newsgroups, against scikit-learn with a single coefficient."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from robfed.cli.logs import show_logs
from robfed.config.loading import load_config
from robfed.config.whole import Config
from robfed.research.runner import run_all
from robfed.research.sweep import markdown, spread
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_common.arrays import Vector
from robfed_common.data.joining import join_records
from robfed_common.data.records import Records

COEFFICIENTS = (1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)

CASES = {"no attackers": "clients.byzantine=[]"} | {
    f"3 attackers, {attack}": f"clients.byzantine.0.attack={attack}"
    for attack in ("bit-flip", "label-flip", "ipm", "alie")
}


def accuracies(train: Records, l2: float | Vector, *scored: Records) -> list[float]:
    """Scaling a feature by s divides its penalty by s², which gives each feature its own."""
    typical = float(np.median(l2))
    scales = np.sqrt(typical / l2, dtype=np.float32)

    def rows(records: Records) -> tuple[object, Vector]:
        features = records.features * scales
        return features.tocsr(), np.take(records.labels.values, records.labels.codes)

    # In float32 a few fits stop at rounding error, and scikit-learn warns. Float64 is far slower.
    model = LogisticRegression(C=1 / (typical * len(train)), solver="newton-cg", tol=1e-8)
    model.fit(*rows(train))
    return [float(model.score(*rows(records))) for records in scored]


def central(config: Config, learned: Vector) -> dict[str, float]:
    """Test accuracy on the same rows, pooled. The validation rows choose the coefficient."""
    dataset = build_dataset(config, Roles.of(config.clients, config.seed))
    train = join_records([shard.train for shard in dataset.shards.values()])
    validation = join_records([shard.validation for shard in dataset.shards.values()])
    single = {l2: accuracies(train, l2, validation, dataset.test) for l2 in COEFFICIENTS}
    best = max(single, key=lambda l2: single[l2][0])
    print(f"seed {config.seed}: validation and test accuracy by coefficient: {single}")
    both = join_records([train, validation])
    return {
        "central, best single coefficient, training half": single[best][1],
        "central, that coefficient, both halves": accuracies(both, best, dataset.test)[0],
        "central, learned coefficients, training half": accuracies(train, learned, dataset.test)[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    show_logs()
    configs = {
        f"{case}: {seed}": load_config(
            "newsgroups-regularization", [change, f"seed={seed}", "output.baselines=false"]
        )
        for seed in range(arguments.seeds)
        for case, change in CASES.items()
    }
    scores = defaultdict(list)
    for name, completed in run_all(configs, arguments.out, jobs=arguments.jobs).items():
        case = name.partition(":")[0]
        if case == "no attackers":
            for label, score in central(
                configs[name], np.exp(completed.result.model.outer)
            ).items():
                scores[label].append(score)
        scores[f"robfed, {case}"].append(completed.result.metrics["accuracy"])
    print(markdown([["", "test accuracy"], *([k, spread(v)] for k, v in scores.items())]))


if __name__ == "__main__":
    main()
