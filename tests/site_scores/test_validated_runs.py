import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import robfed
from robfed.cli.display import closing_lines
from robfed.config.loading import load_config
from robfed.report.writing import write_report
from robfed_common.errors import InputError
from robfed_common.protocol.messages import Answer, Refusal
from robfed_common.site_scores.operations import Assess
from robfed_common.tasks.operations import Restart
from robfed_server.run.folder import read_summary
from robfed_server.transport.memory import MemoryTransport
from support import small

LEAVE_OUT, BY_SITE = "output.validation=leave-one-site-out", "output.validation=sites"
# Each batch is the whole site, so that results do not depend on the exchanges' numbers.
SGD = "algorithm={kind='sgd', batch_size=1000, momentum=0.9}", "rounds=6"


def table(seed, rows=100, weights=(1.0, -1.0)):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, 2))
    return features, (random.random(rows) < expit(features @ weights)).astype(int)


# The last site is unlike the others, so a model that has seen it scores it differently.
TABLES = [table(0), table(1), table(2), table(3, weights=(2.0, 2.0))]


def federation(folder, tables=TABLES):
    data = {"label": "label", "scales": {"x0": [0, 1], "x1": [0, 1]}}
    clients = {"sites": small.sites(folder, *tables)}
    return {"data": data, "clients": clients, "output": small.BASE["output"]}


def scores(result, scheme):
    return {row["site"]: row for row in result.summary["validation"] if row["scheme"] == scheme}


def intercept(monkeypatch, change):
    """`change` is given each call and its replies, and may alter those."""
    exchange = MemoryTransport.exchange

    def changed(self, call, *rest):
        change(call, replies := exchange(self, call, *rest))
        return replies

    monkeypatch.setattr(MemoryTransport, "exchange", changed)


def test_each_site_is_scored_as_by_a_pooled_fit_of_the_others(tmp_path):
    settings = LEAVE_OUT, "data.test_fraction=0", "task.l2=0"
    result = small.run(tmp_path / "run", *settings, base=federation(tmp_path))
    for at, row in enumerate(result.summary["validation"]):
        others = map(np.concatenate, zip(*TABLES[:at], *TABLES[at + 1 :], strict=True))
        features, labels = TABLES[at]
        chances = LogisticRegression(C=np.inf, tol=1e-10).fit(*others).predict_proba(features)[:, 1]
        assert (row["site"], row["scheme"], row["rows"]) == (f"s{at}", "left-out", 100)
        assert row["auc"] == pytest.approx(roc_auc_score(labels, chances))
        assert row["brier"] == pytest.approx(brier_score_loss(labels, chances), abs=1e-6)
    assert at == 3
    for name in ("validation", "calibration"):
        stored = pd.read_csv(result.folder / f"{name}.csv").select_dtypes("number").dropna(axis=1)
        pd.testing.assert_frame_equal(stored, pd.DataFrame(result.summary[name])[stored.columns])


def test_a_numeric_label_is_scored_in_its_own_units(tmp_path):
    tables = [(features, 200 + 30 * features[:, 0] + 20 * labels) for features, labels in TABLES]
    settings = LEAVE_OUT, "data.test_fraction=0", "task.l2=0", "task.kind=regress"
    result = small.run(tmp_path / "run", *settings, base=federation(tmp_path, tables))
    pooled = LinearRegression().fit(*map(np.concatenate, zip(*tables[:3], strict=True)))
    row, errors = scores(result, "left-out")["s3"], tables[3][1] - pooled.predict(tables[3][0])
    assert (row["mae"], row["r2"]) == pytest.approx((abs(errors).mean(), pooled.score(*tables[3])))


