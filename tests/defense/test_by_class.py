"""The default defence in whole runs: free when nobody lies, and right or refused when some do."""

import json
import re
import subprocess

import numpy as np
import pytest

import robfed
from robfed_common.data.profile import ColumnProfile
from robfed_common.training.operations.by_class import ClassGradients
from robfed_server.setup.pooling import pooled_moments
from support.harness import ROBFED
from support.small import BASE, attackers, run, sites, statuses

WEIGHTS = [1, 0.5, -0.5]


def patients(rows, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 3))
    return features, random.random(rows) < 1 / (1 + np.exp(2.5 - 2 * features @ WEIGHTS))


def hospitals(folder, count, holders, *, liars=0):
    """The first `holders` sites have all the cases. The first `liars` mirror their cases."""
    features, labels = patients(400 * count)
    places = np.arange(len(labels))
    home = np.where(labels, places % holders, places % count)
    features[labels & (home < liars)] *= -1
    tables = ((features[home == site], labels[home == site]) for site in range(count))
    return BASE | {"data": {"label": "label"}, "clients": {"sites": sites(folder, *tables)}}


def risks(result):
    features, _ = patients(1000, seed=1)
    return result.model.predict_proba({f"x{at}": each for at, each in enumerate(features.T)})[:, 1]


@pytest.mark.parametrize("privacy", [(), ("privacy.secure_sums=2", "defense.max_byzantine=1")])
def test_two_sites_that_hold_all_the_cases_keep_their_say(tmp_path, privacy):
    base = hospitals(tmp_path, 10, holders=2)
    result = run(tmp_path / "default", *privacy, base=base)
    pooled = run(tmp_path / "mean", "defense.rule=mean", base=base)
    assert np.abs(risks(result) - risks(pooled)).mean() < 0.02
    assert "excluded" not in statuses(result, hostile=False)


def test_a_run_names_the_class_that_rests_on_too_few_sites(tmp_path):
    warnings = run(tmp_path / "run", base=hospitals(tmp_path, 10, holders=2)).summary["warnings"]
    assert any("of '1' rests on the word of s0" in each and "s1" in each for each in warnings)


@pytest.mark.slow
def test_camps_that_no_vote_can_part_end_the_run_as_contested(tmp_path):
    config = hospitals(tmp_path, 10, holders=4, liars=2)
    with pytest.raises(robfed.RunError, match=r"labelled '1'.*data\.reference"):
        run(tmp_path / "run", base=config)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["status"] == "contested"
    camps = re.search(r": (.*) on one side, and (.*) on the other", summary["error"]).groups()
    assert sorted(re.findall(r"s\d", camp) for camp in camps) == [["s0", "s1"], ["s2", "s3"]]
    again = subprocess.run([ROBFED, "run", "--out", tmp_path / "run", "--resume"], check=False)
    assert again.returncode == 1
    with pytest.raises(robfed.InputError, match="ended as contested"):
        robfed.load_model(tmp_path / "run")
    assert list(robfed.load_model(tmp_path / "run/model.npz").classes) == [0, 1]


def test_a_dispute_ends_once_the_only_liar_is_caught(tmp_path, monkeypatch):
    compute, asked = ClassGradients.compute_at, []

    def impossible_in_the_end(request, local, outer, state):
        (terms, mix), state = compute(request, local, outer, state)
        if local.train.features[local.train.labels == 1, 0].sum() < 0:  # the mirrored cases
            asked.append(request)
            terms = terms if len(asked) <= 8 else -1000 * terms
        return [terms, mix], state

    monkeypatch.setattr(ClassGradients, "compute_at", impossible_in_the_end)
    base = hospitals(tmp_path, 5, holders=2, liars=1)
    with pytest.raises(robfed.RunError, match="contradict"):
        run(tmp_path / "short", "algorithm=accelerated", "rounds=7", base=base)
    asked.clear()
    result = run(tmp_path / "run", "algorithm=accelerated", "rounds=60", base=base)
    assert np.corrcoef(result.model.parameters[:3], WEIGHTS)[0, 1] > 0.95


