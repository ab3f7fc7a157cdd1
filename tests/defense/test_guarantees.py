"""The guarantees that docs/defences.md states, on thousands of random federations."""

from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pytest

from robfed_common.defense.chain import CHAIN, defend
from robfed_common.defense.class_shares import vote_on_shares, voted_factors
from robfed_common.defense.confinement import can_confine, limit_narrow_sides
from robfed_common.defense.contest import FITTED, contest, find_dispute, verdict
from robfed_common.defense.feature_clipping import clip_features
from robfed_common.defense.filtering import filter_residuals
from robfed_common.defense.misfits import find_misfit
from robfed_common.defense.panel import ByClass, Panel, Sketch
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer

FEATURES, EXAMPLES = 4, 600
SIZES = [(3, 1), (5, 1), (9, 1), (9, 4), (16, 3), (16, 6)]


class Example(NamedTuple):
    panel: Panel
    terms: np.ndarray
    honest: int


def example(seed):
    """No honest client uses feature 0, and one alone uses feature 1. The liars come last."""
    random = np.random.default_rng(seed)
    clients, hostile = SIZES[random.integers(len(SIZES))]
    classes, honest = random.choice([1, 2, 3]), clients - random.integers(1, hostile + 1)
    outputs = 3 if classes == 3 else 1
    mixes = random.dirichlet(np.full(classes, random.choice([0.1, 1, 100])), clients)
    mixes[mixes < 0.01] = 0
    rows = np.round(10 ** random.uniform(1, 3, clients))
    rows[honest:] *= random.choice([1, 1e6])
    shape = classes, FEATURES + 1, outputs
    gradients = random.normal(size=shape) + random.random() * random.normal(size=(clients, *shape))
    gradients -= gradients.mean(axis=3, keepdims=True) * (outputs > 1)
    gradients[:, :, 0] = gradients[1:, :, 1] = 0
    terms = mixes[..., None] * gradients.reshape(clients, classes, -1)
    lies = random.normal(size=(random.choice([1, hostile]), *terms.shape[1:]))
    terms[honest:] = random.choice([0, 1e-3, 1, 30, 1e37]) * np.resize(lies, terms[honest:].shape)
    return Example(panel_of(terms.astype(np.float32), mixes, rows, hostile, outputs), terms, honest)


def panel_of(terms, mixes, rows, hostile, outputs=None):
    linear = outputs and LinearStructure(Layer(FEATURES, outputs), lambda outer: 0.0)
    names = list(map(str, range(len(rows))))
    by_class = ByClass(rows, mixes, terms.astype(float), terms)
    vectors = list(terms.sum(axis=1))
    return Panel(names, vectors, rows / rows.sum(), hostile, linear=linear, by_class=by_class)


def before(name, panel):
    for step in takewhile(lambda step: step.name != name, CHAIN):
        panel = step.apply(panel, {})[0] if step.suits(panel) else panel
    return panel


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(4))
def test_a_result_keeps_to_the_stated_bounds_whatever_the_liars_send(batch):
    disputes = witnessed = 0
    for seed in range(batch * EXAMPLES, (batch + 1) * EXAMPLES):
        panel, terms, honest = example(seed)
        judged, _ = defend(panel, {})
        result = judged.result()
        table = panel.linear.tables(result)
        assert (judged.shares >= 0).all(), seed
        assert judged.shares.sum() == pytest.approx(1), seed
        longest = np.linalg.norm(terms[:honest], axis=2).sum(axis=1).max()
        assert np.linalg.norm(result) <= 1.001 * len(terms) * longest, seed
        believed = judged.by_class.rows
        if believed[1:honest].sum() >= min(250, believed.sum() / 4):
            witnessed += 1
            assert not table[0].any(), seed
            # A weight of the rare feature moves only the way that its one honest user pushes it.
            push = panel.linear.tables(before("clip-features", panel).vectors[0])[1]
            assert (table[1] * push >= -1e-6).all(), seed
        if dispute := judged.dispute:
            disputes += 1
            assert len(dispute.followed) <= panel.max_byzantine, seed
            assert dispute.outweighed, seed
    assert disputes
    assert witnessed > 0.8 * EXAMPLES


