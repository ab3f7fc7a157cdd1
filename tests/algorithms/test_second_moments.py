"""The preconditioner from second moments: what sites send, what liars can do, and what it gains."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.sparse import csr_array
from scipy.special import expit

import robfed
from robfed.config.loading import load_config
from robfed_common.data.rows import Rows
from robfed_common.defense.moments import pooled_preconditioner
from robfed_common.errors import ProtocolError
from robfed_common.randomness import generator
from robfed_common.training.operations.moments import SecondMoments
from robfed_common.training.problems.linear import LinearStructure
from robfed_common.training.problems.networks import Layer
from robfed_server.transport.memory import MemoryTransport
from support.logistic import pooled_optimum, with_ones
from support.small import BASE, attackers
from support.small import run as run_digits

FEATURES, RANK, L2 = 24, 8, 0.01
AIMS = "stall", "overshoot", "leak"


def correlated(rows, seed=0):
    """Returns features with a few steep directions, of which the last feature is never used."""
    mixing = np.linalg.qr(np.random.default_rng(99).normal(size=(FEATURES, FEATURES)))[0]
    spread = np.maximum(8 * 0.5 ** np.arange(FEATURES), 0.3)
    features = np.random.default_rng(seed).normal(size=(rows, FEATURES)) * spread @ mixing + 1
    features[:, -1] = 0
    return features


def reply(features, rank=RANK, min_count=3, width=FEATURES + 1, persons=None):
    site = SimpleNamespace(
        context=SimpleNamespace(linear=LinearStructure(Layer(FEATURES, 1), lambda _: L2)),
        problem=SimpleNamespace(convexity=L2),
        train=Rows(features, np.zeros(features.shape[0], int), persons=persons),
        min_count=min_count,
    )
    return SecondMoments(width, rank).compute_at(site, np.zeros(0), {})[0]


def matrix(diagonal, axes):
    axes = axes.reshape(len(diagonal), -1)
    return np.diag(diagonal) + axes @ axes.T


def hessian(features):
    design = with_ones(features)
    return design.T @ design / (4 * len(design)) + L2 * np.eye(FEATURES + 1)


def test_a_person_with_many_rows_shows_no_more_than_one_row():
    features, persons = correlated(600), np.arange(600).clip(49)
    features[:50, -1] = 1  # which nobody else has
    by_row, by_person = (matrix(*reply(features, persons=each))[-2] for each in (None, persons))
    assert np.abs(by_person[:-2]).max() < 1e-12 < 1e-3 < np.abs(by_row[:-2]).max()


def test_a_reply_bounds_the_hessian_closely():
    features = correlated(6000)
    ratios = eigh(hessian(features), matrix(*reply(features)), eigvals_only=True)
    assert 0.05 < ratios[0] < ratios[-1] < 1.2
    assert np.linalg.cond(hessian(features)) > 1000


def test_sparse_rows_give_the_same_reply():
    features = correlated(300).clip(0)
    features[:, 0] = 2
    sparse, dense = matrix(*reply(csr_array(features))), matrix(*reply(features))
    np.testing.assert_allclose(sparse, dense, atol=1e-8)


@pytest.mark.parametrize("usual", [0.0, -0.1])
@pytest.mark.parametrize(("rows", "min_count", "shows"), [(2, 1, 0), (3, 3, 1), (4, 5, 0)])
def test_a_rare_flag_leaves_no_trace(usual, rows, min_count, shows):
    plain = correlated(300)
    plain[:, 5] = usual
    flagged = plain.copy()
    flagged[:rows, 5] = 7
    replies = (np.concatenate(reply(each, min_count=min_count)) for each in (plain, flagged))
    assert np.array_equal(*replies) != shows


def test_only_the_means_of_groups_show():
    features = correlated(300)
    first, second, _ = generator(0, "groups").permutation(300).reshape(3, -1)[:, 0]
    other = features.copy()
    other[first, :-1] += 50
    other[second, :-1] -= 50
    np.testing.assert_allclose(matrix(*reply(other)), matrix(*reply(features)), atol=1e-8)


def test_a_small_site_sends_fewer_axes_and_a_tiny_one_nothing():
    _, axes = reply(correlated(18))
    assert axes.reshape(-1, RANK).any(axis=0).sum() == 3
    assert not np.concatenate(reply(correlated(5))).any()


@pytest.mark.parametrize("asked", [{"rank": 13}, {"rank": 0}, {"width": 10**9}])
def test_a_site_refuses_to_give_its_whole_matrix_or_another_size(asked):
    with pytest.raises(ProtocolError, match="second moments"):
        reply(correlated(300), **asked)


def pooled(replies, max_byzantine):
    diagonals, axes = map(np.array, zip(*replies, strict=True))
    weights, model = np.ones(len(axes)), np.zeros(FEATURES + 1)
    found = pooled_preconditioner(diagonals, axes, weights, max_byzantine, model)
    return np.array([found.step(each, 1.0) for each in np.eye(len(model))])


@pytest.mark.parametrize("size", [0, 0.1, 1, 1e3, 1e99])
@pytest.mark.parametrize("directions", [1, RANK])
def test_liars_change_no_step_much_and_reach_no_unused_feature(size, directions):
    honest = [reply(correlated(600, seed)) for seed in range(10)]
    axes = np.zeros((FEATURES + 1, RANK))
    axes[:, :directions] = np.linalg.eigh(hessian(correlated(600)))[1][:, 1 : directions + 1]
    axes[FEATURES - 1] = 1
    replies = honest + 3 * [(np.full(FEATURES + 1, size), size * axes.ravel())]
    ratios = eigh(defended := pooled(replies, 3), pooled(honest, 0), eigvals_only=True)
    assert 0.4 < ratios[0] < ratios[-1] < 2
    assert np.flatnonzero(defended[FEATURES - 1]).tolist() == [FEATURES - 1]
    if size == 1e3:
        assert eigh(pooled(replies, 0), pooled(honest, 0), eigvals_only=True)[0] < 0.01


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    folder, features = tmp_path_factory.mktemp("sites"), correlated(1500)
    random = np.random.default_rng(1)
    scores = features @ random.normal(size=FEATURES)
    labels = 1 * (random.random(1500) < expit((scores - scores.mean()) / 3))
    for site, hand in enumerate(np.split(np.arange(1500), 5)):
        np.savez(folder / f"{site}.npz", X=features[hand], y=labels[hand])
    sites = [{"name": f"s{site}", "file": str(folder / f"{site}.npz")} for site in range(5)]
    config = BASE | {
        "data": {"test_fraction": 0.0},
        "clients": {"sites": sites},
        "task": {"l2": L2},
        "algorithm": "accelerated",
        "rounds": 12,
    }

    def loss(model):
        margins = (2 * labels - 1) * (with_ones(features) @ model)
        return np.logaddexp(0, -margins).mean() + L2 / 2 * model @ model

    def run(out, *overrides, resume=False):
        result = robfed.run(
            load_config(config, overrides), out=out, transport="memory", resume=resume
        )
        return result, loss(result.model.parameters) - loss(pooled_optimum(features, labels))

    return run


@pytest.fixture
def asked(monkeypatch):
    kinds, exchange = [], MemoryTransport.exchange

    def noted(self, call, *rest):
        kinds.append(type(call.request).__name__)
        return exchange(self, call, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", noted)
    return kinds


def test_it_reaches_the_pooled_optimum_in_a_few_exchanges(tmp_path, federation, monkeypatch):
    plain = "defense.max_byzantine=0", "rounds=40"
    result, excess = federation(tmp_path / "axes", *plain)
    assert result.summary["converged"]
    assert excess < 1e-6
    monkeypatch.setattr("robfed_common.training.operations.moments.MIN_ROWS", 10**9)
    assert federation(tmp_path / "diagonal", *plain)[1] > 1e-4


@pytest.mark.parametrize(
    "attack",
    [
        *(
            ("false-curvature", f"options={{aim='{aim}'}}")
            for aim in ("stall", "overshoot", "leak")
        ),
        ("gaussian", "scale=1e30", "only=['moment-axes', 'moment-diagonal']"),
    ],
    ids=str,
)
def test_false_moments_cost_little(tmp_path, federation, asked, attack):
    result, excess = federation(tmp_path, attackers(1, *attack))
    assert asked.count("SecondMoments") == 1
    assert excess < 2e-3
    assert result.model.parameters[FEATURES - 1] == 0


def test_false_moments_stall_the_plain_mean(tmp_path, federation):
    attack = attackers(1, "false-curvature", "scale=1000")
    assert federation(tmp_path, attack, "defense.max_byzantine=0")[1] > 1e-2


@pytest.mark.parametrize(
    "settings",
    [
        ["privacy.secure_sums=true", "defense.max_byzantine=0"],
        ["privacy.epsilon=8", "algorithm=auto"],
        ["defense.rule=median"],
        ["defense.trusted=['s0']"],
        ["network.bfloat16=true"],
        ["clients.sample=4"],
    ],
    ids=lambda settings: settings[0],
)
def test_they_are_not_asked_for_where_they_do_not_suit(tmp_path, federation, asked, settings):
    if "algorithm=auto" in settings:
        pytest.importorskip("dp_accounting")
    result, _ = federation(tmp_path, *settings, "rounds=2")
    assert result.summary["rounds"] == 2
    assert "SecondMoments" not in asked


def test_a_run_resumes_on_either_side_of_its_long_steps(tmp_path, federation, asked, monkeypatch):
    whole, _ = federation(tmp_path / "whole", "rounds=15")
    assert asked.index("Sensitivity") == asked.index("SecondMoments") + 13
    exchange, cuts = MemoryTransport.exchange, [6, 16, 18]

    def interrupted(self, call, *rest):
        if call.exchange in cuts:
            cuts.remove(call.exchange)
            raise KeyboardInterrupt
        return exchange(self, call, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", interrupted)
    while cuts:
        with pytest.raises(KeyboardInterrupt):
            federation(tmp_path / "cut", "rounds=15", resume=True)
    resumed, _ = federation(tmp_path / "cut", "rounds=15", resume=True)
    np.testing.assert_array_equal(resumed.model.parameters, whole.model.parameters)


def test_cleaning_ends_as_accurate_in_under_50_exchanges(tmp_path, monkeypatch):
    task = "task.kind=clean-labels", "data.label_noise=0.4", "clients.count=3"
    settings = *task, "data.train=900", "data.validation=300"
    fast = run_digits(tmp_path / "axes", *settings)
    monkeypatch.setattr("robfed_common.training.operations.moments.MIN_ROWS", 10**9)
    slow = run_digits(tmp_path / "diagonal", *settings)
    assert fast.summary["exchanges"] < 50 < slow.summary["exchanges"]
    assert fast.metrics["accuracy"] > slow.metrics["accuracy"] - 0.01
    assert fast.metrics["noise_f1"] > slow.metrics["noise_f1"] - 0.02  # 0.005 less, over 8 seeds