def test_training_again_starts_with_no_momentum_and_changes_nothing(tmp_path):
    base = federation(tmp_path)
    plain = small.run(tmp_path / "plain", *SGD, base=base)
    result = small.run(tmp_path / "run", *SGD, LEAVE_OUT, base=base)
    assert result.model.parameters.tobytes() == plain.model.parameters.tobytes()
    assert result.summary["clients"] == plain.summary["clients"]
    assert "validation" not in plain.summary

    others = base | {"clients": {"sites": base["clients"]["sites"][:3]}}
    model = small.run(tmp_path / "others", *SGD, base=others).model
    features, labels = TABLES[3]
    expected = brier_score_loss(labels, model.predict_proba(features)[:, 1])
    assert scores(result, "left-out")["s3"]["brier"] == pytest.approx(expected, abs=1e-12)
    for client in result.summary["clients"]:
        own = scores(result, "held-out")[client["name"]]
        assert (own["rows"], own["auc"]) == (20, pytest.approx(client["metrics"]["auc"]))


def test_a_run_that_is_interrupted_while_it_validates_resumes_to_the_same_tables(
    tmp_path, monkeypatch
):
    settings = [*SGD, "algorithm.batch_size=8", LEAVE_OUT]
    config = load_config(federation(tmp_path), settings)
    whole = robfed.run(config, out=tmp_path / "whole", transport="memory")

    def interrupt(call, replies):
        if call.exchange == 20:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        intercept(patch, interrupt)
        with pytest.raises(KeyboardInterrupt):
            robfed.run(config, out=tmp_path / "run", transport="memory")
    assert robfed.Result(tmp_path / "run").summary["rounds"] == 6
    resumed = robfed.run(config, out=tmp_path / "run", transport="memory", resume=True)
    assert resumed.model.parameters.tobytes() == whole.model.parameters.tobytes()
    for key in ("validation", "calibration", "exchanges"):
        assert resumed.summary[key] == whole.summary[key]


def test_held_out_rows_that_are_too_few_do_not_follow_from_the_total(tmp_path):
    rare = TABLES[0][0], (np.arange(100) < 10).astype(int)  # 2 of its events are held out
    result = small.run(tmp_path / "run", LEAVE_OUT, base=federation(tmp_path, [rare, *TABLES[1:]]))
    told = {key: value for key, value in scores(result, "held-out")["s0"].items() if value}
    assert told == {"site": "s0", "scheme": "held-out", "note": "Too few rows or events."}
    assert [row["rows"] for row in scores(result, "left-out").values()] == [80, 100, 100, 100]


def test_the_defence_holds_while_a_site_is_left_out(tmp_path):
    base = federation(tmp_path, [table(seed) for seed in range(5)])
    attacked = LEAVE_OUT, "rounds=10", small.attackers(1, "ipm", "scale=100")
    for rule, holds in (("median", True), ("mean", False)):
        result = small.run(tmp_path / rule, *attacked, f"defense.rule={rule}", base=base)
        assert ((scores(result, "left-out")["s0"]["auc"] or 0) > 0.7) == holds


def test_a_site_that_spoils_another_training_is_named_and_keeps_its_verdict(tmp_path, monkeypatch):
    def spoil(call, replies):
        if isinstance(call.request, Restart) and "s1" in replies:
            replies["s1"] = Answer((np.ones(1),))

    intercept(monkeypatch, spoil)
    result = small.run(tmp_path / "run", LEAVE_OUT, base=federation(tmp_path))
    assert "s1 was excluded from this training" in scores(result, "left-out")["s0"]["note"]
    assert "excluded" not in {client["status"] for client in result.summary["clients"]}


def test_the_only_trusted_site_cannot_be_left_out(tmp_path):
    defense = "defense={max_byzantine=1, trusted=['s0']}", "rounds=3"
    result = small.run(tmp_path / "run", LEAVE_OUT, *defense, base=federation(tmp_path))
    first, *others = scores(result, "left-out").values()
    assert "the only trusted site" in first["note"]
    assert all(row["auc"] for row in others)


def forged(part, at, value):
    def forge(reply):
        reply.vectors[part][at] = value
        return reply

    return forge