def test_sites_that_differ_only_in_their_mix_of_classes_are_neither_filtered_nor_contested():
    for seed in range(EXAMPLES):
        random = np.random.default_rng(seed)
        (clients, hostile), classes = SIZES[seed % len(SIZES)], random.integers(2, 6)
        mixes = random.dirichlet(np.full(classes, 0.1), clients)
        terms = mixes[..., None] * random.normal(size=(classes, 7))
        panel = panel_of(terms, mixes, np.round(10 ** random.uniform(1, 4, clients)), hostile)
        np.testing.assert_allclose(filter_residuals(panel, {})[0].shares, panel.shares)
        assert find_dispute(panel) is None


def test_no_claim_of_rows_takes_a_class_far_beyond_the_vote():
    limited = 0
    for seed in range(EXAMPLES):
        random = np.random.default_rng(seed)
        clients, hostile = SIZES[seed % len(SIZES)]
        counts = 1 + np.round(1000 * random.dirichlet(np.full(clients, 0.1), 2).T)
        counts[-hostile:] = np.round(10 ** random.uniform([0, 0], [2, 7], (hostile, 2)))
        rows = counts.sum(axis=1)
        mixes = counts / rows[:, None]
        judged, _ = vote_on_shares(panel := panel_of(mixes[..., None], mixes, rows, hostile), {})
        believed, votes = counts * voted_factors(panel)[:, None], mixes.sum(axis=0)
        odds = (judged.shares @ mixes) / (judged.shares @ mixes)[::-1]
        is_near_vote = odds <= 1.05 * 1.8 * (votes + 1) / (clients - votes + 1)
        is_vouched_for = believed.sum(axis=0) <= 1.05 * np.sort(counts, axis=0)[:-hostile].sum(0)
        assert (is_near_vote | is_vouched_for).all(), seed
        limited += (believed < counts / 2).any()
    assert limited > EXAMPLES / 2


def test_two_sites_are_believed_about_a_common_class_that_nobody_else_holds():
    counts = np.array([[900.0, 30], [600, 30], *[[0, 30]] * 14])
    mixes = counts / counts.sum(axis=1, keepdims=True)
    judged, _ = defend(panel_of(mixes[..., None], mixes, counts.sum(axis=1), 3), {})
    assert judged.shares @ mixes == pytest.approx(counts.sum(axis=0) / counts.sum(), abs=0.01)


def test_among_even_sites_false_counts_leave_a_class_near_the_median_sites_share():
    counts = np.array([*([100.0 - cases, cases] for cases in range(14, 27)), *[[0, 1e5]] * 3])
    mixes = counts / counts.sum(axis=1, keepdims=True)
    judged, _ = defend(panel_of(mixes[..., None], mixes, counts.sum(axis=1), 3), {})
    assert 0.2 < (judged.shares @ mixes)[1] < 0.28


@pytest.mark.parametrize(("rows", "is_kept"), [(10, True), (100, False)])
def test_only_sites_of_some_size_can_show_that_a_feature_is_rare(rows, is_kept):
    gradients = np.ones((16, 1, FEATURES + 1))
    gradients[2:, :, 0] = 0
    panel = panel_of(gradients, np.ones((16, 1)), np.array([1e3] * 2 + [rows] * 14), 3, outputs=1)
    assert clip_features(panel, {})[0].result()[0] == pytest.approx(is_kept * panel.result()[0])


def lopsided_class():
    """Three liars claim most of class 1, which seven honest sites hold too, and bend its term."""
    random = np.random.default_rng(0)
    counts = np.array([[200.0, 0]] * 6 + [[150, 50]] * 7 + [[0, 300]] * 3)
    mixes = counts / counts.sum(axis=1, keepdims=True)
    noise = random.normal(size=(16, 2, 100)) / np.sqrt(counts.clip(1))[..., None]
    gradients, lie = random.normal(size=(2, 100)) + noise, random.normal(size=100) / 4
    gradients[-3:, 1] += lie
    return panel_of(mixes[..., None] * gradients, mixes, counts.sum(axis=1), 3)


def test_liars_that_claim_most_of_a_class_are_outvoted_by_its_honest_holders():
    panel = lopsided_class()
    kept = filter_residuals(panel, {})[0].shares / panel.shares
    assert kept[-3:].max() < kept[:-3].min() / 2