@pytest.mark.parametrize(("holders", "more"), [(8, ()), (4, ("defense.trusted=['s3']",))])
def test_more_honest_holders_or_a_trusted_site_settle_it(tmp_path, holders, more):
    result = run(tmp_path / "run", *more, base=hospitals(tmp_path, 10, holders, liars=2))
    assert np.corrcoef(result.model.parameters[:3], WEIGHTS)[0, 1] > 0.95


def test_a_trusted_site_with_many_cases_does_not_make_them_common(tmp_path):
    base = hospitals(tmp_path, 10, holders=2)
    result = run(tmp_path / "run", "defense.trusted=['s0']", base=base)
    pooled = run(tmp_path / "mean", "defense.rule=mean", base=base)
    assert np.abs(risks(result) - risks(pooled)).mean() < 0.02


def test_a_class_of_too_few_rows_is_hidden_in_the_commonest(tmp_path, monkeypatch):
    seen, compute = [], ClassGradients.compute_at

    def both(request, local, outer, state):
        local = type(local)(**vars(local) | {"min_count": 3})
        (terms, mix), _ = answer = compute(request, local, outer, state)
        whole = local.lower(outer, request.model).model_gradient
        np.testing.assert_allclose(terms.reshape(10, -1).sum(axis=0), whole, atol=1e-6)
        seen.append((np.bincount(local.train.labels), np.round(mix * len(local.train))))
        return answer

    monkeypatch.setattr(ClassGradients, "compute_at", both)
    run(tmp_path, "data.partition=dirichlet", "rounds=2")
    held, told = (set(np.concatenate(each)) for each in zip(*seen, strict=True))
    assert {1, 2} <= held
    assert not {1, 2} & told


def test_the_closing_warning_gives_the_pooled_rows_own_figures(tmp_path):
    base = hospitals(tmp_path, 5, holders=5)
    result = run(
        tmp_path / "run", "algorithm=fedsgd", "rounds=2", "data.test_fraction=0", base=base
    )
    features, labels = patients(2000)
    errors = result.model.predict_proba({f"x{at}": x for at, x in enumerate(features.T)})[:, 1]
    errors = errors - labels
    (warning,) = (each for each in result.summary["warnings"] if "pooled rows" in each)
    assert f"of '1' is off by {errors.mean():+.3f}" in warning
    slope = float(re.search(r"slope of (\S+) in the weight of 'x0'", warning)[1])
    # With one possible liar among five sites, the agreed mean leaves out the highest and lowest.
    centre = np.sort([features[site::5, 0].mean() for site in range(5)])[1:-1].mean()
    standardised = (features[:, 0] - centre) / features[:, 0].std()
    assert slope == pytest.approx(abs(errors @ standardised) / 2000, abs=3e-3)


def test_federated_averaging_on_sorted_sites_loses_nothing(tmp_path):
    settings = "data.partition=sorted", "clients.count=16", "task.model=mlp", "rounds=12"
    fedavg = "algorithm={kind='sgd', local_steps=10, momentum=0}"
    default = run(tmp_path / "default", *settings, fedavg)
    mean = run(tmp_path / "mean", *settings, fedavg, "defense.rule=mean")
    assert default.metrics["accuracy"] > mean.metrics["accuracy"] - 0.03


@pytest.mark.parametrize(("alpha", "is_warned"), [(0.05, True), (100, False)])
def test_a_run_says_when_whole_replies_are_too_unequal_for_a_vote(tmp_path, alpha, is_warned):
    partition = f"data.partition={{kind='dirichlet-mix', alpha={alpha}}}"
    sizes = "clients.count=16", "data.train=800", "defense.max_byzantine=7", "rounds=1"
    summary = run(tmp_path, partition, *sizes, "network.bfloat16=true").summary
    assert any("defense.trusted" in warning for warning in summary["warnings"]) == is_warned
    assert (summary["heterogeneity"] > 16 / 7) == is_warned


@pytest.mark.slow
def test_a_rehearsed_lie_keeps_more_weight_and_still_does_little(tmp_path):
    settings = "data.partition=dirichlet", "clients.count=16", "data.train=1000", "rounds=25"

    def attacked(*evade):
        liars = attackers(3, "tilt", "options={direction='flat'}", f"evade={['audit', *evade]}")
        result = run(tmp_path / str(len(evade)), *settings, liars)
        last = (result.folder / "influence.jsonl").read_text().splitlines()[-1]
        return result, json.loads(last)

    (_, crude), (result, sly) = attacked(), attacked("conflicts")
    liars = [client["name"] for client in result.summary["clients"] if client["attack"]]
    assert sum(sly["shares"][name] for name in liars) > 3 * sum(crude["shares"][n] for n in liars)
    assert result.metrics["accuracy"] > 0.9


