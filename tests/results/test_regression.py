"""Whole runs with a number for a label, against scikit-learn on the pooled rows."""

import csv
import io

import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, Ridge

import robfed
from robfed.config.loading import load_config
from robfed.report.charts import chart
from robfed_common.errors import InputError
from robfed_common.training.settings import RegressSettings
from support import small
from support.numbers import FEATURES, LABELS, NEW, NEW_LABELS, TABLES, table

LEAST_SQUARES = """
import numpy as np
import robfed

class LeastSquares(robfed.Problem):
    convexity = 0.0

    def __init__(self, setup):
        assert setup.classes == 1
        self.size = setup.features + 1

    def initial_model(self):
        return np.zeros(self.size)

    def predict(self, model, features):
        return (features @ model[:-1] + model[-1])[:, None]

    def lower(self, outer, model, rows):
        errors = self.predict(model, rows.features)[:, 0] - rows.labels
        gradient = np.append(errors @ rows.features, errors.sum()) / len(rows)
        return robfed.Value(errors @ errors / len(rows) / 2, gradient)
"""


@pytest.fixture
def base(tmp_path):
    return {
        "data": {"test_fraction": 0},
        "task": {"kind": "regress"},
        "defense": {"max_byzantine": 0},
        "clients": {"sites": small.sites(tmp_path, *TABLES)},
        "output": small.BASE["output"],
    }


def test_the_linear_model_is_ridge_on_the_pooled_rows(tmp_path, base, command):
    result = small.run(tmp_path / "run", "task.l2=0.3", base=base)
    centre, scale = FEATURES.mean(axis=0), FEATURES.std(axis=0)
    ridge = Ridge(alpha=0.3 * len(LABELS)).fit((FEATURES - centre) / scale, LABELS)
    expected = ridge.predict((NEW - centre) / scale)
    assert (result.summary["algorithm"], result.summary["converged"]) == ("newton", True)
    np.testing.assert_allclose(result.model.predict(NEW), expected, rtol=1e-6)
    with np.load(result.folder / "model.npz") as saved:
        assert (saved["coef"].shape, saved["intercept"].shape) == ((3,), ())
        np.testing.assert_allclose(NEW @ saved["coef"] + saved["intercept"], expected, rtol=1e-6)
    with pytest.raises(InputError, match="no probabilities"):
        result.model.predict_proba(NEW)

    lines = [f"{c},{a},{b},not yet" for a, b, c in NEW.tolist()]
    (tmp_path / "new.csv").write_text("\n".join(["x2,x0,x1,label", *lines]))
    printed = csv.DictReader(
        io.StringIO(command("predict", result.folder, tmp_path / "new.csv")[0])
    )
    np.testing.assert_allclose([float(row["prediction"]) for row in printed], expected, rtol=1e-6)


def test_scores_baselines_and_the_report_are_in_the_files_units(tmp_path, base):
    (tmp_path / "test").mkdir()
    base["data"] = {"test": small.sites(tmp_path / "test", (NEW, NEW_LABELS))[0]["file"]}
    result = small.run(tmp_path / "run", "task.l2=0", "output={}", base=base)
    fitted = LinearRegression().fit(FEATURES, LABELS)
    pair = NEW_LABELS, fitted.predict(NEW)
    rmse, mae = metrics.root_mean_squared_error(*pair), metrics.mean_absolute_error(*pair)
    expected = {"rmse": rmse, "mae": mae, "r2": metrics.r2_score(*pair)}
    assert result.metrics == pytest.approx(expected, rel=1e-5)
    assert not result.summary["not_converged"]
    baselines = result.summary["baselines"]
    assert baselines["pooled training rows"] == pytest.approx(expected, rel=1e-3)
    guess = baselines["the mean label only"]["mae"]
    assert guess == pytest.approx(np.abs(NEW_LABELS - LABELS.mean()).mean())
    page = (result.folder / "report.html").read_text()
    assert f">{result.metrics['rmse']:,.0f}<" in page
    assert f">{fitted.coef_[0] * FEATURES[:, 0].std():,.0f}<" in page
    assert not any(word in page for word in ("Accuracy", "Classes", "log-odds", "not tested"))


def test_sites_that_test_give_the_pooled_scores(tmp_path, base):
    result = small.run(tmp_path / "run", "data.test_fraction=0.3", base=base)
    assert result.summary["tested_by_clients"]
    assert result.metrics == pytest.approx(result.summary["untrimmed_metrics"], rel=1e-9)


@pytest.mark.parametrize("attack", ["label-flip", "impostor", "bit-flip"])
def test_a_liar_moves_the_mean_and_not_the_default_defence(tmp_path, base, attack):
    liar = small.attackers(1, attack, "scale=3", "claimed_rows=300")
    truth = LinearRegression().fit(FEATURES, LABELS).predict(NEW)

    def error(name, *settings):
        result = small.run(tmp_path / name, liar, "rounds=30", *settings, base=base)
        assert "excluded" not in small.statuses(result, hostile=False)
        return metrics.root_mean_squared_error(truth, result.model.predict(NEW))

    assert error("defended", "defense.max_byzantine=1") < 2000
    assert error("plain", "defense.rule=mean", "algorithm=fedsgd") > 20_000


def test_the_mlp_learns_a_curve_that_no_line_can(tmp_path, base):
    base["clients"]["sites"] = small.sites(tmp_path, *(table(s, bend=30_000) for s in range(3)))
    features, labels = table(1, 400, bend=30_000)
    model = small.run(tmp_path / "run", "task.model=mlp", "task.hidden=8", base=base).model
    assert LinearRegression().fit(features, labels).score(features, labels) < 0.6
    assert metrics.r2_score(labels, model.predict(features)) > 0.9


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_derivatives(model):
    errors = robfed.check_gradients(RegressSettings(model=model, hidden=3).build, classes=1)
    assert max(errors.values()) < 1e-6


def test_a_custom_problem_takes_numbers(tmp_path, base):
    (tmp_path / "least.py").write_text(LEAST_SQUARES)
    base["task"] = {"kind": "custom", "factory": f"{tmp_path / 'least.py'}:LeastSquares"}
    model = small.run(tmp_path / "run", "data.label_type=number", base=base).model
    expected = LinearRegression().fit(FEATURES, LABELS).predict(NEW)
    np.testing.assert_allclose(model.predict(NEW), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["data.label_type=class"], "takes a number"),
        (["task=classify", "data.label_type=number"], "takes a class"),
        (["data.classes=[1,2]"], "are for classes"),
        (["privacy.epsilon=1"], "privacy.epsilon needs"),
        ([small.attackers(1, "back-door")], "needs a label that is a class"),
    ],
)
def test_what_needs_classes_is_refused_in_the_configuration(base, settings, message):
    with pytest.raises(InputError, match=message):
        load_config(base, settings)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.partition=dirichlet", "shares out classes"),
        ("data.label_noise=0.1", "two classes"),
        ("data.source=digits", "are classes"),
        ("task=classify", '"regress"'),
    ],
)
def test_a_source_must_fit_the_kind_of_label(tmp_path, base, setting, message):
    base |= {"data": {"source": base["clients"]["sites"][0]["file"]}, "clients": {"count": 2}}
    with pytest.raises(InputError, match=message):
        small.run(tmp_path / "run", setting, base=base)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e14])
def test_a_curve_of_errors_fills_its_chart_in_any_unit(unit):
    drawn = chart("rmse", {0: [(0, 5 * unit), (1, 2.1 * unit)]}, {})
    assert [float(mark.text) / unit for mark in drawn.up] == pytest.approx([2, 3, 4, 5])