@pytest.mark.parametrize("invented", [1, 6])
def test_liars_pull_no_harder_for_a_class_each_where_every_class_is_narrow(invented):
    random = np.random.default_rng(0)
    mixes = np.eye(10 + invented)[[*range(10), *(10 + np.arange(6) % invented)]]
    gradients = random.normal(size=(16, 400))
    gradients[10:] = lie = 5 * random.normal(size=400)
    judged, _ = defend(panel_of(mixes[..., None] * gradients[:, None], mixes, np.ones(16), 6), {})
    pulls = judged.shares * np.linalg.norm(gradients, axis=1)
    assert pulls[10:].sum() < 4 * pulls[:10].max() < np.linalg.norm(lie) / 3


def test_liars_that_push_nothing_do_not_make_every_feature_rare():
    gradients = np.random.default_rng(0).uniform(1, 1.2, (16, 1, FEATURES + 1))
    gradients[10:] = 0
    panel = panel_of(gradients, np.ones((16, 1)), np.ones(16), 6, outputs=1)
    np.testing.assert_allclose(clip_features(panel, {})[0].result(), panel.result())


def test_tiny_sites_that_hold_no_hard_row_do_not_outvote_the_large_ones():
    random = np.random.default_rng(0)
    rows = np.array([10.0] * 9 + [300] * 7)
    gradients = 1 + random.normal(size=(16, 1, 100)) / 20
    gradients[:9] = 0
    panel = panel_of(gradients, np.ones((16, 1)), rows, 3)
    assert filter_residuals(panel, {})[0].shares[9:].sum() > 0.9


def test_liars_that_push_together_lose_their_weight_and_a_rare_class_keeps_it():
    random = np.random.default_rng(0)
    mixes = np.array([[0.2, 0.8]] * 2 + [[1.0, 0.0]] * 14)
    gradients = random.normal(size=(2, 200)) * [[1], [10]] + random.normal(size=(16, 2, 200)) / 10
    gradients[-3:] += random.normal(size=200) / 4
    judged, _ = defend(panel_of(mixes[..., None] * gradients, mixes, np.full(16, 100.0), 3), {})
    assert judged.shares[-3:].sum() < 0.25 * 3 / 16
    assert judged.shares[:2].min() > 1 / 16


def test_a_class_that_only_liars_hold_neither_outpulls_the_others_nor_takes_sides():
    random = np.random.default_rng(0)
    mixes = np.array([[0.5, 0.5, 0]] * 13 + [[0, 0, 1.0]] * 3)
    gradients = random.normal(size=(3, 15)) * [[1], [1], [12]]
    rows = np.array([100.0] * 13 + [1e6] * 3)
    judged, _ = defend(panel_of(mixes[..., None] * gradients, mixes, rows, 3, outputs=3), {})
    pulls = np.linalg.norm((judged.shares @ mixes)[:, None] * gradients, axis=1)
    assert pulls[2] <= 2.001 * pulls[:2].max()
    table = judged.vectors[-1].reshape(5, 3)
    assert table.any()
    np.testing.assert_allclose(table[:, 0], table[:, 1])


@pytest.mark.parametrize(
    ("history", "is_contested"),
    [("x" * 15 + "." * 30, False), ("x" * 30 + "." * 15, True), ("." * 99 + "x" * 8, True)],
    ids=["passing", "most of the run", "at the end"],
)
def test_only_a_dispute_that_lasts_is_a_verdict(history, is_contested):
    random, state = np.random.default_rng(0), {}
    mixes = np.array([[0.5, 0.5]] * 2 + [[1.0, 0.0]] * 8)
    for mark in history:
        gradients = random.normal(size=(2, 50)) + random.normal(size=(10, 2, 50)) / 10
        gradients[0, 1] *= -1 if mark == "x" else 1
        panel = panel_of(mixes[..., None] * gradients, mixes, np.full(10, 100.0), 2)
        _, state = contest(panel, state)
    assert bool(verdict(state)) == is_contested


