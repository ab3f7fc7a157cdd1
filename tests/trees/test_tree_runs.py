"""Whole runs of trees, against scikit-learn and XGBoost."""

import json

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import robfed
from robfed.simulation.running import simulate
from robfed_common.errors import InputError
from robfed_common.saved_model.model_file import read_model, write_model
from robfed_common.trees.operations import AddTrees
from robfed_server.transport.memory import MemoryTransport
from support.harness import in_memory, lines
from support.trees import config, patients, write


def bits(result):
    arrays = {name: array.tobytes() for name, array in result.model.arrays.items()}
    history = [line | {"seconds": None} for line in lines(result.folder / "metrics.jsonl")]
    return arrays, history, lines(result.folder / "influence.jsonl")


@pytest.fixture(scope="module", params=[0, 2, 3], ids=["number", "two classes", "three classes"])
def fitted(request, tmp_path_factory):
    folder, classes = tmp_path_factory.mktemp("trees"), request.param
    settings = config(folder, "output.report=true", "task.l2=1", classes=classes)
    return in_memory(settings, folder / "run"), patients(400, 1, classes), folder


def predictions(model, rows):
    return model.predict_proba(rows) if len(model.classes) else model.predict(rows)


@pytest.mark.parametrize(("classes", "masked"), [(0, "false"), (2, "true"), (3, "false")])
def test_the_trees_are_scikit_learn_s_on_the_pooled_rows(tmp_path, monkeypatch, classes, masked):
    monkeypatch.setattr("robfed_server.trees.growing.LEAF_BITS", 24)
    monkeypatch.setattr("robfed_common.trees.growth.FEW_CELLS", 0)  # as in a large table
    random = np.random.default_rng(classes)
    features = random.integers(4, size=(6000, 3)).astype(float)
    features[random.random(6000) < 0.2, 0] = np.nan
    score = np.nan_to_num(features[:, 0], nan=1.3) * features[:, 1] - 1.7 * features[:, 2]
    score += 2 * random.normal(size=6000)
    labels = np.digitize(score, [-1, 2][: classes - 1]) if classes else score
    table = dict(zip("abc", features.T, strict=True))
    source = f"data.source={write(tmp_path / 'all.csv', table | {'label': labels})}"
    exact = "task.patience=0", "task.l2=1", "data.test_fraction=0", "rounds=3"
    settings = config(tmp_path, source, *exact, f"privacy.secure_sums={masked}", classes=classes)
    model = in_memory(settings, tmp_path / "run").model

    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    options = {"max_depth": 3, "min_samples_leaf": 10, "l2_regularization": 1.0}
    pooled = kind(max_iter=3, learning_rate=0.5, **options).fit(features, labels)
    expected = pooled.predict_proba(features) if classes else pooled.predict(features)
    np.testing.assert_allclose(predictions(model, table), expected, atol=2e-4)


def test_it_learns_a_band_a_missing_cell_and_a_category(fitted):
    result, new, folder = fitted
    model = robfed.load_model(result.folder)
    predicted = model.predict(write(folder / "new.csv", new))
    if len(model.classes):
        assert np.mean(predicted == new["label"]) > 0.8
    else:
        assert np.sqrt(np.mean((predicted - new["label"]) ** 2)) < 0.4 * new["label"].std()


def test_xgboost_predicts_the_same_and_explains_it(fitted):
    xgboost = pytest.importorskip("xgboost")
    (result, new, folder), columns = fitted, []
    for name in result.model.feature_names:
        column, _, category = name.partition("=")
        columns.append(new[column] == category if category else new[column])
    matrix = np.column_stack(columns)
    matrix[:40, 0] = new["dose"][:40] = np.nan  # which training never saw
    rows = xgboost.DMatrix(matrix, feature_names=result.model.feature_names, nthread=1)
    booster = xgboost.Booster({"nthread": 1})
    booster.load_model(result.folder / "model.xgboost.json")
    assert booster.feature_names == result.model.feature_names
    ours = predictions(result.model, write(folder / "gaps.csv", new))
    ours = ours[:, 1] if len(result.model.classes) == 2 else ours
    np.testing.assert_allclose(booster.predict(rows), ours, rtol=1e-5, atol=1e-6)
    explained = booster.predict(rows, pred_contribs=True).sum(axis=-1)
    np.testing.assert_allclose(explained, booster.predict(rows, output_margin=True), atol=1e-4)