@pytest.mark.parametrize(
    ("forge", "note"),
    [
        (forged(0, 0, 1e30), "impossible counts"),
        (forged(0, 1, 999), "impossible counts"),
        (forged(1, 1, 1.5), "impossible auc"),
        (forged(1, 2, -1), "impossible auc"),
        (forged(1, 4, np.nan), "not finite"),
        (forged(2, 0, 7), "impossible calibration"),
        (forged(1, slice(2, None, 3), 1e99), ""),
        (lambda reply: None, "did not answer"),
        (lambda reply: Refusal("<script>", ""), "refuses"),
    ],
)
def test_a_hostile_reply_costs_only_its_senders_scores(tmp_path, monkeypatch, forge, note):
    def lie(call, replies):
        if isinstance(call.request, Assess):
            replies["s1"] = forge(replies["s1"])

    intercept(monkeypatch, lie)
    settings = BY_SITE, "rounds=1", f"output.report={str(note in ('', 'refuses')).lower()}"
    result = small.run(tmp_path / "run", *settings, base=federation(tmp_path))
    rows = scores(result, "held-out")
    assert note in (rows["s1"]["note"] or "")
    assert [row["auc"] is None for row in rows.values()] == [False, bool(note), False, False]
    assert all("<script>" not in page.read_text() for page in result.folder.glob("*.html"))


def test_the_report_and_the_terminal_show_the_scores(tmp_path):
    result = small.run(tmp_path / "run", LEAVE_OUT, "output.report=true", base=federation(tmp_path))
    page, worst = (result.folder / "report.html").read_text(), scores(result, "left-out")["s3"]
    assert f"{worst['auc_lower']:.3f} to {worst['auc_upper']:.3f}" in page
    assert page.count(" rows</title></circle>") == len(result.summary["calibration"])
    lines = "\n".join(closing_lines(read_summary(result.folder), result.folder))
    assert f"Left out:   auc {worst['auc']:.3f} at s3 to " in lines

    summary = result.summary | {"validation": [worst | {"auc": "high"}]}
    (result.folder / "summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match="damaged"):
        write_report([result.folder])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ([BY_SITE, "privacy.epsilon=1"], "needs replies with no noise"),
        ([LEAVE_OUT, "privacy.secure_sums=true"], "needs single sites' replies"),
        ([BY_SITE, "data.test_fraction=0"], "needs held-out rows"),
        ([LEAVE_OUT, "defense.max_byzantine=1"], "trains on 2 clients, and the defence needs 3"),
    ],
)
def test_what_cannot_work_is_refused_beforehand(tmp_path, settings, complaint):
    with pytest.raises(InputError, match=complaint):
        load_config(federation(tmp_path, TABLES[:3]), settings)


def test_training_again_leaves_each_sites_verdict_on_its_labels_as_it_was(tmp_path):
    settings = "task=clean-labels", "data.validation=80", "clients.count=3", "rounds=6"
    verdicts = []
    for name, more in ("plain", ()), ("validated", [LEAVE_OUT]):
        folder = small.run(tmp_path / name, *settings, *more).folder
        verdicts.append([path.read_text() for path in sorted(folder.glob("clients/*/labels.csv"))])
    assert len(verdicts[0]) == 3
    assert verdicts[0] == verdicts[1]


PROBLEMS = """
import numpy as np, robfed

class Blind(robfed.Problem):
    def __init__(self, setup): pass
    def initial_model(self): return np.zeros(1)
    def lower(self, outer, model, train): return robfed.Value(0.0, model)

class Scores(Blind):
    def predict(self, model, features): return features
"""


def test_a_custom_problem_must_give_probabilities(tmp_path):
    def run(name):
        task = f"task={{kind='custom', factory='{tmp_path / 'own.py'}:{name}'}}"
        return small.run(tmp_path / name, task, LEAVE_OUT, "rounds=1", base=federation(tmp_path))

    (tmp_path / "own.py").write_text(PROBLEMS)
    with pytest.raises(InputError, match="Blind, which lacks `predict`"):
        run("Blind")
    assert all(
        "no usable predictions" in row["note"] for row in run("Scores").summary["validation"]
    )