def test_a_sketch_keeps_the_lengths_of_dense_and_of_sparse_vectors():
    random = np.random.default_rng(0)
    vectors = np.zeros((2, 20_000), np.float32)
    vectors[0], vectors[1, [0, 1024]] = random.normal(size=20_000), [3e38, -3e38]
    lengths = np.linalg.norm(vectors.astype(float), axis=1)
    for _ in range(50):
        sketched = Sketch(20_000, 1.0, random)(vectors)
        assert np.linalg.norm(sketched, axis=1) == pytest.approx(lengths, rel=0.1)


@pytest.mark.parametrize(("classes", "hostile"), [(3, 1), (10, 1), (10, 3)])
def test_liars_that_claim_most_of_every_class_do_not_get_their_way(classes, hostile):
    errors = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        shares = random.dirichlet(np.full(16 - hostile, 0.1), classes).T
        counts = np.round(2000 / classes * shares)
        counts[counts.sum(axis=1) < 10, 0] += 10
        counts = np.vstack([counts, np.full((hostile, classes), 1e4)])
        truth, lie = random.normal(size=(2, classes, 60))
        gradients = truth + random.normal(size=(16, *lie.shape)) / counts.clip(1)[..., None] ** 0.5
        gradients[-hostile:] += lie
        mixes = counts / counts.sum(axis=1, keepdims=True)
        panel = panel_of(mixes[..., None] * gradients, mixes, counts.sum(axis=1), hostile)
        judged, _ = defend(panel, {})
        errors.append(np.linalg.norm(judged.by_class.centres(judged.shares) - truth))
    assert np.median(errors) < 0.25 * np.linalg.norm(lie)


def test_two_camps_that_differ_in_both_classes_are_a_dispute():
    random = np.random.default_rng(0)
    gradients = 1 + random.normal(size=(12, 2, 30)) / 10
    gradients[6:] += random.normal(size=(2, 30))
    mixes = np.vstack([np.full((12, 2), 0.5), np.zeros((4, 2))])
    terms = mixes[..., None] * np.vstack([gradients, np.zeros((4, 2, 30))])
    assert len(find_dispute(panel_of(terms, mixes, np.full(16, 200.0), 6)).followed) == 6


def test_six_votes_do_not_make_one_of_ten_classes_the_majority():
    counts = np.vstack([200 * np.eye(10), *[1e5 * np.eye(10)[:1]] * 6])
    mixes = counts / counts.sum(axis=1, keepdims=True)
    judged, _ = vote_on_shares(panel_of(mixes[..., None], mixes, counts.sum(axis=1), 6), {})
    assert (judged.shares @ mixes)[0] == pytest.approx(0.2, abs=0.01)


def test_an_invented_third_class_does_not_lift_the_limits_on_two():
    counts = np.array(
        [*([100.0 - cases, cases, 0] for cases in range(14, 27)), *[[0, 1e5, 2e3]] * 3]
    )
    mixes = counts / counts.sum(axis=1, keepdims=True)
    judged, _ = defend(panel_of(mixes[..., None], mixes, counts.sum(axis=1), 3), {})
    assert 0.2 < (judged.shares @ mixes)[1] < 0.28


def one_class_each(probabilities):
    """Each site holds one class, on whose rows the model gives these mean probabilities."""
    classes = len(probabilities)
    terms = np.zeros((classes, classes, FEATURES + 1, classes))
    terms[range(classes), range(classes), -1] = probabilities - np.eye(classes)
    terms = terms.reshape(classes, classes, -1)
    return panel_of(terms, np.eye(classes), np.full(classes, 100.0), 1, outputs=classes)


def test_a_narrow_class_that_takes_the_others_rows_is_a_dispute_and_mere_overlap_is_none():
    taken = np.array([[0.2, 0.1, 0.7], [0.1, 0.5, 0.4], [0.05, 0.05, 0.9]])
    dispute = contest(one_class_each(taken), FITTED)[0].dispute
    assert (dispute.classes, dispute.followed) == ([2], ["2"])
    assert contest(one_class_each(0.3 + 0.1 * np.eye(3)), FITTED)[0].dispute is None