def test_the_report_says_which_columns_matter_and_how(fitted):
    result, _, _ = fitted
    columns = {each["name"]: each for each in result.summary["trees"]["columns"]}
    assert next(iter(columns)) == "dose"
    assert columns.get("noise", {"importance": 0})["importance"] < 0.05
    page = (result.folder / "report.html").read_text("utf-8")
    assert "The effect of dose" in page
    assert "süd" in page
    if not len(result.model.classes):
        dose, ward = columns["dose"], columns["ward"]
        low, middle = np.take(dose["effects"], np.searchsorted(dose["edges"], [980, 1000]))
        assert middle - low == pytest.approx(30, abs=3)
        in_south = ward["effects"][ward["categories"].index("süd")]
        assert in_south - ward["missing"] == pytest.approx(-20, abs=3)


def test_no_saved_file_holds_a_count(fitted):
    result, _, _ = fitted
    arrays = result.model.arrays
    assert set(arrays) == {"base", "columns", "thresholds", "missing_right", "leaves", "shares"}
    assert (np.log2(arrays["shares"][arrays["shares"] > 0]) % 1 == 0).all()
    assert (16 * np.frexp(arrays["leaves"])[0] % 1 == 0).all()
    exported = json.loads((result.folder / "model.xgboost.json").read_text("utf-8"))
    trees = exported["learner"]["gradient_booster"]["model"]["trees"]
    assert max(max(tree["sum_hessian"]) for tree in trees) < 1.5


def test_the_stored_arrays_keep_their_meaning(tmp_path):
    result = in_memory(config(tmp_path, "rounds=1", "clients.count=1"), tmp_path / "run")
    saved = read_model(result.folder / "model.npz")
    forest = {  # dose >= 1000 or missing, and then the ward "north"
        "base": np.float32([0.5]),
        "columns": np.int16([[0, -1, 2, -1, -1, -1, -1]]),
        "thresholds": np.float32([[1000, 0, 1, 0, 0, 0, 0]]),
        "missing_right": np.bool_([[1, 0, 0, 0, 0, 0, 0]]),
        "leaves": np.float32([[1, 0, 0, 0, 2, 0, 3, 0]]),
        "shares": np.float32([[0.5, 0, 0, 0, 0.25, 0, 0.25, 0]]),
    }
    rows = {"dose": [999, 1000, np.nan], "ward": ["north", "west", "north"]}
    rows |= {"age": [50] * 3, "noise": [0] * 3}
    write_model(tmp_path / "model.npz", saved._replace(arrays=forest))
    chances = robfed.load_model(tmp_path / "model.npz").predict_proba(rows)
    np.testing.assert_allclose(np.log(chances[:, 1] / chances[:, 0]), [1.5, 2.5, 3.5])
    forest["columns"][0, 0] = 4
    write_model(tmp_path / "model.npz", saved._replace(arrays=forest))
    with pytest.raises(InputError, match="a column that the table lacks"):
        robfed.load_model(tmp_path / "model.npz").predict(rows)


def test_it_stops_early_whatever_the_test_rows_are(tmp_path):
    def run(name, test):
        tested = f"data.test={write(tmp_path / f'{name}.csv', test)}"
        settings = config(tmp_path, "rounds=60", "task.patience=3", "clients.count=1", tested)
        return in_memory(settings, tmp_path / name)

    test = patients(100, 1)
    true, false = run("true", test), run("false", test | {"label": 1 - test["label"]})
    assert true.summary["converged"]
    assert 3 < true.summary["rounds"] < 40
    assert bits(true)[0] == bits(false)[0]


def interrupting(monkeypatch, exchanges):
    exchange = MemoryTransport.exchange

    def interrupted(self, call, *rest):
        replies = exchange(self, call, *rest)
        if call.exchange in exchanges:
            exchanges.remove(call.exchange)
            raise KeyboardInterrupt
        return replies

    monkeypatch.setattr(MemoryTransport, "exchange", interrupted)


