import numpy as np
import pytest

from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from support.small import BASE, attackers


def dataset(*overrides):
    config = load_config(BASE, overrides)
    return build_dataset(config, Roles.of(config.clients, config.seed))


def labels(records):
    return np.array(records.labels.values)[records.labels.codes].astype(int)


def shares(records):
    return np.bincount(labels(records), minlength=10) / len(records)


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "sorted"])
def test_no_row_is_in_two_places_and_sites_are_equal(partition):
    dealt = dataset(f"data.partition={partition}", "data.validation=160", "data.reference=50")
    shards = list(dealt.shards.values())
    assert {(len(shard.train), len(shard.validation)) for shard in shards} == {(50, 20)}
    assert len(dealt.reference) == 50
    parts = [dealt.test, dealt.reference, *(p for s in shards for p in (s.train, s.validation))]
    numbers = np.concatenate([part.numbers for part in parts])
    assert len(set(numbers)) == len(numbers)


def test_a_smaller_alpha_makes_sites_more_lopsided():
    def commonest(alpha):
        shards = dataset(f'data.partition={{kind="dirichlet", alpha={alpha}}}').shards
        return np.mean([shares(shard.train).max() for shard in shards.values()])

    assert commonest(0.1) > 0.5 > commonest(1.0) > 0.2 > commonest(100.0)


def test_training_rows_do_not_use_up_a_class_before_validation_gets_any():
    shards = dataset("data.partition=dirichlet", "data.train=1100", "data.validation=330").shards
    assert np.mean([shares(shard.validation) for shard in shards.values()], axis=0).min() > 0.04


def test_explicit_counts_are_met():
    counts = 'data.partition={kind="explicit", counts=[{0=5, 7=2}, {3=4}]}'
    first, second = dataset(counts, "data.train=", "clients.count=2").shards.values()
    assert sorted(labels(first.train)) == [0] * 5 + [7] * 2
    assert list(labels(second.train)) == [3] * 4


def test_noise_changes_that_share_of_training_labels_and_no_others():
    clean, noisy = (
        dataset("data.validation=80"),
        dataset("data.validation=80", "data.label_noise=0.3"),
    )
    for name, shard in noisy.shards.items():
        changed = labels(shard.train) != labels(clean.shards[name].train)
        assert changed.mean() == 0.3
        np.testing.assert_array_equal(changed, noisy.planted[name])
        assert (labels(shard.validation) == labels(clean.shards[name].validation)).all()
    np.testing.assert_array_equal(labels(clean.test), labels(noisy.test))


def test_attackers_do_not_change_the_honest_shards():
    alone, attacked = dataset("clients.count=6"), dataset(attackers(2, "ipm"))
    for one, other in zip(alone.shards.values(), attacked.shards.values(), strict=True):
        np.testing.assert_array_equal(one.train.numbers, other.train.numbers)