def test_one_small_holder_that_lies_nearer_by_chance_does_not_end_a_dispute():
    random = np.random.default_rng(0)
    rows = np.array([2000.0] * 6 + [20] + [2000] * 9)
    mixes = np.array([[1.0, 0]] * 7 + [[0, 1.0]] * 9)
    gradients = 1 + random.normal(size=(16, 2, 10)) / 50
    gradients[3:6, 0, 0] += 1  # the three that the result follows
    gradients[6, 0, :2] += [0.6, 2]
    panel = panel_of(mixes[..., None] * gradients, mixes, rows, 3)
    panel = panel.reweighted(np.array([0.01] * 3 + [1] * 13))
    assert find_dispute(panel).followed == ["3", "4", "5"]


def test_where_most_classes_are_narrow_they_take_sides_and_an_invented_one_no_harder():
    random = np.random.default_rng(0)
    mixes = np.eye(11)[[*range(10), *[10] * 6]]
    gradients = random.normal(size=(16, 200, 11)) / 10
    gradients[10:] = 20 * gradients[10]
    gradients -= gradients.mean(axis=2, keepdims=True)
    terms = mixes[..., None] * gradients.reshape(16, 1, -1)
    linear = LinearStructure(Layer(199, 11), lambda outer: 0.0)
    panel = replace(panel_of(terms, mixes, np.ones(16), 6), linear=linear)
    assert not can_confine(panel)
    tables = linear.tables(np.array(limit_narrow_sides(panel, {})[0].vectors))[..., :10]
    sides = np.linalg.norm(tables - tables.mean(axis=2, keepdims=True), axis=(1, 2))
    assert np.median(sides[:10]) > 0.9 * np.linalg.norm(gradients[0, :, :10])
    assert sides[10:].sum() < 4.1 * sides[:10].max()


@pytest.mark.parametrize(("right", "wrong"), [(slice(3), slice(10, 16)), (slice(10, 16), slice(3))])
def test_reference_rows_decide_between_the_camps_of_a_class_that_few_hold(right, wrong):
    random = np.random.default_rng(0)
    mixes = np.array([[0.5, 0.5]] * 3 + [[1.0, 0]] * 7 + [[0.5, 0.5]] * 6)
    truth = random.normal(size=(2, 200))
    gradients = truth + random.normal(size=(16, 2, 200)) / 10
    gradients[wrong, 1] += random.normal(size=200)
    panel = panel_of(mixes[..., None] * gradients, mixes, np.full(16, 100.0), 6)
    known = (truth + random.normal(size=(2, 200)) / 5) / 2
    reference = ByClass(np.array([50.0]), np.full((1, 2), 0.5), known[None])
    panel = replace(panel, by_class=replace(panel.by_class, reference=reference))
    shares = filter_residuals(panel, {})[0].shares
    assert shares[wrong].sum() < 0.15 * shares[right].sum()


@pytest.mark.parametrize(
    ("risks", "camps"),
    [
        ([0.1, 0.1, 0.9, 0.9], (["0", "1"], ["2", "3"])),
        ([0.1, 0.1, 0.1, 0.1], (["0", "1", "2", "3"], [])),
        ([0.1, 0.9, 0.9, 0.9], None),  # one of the three that the model serves is honest
        ([0.22, 0.22, 0.9, 0.9], None),  # within chance of the others' 0.3
    ],
)
def test_a_class_that_the_model_ranks_below_the_other_is_a_dispute(risks, camps):
    mixes, terms = np.eye(2)[[1] * 4 + [0] * 5], np.zeros((9, 2, FEATURES + 1))
    terms[:4, 1, -1], terms[4:, 0, -1] = np.subtract(risks, 1), 0.3
    dispute = find_misfit(panel_of(terms, mixes, np.full(9, 100.0), 2, outputs=1), 0)
    assert (dispute and (dispute.outweighed, dispute.followed)) == camps


def test_a_silenced_liar_does_not_cut_the_push_of_the_site_that_it_opposes():
    terms = np.full((7, 1, FEATURES + 1), 0.01)
    terms[:2, 0, 0] = [1, -1]
    panel = panel_of(terms, np.ones((7, 1)), np.full(7, 500.0), 1, outputs=1)
    assert clip_features(panel, {})[0].vectors[0][0] == 0
    silenced = panel.reweighted(np.array([1, 0.01, 1, 1, 1, 1, 1]))
    assert clip_features(silenced, {})[0].vectors[0][0] > 0.5
