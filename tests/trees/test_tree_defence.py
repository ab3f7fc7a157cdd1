"""Trees under attack, with the plain sum beside them to show that each attack bites."""

import numpy as np
import pytest

from robfed.research.attack_search import AttackSearch, table
from robfed_common.errors import InputError
from robfed_common.trees.bins import BEYOND
from robfed_server.trees.design import Design
from robfed_server.trees.edges import agree_on_quantiles, draw_edges
from robfed_server.trees.jury import Jury
from robfed_server.trees.reputation import Reputation
from support.harness import in_memory, saved, tiny
from support.trees import config

PLAIN = "defense.max_byzantine=0"


def edges_of(*sites, liars=0, bins=32):
    def ask(grids):
        counts = [np.bincount(grids[0].searchsorted(v, "right"), minlength=513) for v in sites]
        counts += [sum(counts) == 0] * liars
        return np.ones(len(counts)), np.array([[each / each.sum()] for each in counts])

    edges = draw_edges(agree_on_quantiles(ask, 1), bins, np.random.default_rng(0))[0]
    return edges[edges < BEYOND]


@pytest.mark.parametrize(("centre", "scale"), [(0, 1), (1.7e9, 1e5), (-3e-9, 1e-9)])
def test_liars_waste_only_their_share_of_the_bins(centre, scale):
    sites = centre + scale * np.random.default_rng(0).normal(size=(13, 500))
    for liars, least in (0, 31), (3, 24):
        edges = edges_of(*sites, liars=liars)
        assert np.count_nonzero(abs(edges - centre) < 4 * scale) >= least
        assert np.bincount(edges.searchsorted(sites.ravel())).max() < 0.08 * sites.size


def test_a_common_value_leaves_bins_for_the_rest_and_few_values_get_one_each():
    random = np.random.default_rng(0)
    assert len(edges_of(np.append(np.zeros(9200), random.uniform(100, 9000, 800)))) > 20
    edges = edges_of(random.integers(-2, 5, 500), bins=7)
    assert edges.searchsorted(np.arange(-2, 5)).tolist() == list(range(7))


def test_liars_cannot_crowd_out_the_one_edge_of_a_flag():
    sites = np.random.default_rng(0).random((13, 500)) < 0.05
    edges = edges_of(*sites.astype(float), liars=3, bins=8)
    assert ((edges > 0) & (edges <= 1)).any()


NAMES = [*"abcdefghijklmnop"]


def jury_of(mixes, rows=100.0):
    return Jury(NAMES, Design.of_classes(np.full(16, rows), mixes, 3), 3, 10)


def total(jury, gradients, reputation):
    """The total of these gradients per row, from sites whose other sums are all alike."""
    means = np.stack([gradients, *np.ones((2, *gradients.shape))])
    for _ in range(20):  # a record takes some exchanges to settle
        totals, shares = jury.combine(means[None], np.zeros(1, int), "leaves", reputation)
    return totals[0, 0], shares


@pytest.mark.parametrize("lie", [0, 3, 1e30, 1e37])
def test_a_total_is_right_whatever_the_mixes_and_the_size_of_the_lie(lie):
    random = np.random.default_rng(0)
    mixes, by_class = random.dirichlet([1, 1], 16), 30 * random.normal(size=(2, 200))
    means, jury = mixes @ by_class + random.normal(size=(16, 200)), jury_of(mixes)
    means[:3] += lie
    totals, shares = total(jury, means, reputation := Reputation())
    truth = jury.design.rows * reputation.weights(NAMES, 3)[1] @ (mixes @ by_class)
    noise = np.linalg.norm(jury.design.rows)  # of the plain sum, with no liar
    assert np.sqrt(np.mean((totals - truth) ** 2)) < (3 if lie else 1.2) * noise
    assert shares[:3].sum() < 3 / 16 or not lie


