import numpy as np
import pytest

import robfed
from robfed.config.data import Dirichlet
from robfed.config.loading import load_config
from robfed.simulation.dataset import build_dataset
from robfed.simulation.partition import split_rows
from robfed.simulation.roles import Roles
from robfed_common.data.records import Categorical
from support.small import BASE, attackers, run


def dataset(*overrides):
    config = load_config(BASE, overrides)
    return build_dataset(config, Roles.of(config.clients, config.seed))


def labels(records):
    return np.array(records.labels.values)[records.labels.codes].astype(int)


def shares(records):
    return np.bincount(labels(records), minlength=10) / len(records)


@pytest.mark.parametrize("partition", ["iid", "dirichlet-mix", "sorted"])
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


@pytest.mark.parametrize("alpha", [0.01, 1, 1000])
def test_dirichlet_keeps_the_pooled_mix_and_a_large_alpha_gives_it_to_every_site(alpha):
    labels = Categorical((np.arange(4000) % 10 == 0).astype(int), ("common", "rare"))
    splits = split_rows(Dirichlet(alpha=alpha), labels, 10, 4000, 0, np.random.default_rng(0))
    assert sorted(np.concatenate([train for train, _ in splits])) == list(range(4000))
    assert min(len(train) for train, _ in splits) >= 10
    rare = [labels.codes[train].mean() for train, _ in splits]
    assert (np.ptp(rare) < 0.03) == (alpha == 1000)


def test_a_run_that_began_when_dirichlet_meant_the_mix_resumes_on_its_own_rows(tmp_path):
    expected = run(tmp_path, "data.partition=dirichlet-mix", "rounds=2").metrics
    record = tmp_path / "run.json"
    record.write_text(record.read_text().replace("dirichlet-mix", "dirichlet"))
    (tmp_path / "summary.json").unlink()
    config = load_config(BASE, ["data.partition=dirichlet", "rounds=2"])
    for _ in range(2):
        assert robfed.run(config, out=tmp_path, transport="memory", resume=True).metrics == expected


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
