"""What the coordinator of an honest study can read, and what it cannot."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import robfed
from robfed_client.privacy.gate import Gate
from robfed_common.errors import ProtocolError
from robfed_common.protocol.messages import Answer, Refusal
from robfed_common.protocol.pooled import Seating
from robfed_common.protocol.prime_field import PRIME, WORDS, add_up, signed
from robfed_common.studies.census import Census
from robfed_common.studies.fit_operations import LikelihoodSums, SumHazards
from robfed_common.studies.operations import CompareQuartiles, Opening, Tabulate
from robfed_server.studies.covers import with_covers

MODEL = {"kind": "glm", "covariates": ["weight", "flag"]}


@pytest.fixture
def wire(monkeypatch):
    """Everything that leaves a site, as (gate, call, reply)."""
    sent, honest = [], Gate.reply

    def reply(gate, call):
        sent.append((gate, call, honest(gate, call)))
        return sent[-1][2]

    monkeypatch.setattr(Gate, "reply", reply)
    return sent


def numbers(*replies):
    vectors = [reply.vectors[0] for reply in replies]
    return add_up(vectors, len(vectors[0]) // WORDS)


def is_random(number):
    return 2**460 < number < PRIME - 2**460


@pytest.fixture
def flagged(patients):
    """A flag that one patient has at north, and many at each of three other sites."""
    patients.loc[::4, "site"] = "west"
    patients["flag"] = 1 * (patients.index % 5 == 0) * (patients.site != "north")
    patients.loc[(patients.site == "north").idxmax(), "flag"] = 1
    return patients


def test_a_site_with_a_rare_flag_sends_nothing_readable(study, flagged, wire):
    result = study(flagged, "ill", MODEL)
    sums = [(g.keyring.name, r) for g, c, r in wire if isinstance(c.request, LikelihoodSums)]
    readable = {name for name, reply in sums if not all(map(is_random, numbers(reply)))}
    assert len(readable) == 2  # a third would give north's back
    assert "north" not in readable
    assert {row["site"] for row in result.tables["without_site"]} == readable
    assert {row["site"] for row in result.tables["sites"] if row["rows"]} == readable
    table = pd.DataFrame(result.tables["cohort"]).query("variable == 'flag' and not missing")
    assert set(table.query("by == 'site'").dropna(subset="mean").group) == readable
    assert table["mean"].iloc[0] == pytest.approx(flagged.flag.mean())

    for _, _, profile in (each for each in wire if type(each[1].request).__name__ == "Describe"):
        counts = [profile.rows, *profile.class_counts, *(c.present for c in profile.columns)]
        assert not any(count % 10 for count in counts)
    north = next(reply for gate, _, reply in wire if gate.keyring.name == "north")
    assert [(c.mean, c.deviation) for c in north.columns if c.name == "flag"] == [(0, 0)]


def test_a_census_shows_only_zeros(study, flagged, wire):
    study(flagged, "ill", MODEL)
    calls = {call.exchange: call for _, call, _ in wire if isinstance(call.request, Census)}
    assert len(calls) >= 5
    for call in calls.values():
        replies = [reply for _, asked, reply in wire if asked is call]
        if call.request.seating.parties:
            assert all(number == 0 or is_random(number) for number in numbers(*replies))
        else:
            assert all({0, 1}.issuperset(numbers(each)) for each in replies)


def test_a_site_refuses_to_give_such_sums_alone(study, flagged, wire):
    study(flagged, "ill", MODEL)
    asked = {g.keyring.name: (g, c) for g, c, _ in wire if isinstance(c.request, LikelihoodSums)}
    for name, kind in ("east", Answer), ("north", Refusal):
        gate, call = asked[name]
        alone = LikelihoodSums(np.zeros(0), seating=Seating(alone=(name,)))
        assert isinstance(gate.reply(replace(call, request=alone)), kind)


@pytest.mark.parametrize(
    ("usual", "rare", "name"),
    [
        (0, 1, "other than 0"),
        (1, 2, "other than 1"),
        (0, 37.5, "other than 0"),
        ("no", "yes", "flag=yes"),
    ],
)
def test_what_is_rare_overall_stops_the_model_before_any_sum(
    study, patients, wire, usual, rare, name
):
    patients["flag"] = [rare] * 2 + [usual] * 598
    with pytest.raises(robfed.InputError, match=f"Too rare: .*({name})"):
        study(patients, "ill", MODEL)
    assert not any(isinstance(call.request, LikelihoodSums) for _, call, _ in wire)


def test_counts_are_of_persons(study, patients):
    patients["flag"] = 1 * (patients.person == patients.person.mode()[0])
    assert patients.flag.sum() > 5
    with pytest.raises(robfed.InputError, match="Too rare"):
        study(patients, "ill", MODEL, data={"group": "person"})


@pytest.mark.parametrize("column", ["person", "name"])
def test_identifiers_are_refused_and_never_sent(study, patients, wire, column):
    with pytest.raises(robfed.RobfedError, match=f"'{column}' could identify people"):
        study(patients.assign(name="x"), "ill", {"kind": "describe", "covariates": [column]})
    assert "NameLevels" not in {type(call.request).__name__ for _, call, _ in wire}
    assert not any(c.categories for _, _, reply in wire for c in getattr(reply, "columns", ()))


def test_one_dropped_row_among_many_cannot_be_subtracted(study, patients):
    """Of the dropped rows, only one has an age."""
    patients.loc[patients.age.notna().idxmax(), "weight"] = np.nan
    result = study(patients, "ill", {"kind": "glm", "covariates": ["age", "weight"]})
    assert {cell["mean"] for cell in result.tables["cohort"]} == {None}


@pytest.mark.parametrize(
    "task", [{"kind": "glm", "family": "poisson"}, {"kind": "cox", "time": "days"}]
)
def test_the_only_event_of_a_level_stops_the_model(study, patients, task):
    patients.loc[patients.query("ward == 'C' and ill == 1").index[1:], "ill"] = 0
    with pytest.raises(robfed.InputError, match="only person of one outcome who has 'ward=C'"):
        study(patients, "ill", task | {"covariates": ["weight", "ward"]})


def test_a_nearly_constant_column_is_found_among_tiny_sites(study, patients):
    rows = patients[:120].assign(site=np.arange(120) % 10, flag=[5.0] + [2.5] * 119)
    with pytest.raises(robfed.InputError, match=r"flag other than 2\.5"):
        study(rows, "ill", MODEL)


def test_events_that_are_rare_at_each_site_count_in_full(study, patients):
    rows = patients.assign(site=np.arange(600) % 10, ill=1 * (np.arange(600) < 20))
    result = study(rows, "ill", {"kind": "glm", "family": "poisson", "covariates": ["weight"]})
    assert result.summary["study"]["rows"] == 600


def test_no_request_splits_a_secure_sum_group(study, patients, wire):
    study(
        patients, "ill", {"kind": "describe", "covariates": ["age"]}, privacy={"secure_sums": True}
    )
    gate, call, _ = next(each for each in wire if isinstance(each[1].request, Tabulate))
    prying = replace(call.request, openings=(Opening((0,), ("north", "south")),))
    with pytest.raises(ProtocolError, match="a part of its secure-sum group"):
        gate.reply(replace(call, request=prying))


def test_one_dropped_row_cannot_be_subtracted(study, patients):
    rows = patients.dropna().reset_index(drop=True)
    rows.loc[0, "age"] = np.nan
    result = study(rows, "ill", {"kind": "glm", "covariates": ["age", "weight"]})
    assert {(c["count"], c["mean"]) for c in result.tables["cohort"]} == {(None, None)}
    weight = next(c for c in result.tables["complete_cases"] if c["variable"] == "weight")
    assert weight["mean"] == pytest.approx(rows.weight[1:].mean())
    assert result.summary["study"]["dropped"] is None
    assert {row["dropped"] for row in result.tables["sites"]} == {None}
    assert {client["rows"] for client in result.summary["clients"]} == {None}


def test_the_mean_of_zeros_and_ones_is_a_count_too(study, patients):
    patients["flag"] = 1 * (patients.ward == "A")
    patients = patients.drop(patients.query("flag == 1 and ill == 1").index[2:])
    table = study(patients, "ill", {"kind": "describe", "covariates": ["flag"]}).tables["cohort"]
    means = pd.DataFrame(table).query("variable == 'flag' and not missing").groupby("by")["mean"]
    assert means.count().to_dict() == {"all": 1, "outcome": 0, "site": 3}


def test_no_small_cell_follows_from_a_table_of_modest_counts():
    """By brute force: tables that show the same cells differ in each small one."""
    block, alike = np.arange(9).reshape(3, 3), {}
    for cells in product(range(1, 13), repeat=4):
        inner = np.vstack([np.reshape(cells, (2, 2)), [0, 0]])
        counts = np.column_stack([inner.sum(axis=1), inner]).ravel()
        small = set(np.flatnonzero((counts > 0) & (counts < 3)))
        hidden = with_covers(block, small, set(np.flatnonzero(counts >= 3)), [range(1, 3)])
        shown = tuple(-1 if cell in hidden else count for cell, count in enumerate(counts))
        alike.setdefault((shown, *inner.sum(axis=0)), []).append(counts)
    for (_, *totals), same in alike.items():
        if min(totals) >= 6 and max(totals) <= 13:  # so that every such table is among ours
            assert not ((np.ptp(same, axis=0) == 0) & (same[0] > 0) & (same[0] < 3)).any()


def test_no_small_cell_follows_from_large_counts(study):
    """Two cohorts differ in a small cell alone, and have the same margins and the same table."""

    def table(rare):
        counts = {("A", 1): rare, ("A", 0): 300 - rare, ("B", 1): 200 - rare, ("B", 0): 400 + rare}
        cells = [cell for cell, count in counts.items() for _ in range(count)]
        rows = pd.DataFrame(cells, columns=["ward", "ill"]).assign(site=np.arange(900) % 3)
        task = {"kind": "describe", "covariates": ["ward"]}
        return pd.DataFrame(study(rows, "ill", task).tables["cohort"]).query("by != 'site'")

    pd.testing.assert_frame_equal(one := table(1), table(2))
    wards = one.query("variable == 'ward' and not missing").set_index(["group", "level"])
    assert wards["count"].dropna().to_dict() == {
        ("", "A"): 300,
        ("", "B"): 600,
        ("0", "A"): 298,
        ("0", "B"): 400,
        ("1", "B"): 198,
    }
    assert wards.withheld.tolist() == [0, 0, 1, 1, 1, 1]


def test_a_site_whose_sums_are_withheld_is_not_left_out(study, flagged):
    output = {"validation": "leave-one-site-out"}
    scores = {
        r["site"]: r for r in study(flagged, "ill", MODEL, output=output).tables["validation"]
    }
    assert "its own sums are withheld" in scores["north"]["note"]
    assert sum(row["auc"] is not None for row in scores.values()) == 2


def totals(wire, kind):
    """Yields each request of a kind, with the total that the coordinator reads."""
    for call in {call.exchange: call for _, call, _ in wire if type(call.request) is kind}.values():
        yield call.request, numbers(*(reply for _, asked, reply in wire if asked is call))[:-1]


def test_the_search_for_quartiles_shows_no_count(study, patients, wire):
    study(patients, "ill", {"kind": "describe", "covariates": ["weight"]})
    gaps, sizes = [], []
    for request, total in totals(wire, CompareQuartiles):
        for probes in request.probes:
            own, total = total[: len(probes.values)], total[len(probes.values) :]
            if probes.source == request.probes[0].source and probes.share == 5000:
                gaps += [abs((patients.weight <= value).sum() - 300) for value in probes.values]
                sizes += [abs(signed(number)).bit_length() for number in own]
    assert len(gaps) > 50
    assert abs(np.corrcoef(gaps, sizes)[0, 1]) < 0.3
    assert np.ptp(sizes) > 300


def test_no_quantile_near_an_end_is_given(study, patients, wire):
    study(patients, "ill", {"kind": "describe", "covariates": ["weight"]})
    gate, call, _ = next(each for each in wire if isinstance(each[1].request, CompareQuartiles))
    prying = replace(call.request, probes=(replace(call.request.probes[0], share=9999),))
    with pytest.raises(ProtocolError, match="a quantile that no study needs"):
        gate.reply(replace(call, request=prying))


def test_the_baseline_hazard_shows_no_single_step(study, patients, wire):
    patients["days"] += np.linspace(0, 0.9, 600)
    patients.loc[patients.index % 4 > 0, "weight"] = np.nan
    result = study(patients, "ill", {"kind": "cox", "time": "days", "covariates": ["weight"]})
    ((request, total),) = totals(wire, SumHazards)
    ratios = [
        signed(above) / below / 2**128 for above, below in zip(total[::2], total[1::2], strict=True)
    ]
    assert len(ratios) > 100
    assert min(map(abs, ratios)) > 10  # a true step is at most about 1
    times = [row["time"] for row in result.tables["baseline_hazard"]]
    events = patients.dropna(subset="weight").query("ill == 1").days
    assert len(times) == len(request.ends) > 2
    assert np.histogram(events, [0, *times])[0].min() >= 5