@pytest.mark.parametrize("is_scattered", [False, True])
def test_a_shared_lie_no_larger_than_the_noise_is_weighed_down(is_scattered):
    random = np.random.default_rng(0)
    mixes, by_class = random.dirichlet([9, 9], 16), 10 * random.normal(size=(2, 900))
    noise, lie = random.normal(size=(16, 900)), random.choice([-1, 1], 900)
    _, honest = total(jury_of(mixes), mixes @ by_class + noise, Reputation())
    noise[:3] = lie * (3 * (np.arange(900) % 3 == np.arange(3)[:, None]) if is_scattered else 1)
    _, shares = total(jury_of(mixes), mixes @ by_class + noise, Reputation())
    assert honest.min() > 0.95 / 16
    assert shares[:3].max() < 0.6 * shares[3:].min()


@pytest.mark.parametrize("claim", [1e3, 1e9])
def test_false_counts_buy_at_most_a_third_of_the_rows(claim):
    rows = np.append([claim] * 3, np.geomspace(900, 30, 13))
    believed = Design.of_classes(rows, np.full((16, 2), 0.5), 3).rows
    assert believed[:3].sum() < 0.35 * believed.sum()
    np.testing.assert_allclose(believed[-9:], rows[-9:])
    believed = Design.of_means(rows, np.zeros((16, 1)), 3).rows
    assert believed[:3].sum() < 0.35 * believed.sum()


def test_sites_with_extreme_labels_are_trusted_once_the_trees_have_learned_much():
    random, labels = np.random.default_rng(0), np.repeat([-1.0, 0, 1], [3, 10, 3])
    counts = 1 + labels[:, None] * random.uniform(-0.5, 0.5, 300)
    gradients = counts * (random.normal(size=300) - 0.3 * labels[:, None])
    means = np.stack([gradients, counts, counts]) + 0.02 * random.normal(size=(3, 16, 300))
    design, record = Design.of_means(np.full(16, 100.0), labels[:, None], 3), Reputation()
    jury = Jury(NAMES, design, 3, 10)
    for _ in range(20):
        _, shares = jury.combine(means[None], np.zeros(1, int), "leaves", record)
    assert shares.min() > 0.8 / 16


def test_liars_that_claim_only_the_rare_class_do_not_speak_for_it():
    random = np.random.default_rng(0)
    mixes, by_class = random.dirichlet([8, 2], 16), 10 * random.normal(size=(2, 200))
    means = mixes @ by_class + random.normal(size=(16, 200))
    mixes[5:8], means[5:8] = [0, 1], by_class[0]
    _, shares = total(jury_of(mixes), means, Reputation())
    assert shares[5:8].sum() < 0.02
    assert np.delete(shares, [5, 6, 7]).min() > 0.05


def test_liars_cannot_fill_a_leaf_but_a_row_or_two_of_any_site_counts():
    jury, means = jury_of(np.full((16, 2), 0.5)), np.zeros((16, 1, 3, 50))
    means[..., 2:] = np.random.default_rng(0).normal(1, 0.1, (16, 1, 3, 48))
    means[:3, ..., 0], means[:3, ..., 1] = 0.5, 0.02
    totals, _ = jury.combine(np.moveaxis(means, 0, 2), np.zeros(1, int), "leaves", Reputation())
    assert totals[0, 2, 0] < 9.01
    assert totals[0, 2, 1] == pytest.approx(6, abs=0.5)


def test_a_site_with_extreme_labels_pulls_little_further_than_the_others():
    means = np.linspace(-1, 1, 16)
    means[:3] = 1e6
    rows = Design.of_means(np.full(16, 100.0), means[:, None], 3).rows
    assert (rows[3:] == 100).all()
    assert rows[:3] @ means[:3] < 3 * 100 * 1.6


def test_at_most_f_sites_lose_their_standing_and_a_record_fades():
    reputation, names = Reputation(), list("abcde")
    for _ in range(30):
        reputation.note(names, "leaves", np.outer([1e30, 10, 1, 1, 1], [1, 0, 0]))
    trust, standing = reputation.weights(names, 1)
    assert trust.tolist() == pytest.approx([0, 1 / 8, 1, 1, 1], abs=0.01)
    assert standing.tolist() == pytest.approx([0, 1, 1, 1, 1], abs=1e-3)
    for _ in range(50):
        reputation.note(names, "leaves", np.ones((5, 3)))
    assert np.min(reputation.weights(names, 1)) == 1