@pytest.mark.slow
def test_a_resumed_run_gives_the_same_bits(tmp_path, monkeypatch):
    settings = config(tmp_path, "clients.count=5", "rounds=3", "task.patience=2")
    whole, cuts = in_memory(settings, tmp_path / "whole"), [4, 14, 17, 21]
    interrupting(monkeypatch, cuts)
    while cuts:
        with pytest.raises(KeyboardInterrupt):
            in_memory(settings, tmp_path / "cut", resume=len(cuts) < 4)
    assert bits(in_memory(settings, tmp_path / "cut", resume=True)) == bits(whole)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [0, 3])
def test_grpc_gives_the_same_bits_also_when_it_takes_over(tmp_path, monkeypatch, classes):
    liar = "clients.byzantine=[{attack='bend-leaf', options={splits=true}}]"
    settings = config(tmp_path, "clients.count=5", liar, classes=classes)
    whole = bits(in_memory(settings, tmp_path / "whole"))
    assert bits(simulate(settings, tmp_path / "grpc")) == whole
    interrupting(monkeypatch, [25])
    with pytest.raises(KeyboardInterrupt):
        in_memory(settings, tmp_path / "cut")
    assert bits(simulate(settings, tmp_path / "cut", resume=True)) == whole


def test_a_site_that_missed_some_trees_is_sent_them_again(tmp_path, monkeypatch):
    settings, exchange = config(tmp_path, "rounds=4"), MemoryTransport.exchange
    whole, handed = in_memory(settings, tmp_path / "whole"), []

    def missed(self, call, cohort, *rest):
        if isinstance(call.request, AddTrees) and not call.request.first:
            handed.append(len(cohort.names))
        if isinstance(call.request, AddTrees) and call.request.first == 1:
            cohort = type(cohort)(cohort.names[1:], cohort.quorum, 0)
        return exchange(self, call, cohort, *rest)

    monkeypatch.setattr(MemoryTransport, "exchange", missed)
    result = in_memory(settings, tmp_path / "missed")
    assert result.summary["exchanges"] == whole.summary["exchanges"] + 1
    assert handed == [3, 3, 1]  # the base scores, the first tree, and the forest for that site
    assert {client["status"] for client in result.summary["clients"]} == {"ok"}


@pytest.mark.slow
def test_sites_validate_it_within_the_requests_that_it_declares(tmp_path, monkeypatch):
    monkeypatch.setattr("robfed_common.protocol.allowance.RESUME_FACTOR", 1)
    files = {name: write(tmp_path / f"{name}.csv", patients(300, ord(name))) for name in "abc"}
    sites = ", ".join(f"{{name='{name}', file='{file}'}}" for name, file in files.items())
    own = "data.source=", f"clients={{sites=[{sites}]}}", "output.validation=leave-one-site-out"
    result = in_memory(config(tmp_path, *own, "rounds=3"), tmp_path / "run")
    scores = [row for row in result.summary["validation"] if row["site"] in files]
    assert len(scores) == 6
    assert min(row["auc"] for row in scores) > 0.85


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("privacy.epsilon=1", "privacy.epsilon needs"),
        ("data.reference=30", "data.reference needs"),
        ("defense.trusted=['client-01']", "defense.trusted needs"),
        ("clients.sample=2", "clients.sample rules that out"),
        ("algorithm=fedsgd", 'task.model = "trees" rules that out'),
        ("clients.byzantine=[{attack='tilt'}]", 'attack = "tilt" needs'),
        ("task.kind=clean-labels", "task.kind cannot be 'clean-labels'"),
        ("task.hidden=3", "trees have no key 'hidden'"),
        ("task.min_leaf_rows=1", "task.min_leaf_rows cannot be 1"),
        ("rounds=6000", "at most 5,000 rounds"),
    ],
)
def test_what_trees_cannot_do_is_refused_by_name(tmp_path, setting, complaint):
    with pytest.raises(InputError, match=complaint):
        in_memory(config(tmp_path, setting, rows=60), tmp_path / "run")