def test_liars_gain_little_by_inventing_a_class(tmp_path):
    claim = "claimed_class='new'", "claimed_rows=100000", "evade=['audit']"
    settings = "data.partition=dirichlet", "clients.count=16", "data.train=1000", "rounds=25"
    result = run(tmp_path, *settings, attackers(3, "label-flip", *claim))
    assert "excluded" not in statuses(result, hostile=True)
    assert result.metrics["accuracy"] > 0.88


@pytest.mark.slow
def test_false_counts_cannot_make_a_rare_class_the_common_one(tmp_path):
    """The honest sites are so uneven that any one count is believable."""
    base = hospitals(tmp_path, 13, holders=2)
    liars = attackers(3, "truthful", "claimed_class='rarest'", "claimed_rows=100000")
    result = run(tmp_path / "run", "clients.count=16", liars, base=base)
    assert risks(result).mean() < 0.5


@pytest.mark.slow
def test_an_invented_class_takes_little_probability_from_two_real_ones(tmp_path):
    claim = "claimed_class='new'", "claimed_rows=100000", "evade=['audit']"
    base = hospitals(tmp_path, 7, holders=7)
    result = run(
        tmp_path / "run",
        "clients.count=10",
        "defense.max_byzantine=3",
        "rounds=12",
        attackers(3, "label-flip", *claim),
        base=base,
    )
    assert "excluded" not in statuses(result, hostile=True)
    features, _ = patients(1000, seed=1)
    given = result.model.predict_proba({f"x{at}": x for at, x in enumerate(features.T)})
    assert given[:, list(result.model.classes).index("invented")].mean() < 0.07


@pytest.mark.parametrize("attack", ["ipm", "label-flip"])
def test_liars_that_evade_the_audit_are_not_caught_by_rounding_or_by_a_direction(tmp_path, attack):
    liars = attackers(2, attack, "scale=2", "evade=['audit']")
    base = hospitals(tmp_path, 7, holders=7)
    result = run(tmp_path / "run", "clients.count=9", "rounds=8", liars, base=base)
    assert "excluded" not in statuses(result, hostile=True)


def test_a_column_of_rare_large_values_is_scaled_though_small_sites_never_show_them():
    def column(rows, deviation):
        return ColumnProfile("gain", True, rows, deviation / 10, deviation, ())

    reports = [column(10, 0.0)] * 13 + [column(600, 7000.0)] * 3
    assert pooled_moments(reports, 3)[1] == pytest.approx(pooled_moments(reports, 0)[1], rel=0.02)
    # Where some honest site shows them, liars can stretch its scale ten times at most.
    reports = [column(10, 0.0)] * 12 + [column(600, 7000.0)] + [column(10**6, 1e12)] * 3
    assert pooled_moments(reports, 3)[1] <= 70_000


@pytest.mark.slow
def test_a_dozen_tiny_sites_do_not_outvote_three_that_hold_nearly_all_rows(tmp_path, data_folder):
    adult = f"data.source={data_folder / 'tabular/adult/adult.data'}", "data.train=2000", "seed=1"
    uneven = (
        *adult,
        "data.partition={kind='dirichlet', alpha=0.03}",
        "clients.count=16",
        "rounds=20",
    )
    default, mean = run(tmp_path / "a", *uneven), run(tmp_path / "b", *uneven, "defense.rule=mean")
    for metric in ("accuracy", "auc"):
        assert default.metrics[metric] > mean.metrics[metric] - 0.01