def attacked(folder, attack, *overrides, classes=2):
    liars = f"clients.byzantine=[{{count=2, attack={attack}}}]"
    settings = config(folder, "clients.count=9", liars, *overrides, classes=classes, rows=2500)
    return in_memory(settings, folder / f"run-{len(overrides)}")


@pytest.mark.parametrize(
    ("attack", "classes"),
    [
        ("'bend-leaf', scale=30", 2),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("'useless-split', scale=1000", 2),
                ("'label-flip', claimed_rows=100000", 3),
                ("'bend-leaf', scale=30, options={splits=true}", 0),
                ("'bend-leaf', scale=30, options={splits=true, scatter=true}", 2),
                ("'relabel', claimed_rows=100000", 0),
                ("'bit-flip', scale=10", 2),
            ]
        ),
    ],
)
def test_what_ruins_the_plain_sum_does_little_to_the_default(tmp_path, attack, classes):
    metric = "accuracy" if classes else "r2"
    assert attacked(tmp_path, attack, PLAIN, classes=classes).metrics[metric] < 0.7
    assert attacked(tmp_path, attack, classes=classes).metrics[metric] > 0.78


@pytest.mark.slow
def test_a_back_door_on_one_bin_stays_shut(tmp_path):
    attack = "'bin-back-door', scale=0.5, options={column=3}"
    assert attacked(tmp_path, attack, PLAIN).metrics["back_door_success"] > 0.7
    assert attacked(tmp_path, attack).metrics["back_door_success"] < 0.2


@pytest.mark.slow
def test_a_false_loss_does_not_stop_the_run(tmp_path):
    attack, soon = "'false-loss', scale=100", ("task.patience=2", "rounds=4")
    assert attacked(tmp_path, attack, *soon, PLAIN).summary["rounds"] == 2
    assert attacked(tmp_path, attack, *soon).summary["rounds"] == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "attack",
    [
        *("ipm", "alie", "mimic", "min-max", "min-sum", "gaussian", "optimized", "cancel"),
        *("nan", "wrong-shape", "false-quantiles"),
    ],
)
def test_the_general_attacks_work_on_trees(tmp_path, attack):
    assert attacked(tmp_path, repr(attack), "rounds=3").metrics["auc"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "defence",
    ["defense.rule=trimmed-mean", "defense.rule=centered-clipping", "privacy.secure_sums=2"],
)
def test_named_rules_and_groups_withstand_a_liar(tmp_path, defence):
    liar = "clients.byzantine=[{attack='bend-leaf', scale=30}]"
    sizes = "clients.count=10", "defense.max_byzantine=1", "rounds=4"
    result = in_memory(config(tmp_path, liar, defence, *sizes, rows=2500), tmp_path / "run")
    assert result.metrics["auc"] > 0.9


@pytest.mark.slow
def test_the_search_tries_the_attacks_on_trees(tmp_path, monkeypatch):
    monkeypatch.setattr("robfed.research.attack_search.CLIMBERS", 1)
    monkeypatch.setattr("robfed.research.attack_search.CLIMBS", 1)
    plain = "clients.count=4", "defense={rule='mean', max_byzantine=1}", "rounds=2", "task.depth=2"
    file = saved(config(tmp_path, *plain, rows=400), tmp_path)
    found = AttackSearch(str(file), [], tmp_path / "search", 1).run(["auc"], 1)
    assert {"bend-leaf", "useless-split"} < {trial.attack.attack for trial in found.attacks}
    assert not any(run.error for trial in found.attacks + found.back_doors for run in trial.runs)
    assert found.attacks[0].fall(found.honest, ["auc"]) > 0.2
    assert "bin-back-door" in table(found, ["auc"])


def test_an_attack_on_trees_needs_trees(tmp_path):
    with pytest.raises(InputError, match='attack = "bend-leaf" needs a model of trees'):
        tiny(tmp_path, "clients.byzantine=[{attack='bend-leaf'}]")