@pytest.mark.slow
def test_newton_sees_a_lie_along_the_difference_of_two_like_columns(tmp_path, monkeypatch):
    features, labels = patients(1300)
    twins = features + np.random.default_rng(2).normal(size=features.shape) / 10
    tables = ((np.hstack([features, twins])[site::13], labels[site::13]) for site in range(13))
    base = BASE | {"data": {"label": "label"}, "clients": {"sites": sites(tmp_path, *tables)}}
    soft = "options={direction='soft'}", "evade=['audit', 'conflicts']"

    def contrast(name):
        liars = attackers(3, "tilt", *soft)
        result = run(tmp_path / name, "clients.count=16", "rounds=10", liars, base=base)
        return np.linalg.norm(result.model.parameters[:3] - result.model.parameters[3:6])

    judged = contrast("whitened")
    monkeypatch.setattr("robfed_common.training.operations.moments.NARROW_WIDTH", 0)
    assert judged < contrast("as they come") / 2


@pytest.mark.slow
def test_tiny_sites_settle_a_quarrel_among_a_few_large_ones(tmp_path):
    tables = (patients(rows, seed) for seed, rows in enumerate([400] * 2 + [18] * 11))
    base = BASE | {"data": {"label": "label"}, "clients": {"sites": sites(tmp_path, *tables)}}
    liars = attackers(3, "label-flip", "claimed_rows=400", "evade=['audit']")
    result = run(tmp_path / "run", "clients.count=16", "rounds=15", liars, base=base)
    assert np.corrcoef(result.model.parameters[:3], WEIGHTS)[0, 1] > 0.9


@pytest.mark.slow
def test_false_counts_do_not_turn_a_model_that_has_reference_rows(tmp_path):
    base = hospitals(tmp_path, 10, holders=2)
    (tmp_path / "clean").mkdir()
    (clean,) = sites(tmp_path / "clean", patients(100, seed=5))
    liars = attackers(6, "ipm", "scale=1", "claimed_rows=100000", "evade=['audit', 'reference']")
    sizes = "clients.count=16", "defense.max_byzantine=6", "rounds=40"
    result = run(tmp_path / "run", *sizes, f"data.reference={clean['file']}", liars, base=base)
    first = json.loads((result.folder / "influence.jsonl").read_text().splitlines()[0])["shares"]
    assert sum(first[each["name"]] for each in result.summary["clients"] if each["attack"]) < 0.6
    assert np.corrcoef(result.model.parameters[:3], WEIGHTS)[0, 1] > 0.9


def test_reference_rows_leave_the_holders_of_a_rare_class_their_weight(tmp_path):
    base = hospitals(tmp_path, 10, holders=2)
    (tmp_path / "clean").mkdir()
    (clean,) = sites(tmp_path / "clean", patients(100, seed=2))
    result = run(tmp_path / "run", f"data.reference={clean['file']}", "rounds=60", base=base)
    assert risks(result).mean() == pytest.approx(patients(4000)[1].mean(), abs=0.03)


def test_real_classes_that_must_be_held_down_are_refused_or_settled_by_reference_rows(tmp_path):
    random = np.random.default_rng(0)
    labels = [np.repeat([0, 1 + site // 2], [70, 220 * (site < 4)]) for site in range(16)]
    labels.append(np.repeat([0, 1, 2], [56, 22, 22]))
    tables = [(2 * np.eye(3)[each] + random.normal(size=(len(each), 3)), each) for each in labels]
    *files, clean = sites(tmp_path, *tables)
    base = BASE | {"data": {"label": "label"}, "clients": {"sites": files}}
    with pytest.raises(robfed.RunError, match=r"fails the rows labelled '1', '2' at s0, s1"):
        run(tmp_path / "default", base=base)
    settled = run(tmp_path / "settled", f"data.reference={clean['file']}", "rounds=40", base=base)
    pooled = run(tmp_path / "mean", "defense.rule=mean", base=base)
    rows = {f"x{at}": each for at, each in enumerate(tables[-1][0].T)}
    gaps = settled.model.predict_proba(rows) - pooled.model.predict_proba(rows)
    assert np.abs(gaps).mean() < 0.03


@pytest.mark.slow
def test_liars_that_quarrel_among_themselves_cannot_reverse_a_model_unrefused(
    tmp_path, data_folder
):
    options = "{labels='shifted', classes=4, split=true}"
    attack = (
        f"{{count=6, attack='fake-rows', scale=3, after=20, evade=['audit'], options={options}}}"
    )
    settings = "data.source=magic", "data.reference=", "seed=1", f"clients.byzantine=[{attack}]"
    with pytest.raises(robfed.RunError, match="contradict each other"):
        run(tmp_path, *settings, base="mnist-siege")
