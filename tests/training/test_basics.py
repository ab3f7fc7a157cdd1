"""Losses, the user's own metrics, early stopping, warm starts, TensorBoard and notebooks."""

import html
import struct
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.metrics import log_loss, recall_score

import robfed
from robfed.config.loading import load_config
from robfed.simulation.running import simulate
from robfed_server.kit import CoordinatorKit
from robfed_server.run.observer import Observer
from support.federation import hostile_sites, write_table
from support.small import attackers, run
from support.trainers import configuration

OVERFITS = (
    "data.train=40",
    "data.validation=200",
    "clients.count=2",
    "task.l2=0",
    "data.label_noise=0.3",
)
FAST = (
    "algorithm={kind='sgd', step_size=0.7, momentum=0, schedule='constant'}",
    "output.evaluate_every=1",
)


def in_memory(config, out, *overrides):
    return robfed.run(load_config(config, overrides), out=out, transport="memory")


class Logistic(robfed.Problem):
    def __init__(self, setup):
        self.features = setup.features

    def initial_model(self):
        return np.zeros(self.features)

    def lower(self, outer, model, rows):
        chances = self.predict(model, rows.features)[:, 1]
        gradient = rows.features.T @ (chances - rows.labels) / len(rows)
        return robfed.Value(log_loss(rows.labels, chances, labels=[0, 1]), gradient)

    def predict(self, model, features):
        chances = 1 / (1 + np.exp(-features @ model))
        return np.column_stack([1 - chances, chances])

    def metrics(self, labels, predictions):
        return {"recall": recall_score(labels, predictions[:, 1] > 0.6)}


def test_losses_and_own_metrics_of_a_notebooks_class_on_its_frames(tmp_path):
    frames = [pd.read_csv(write_table(tmp_path / "rows.csv", seed)) for seed in range(5)]
    sites = [{"name": f"s{at}", "file": frames[at], "validation": frames[3]} for at in range(3)]
    config = {
        "rounds": 3,
        "algorithm": "fedsgd",
        "data": {"label": "outcome", "test": frames[4]},
        "task": {"kind": "custom", "factory": Logistic},
        "defense": {"rule": {"kind": "custom", "function": lambda rows, f: rows.mean(axis=0)}},
        "clients": {"sites": sites},
        "output": {"losses": "exact", "baselines": False},
    }
    result = robfed.run(config, out=tmp_path / "run")

    def scored(frame):
        chances = result.model.predict_proba(frame)[:, 1]
        return log_loss(frame.outcome, chances), recall_score(
            frame.outcome == "well", chances > 0.6
        )

    found = result.metrics
    assert found["train_loss"] == pytest.approx(scored(pd.concat(frames[:3]))[0])
    assert (found["validation_loss"], found["validation_recall"]) == pytest.approx(
        scored(frames[3])
    )
    assert found["recall"] == pytest.approx(scored(frames[4])[1])
    assert 'aria-label="train_loss by round"' in html.unescape(result._repr_html_())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rows.csv", "run"]
    assert robfed.run(config, out=tmp_path / "run", resume=True).metrics == found
    with pytest.raises(robfed.InputError, match="Put the code in a file"):
        robfed.run(config, out=tmp_path / "other", transport="grpc")


def test_a_breakpoint_in_a_trainer_stops_in_the_callers_thread(tmp_path, monkeypatch):
    class Mine(robfed.Trainer):
        rows = 1

        def initial(self):
            return {"w": np.zeros(1)}

        def fit(self, weights, round):
            breakpoint()
            return weights

    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(threading.current_thread()))
    config = configuration(tmp_path, [[1]], task={"kind": "trainer", "factory": Mine})
    robfed.run(config, out=tmp_path / "run")
    assert stops == [threading.current_thread()] * 3


def test_liars_leave_the_loss_in_the_honest_range(tmp_path):
    settings = "output.losses=exact", "algorithm=fedsgd", "rounds=1", "algorithm.step_size=1e-6"
    result = run(tmp_path, *settings, attackers(1, "gaussian", "scale=1e6"))
    assert result.metrics["train_loss"] == pytest.approx(np.log(10), abs=1e-4)


def test_the_best_round_is_saved_and_scored_also_after_a_resume(tmp_path):
    stopping = "stopping={minimize='validation_loss', patience=3}"
    result = run(tmp_path / "stopped", *OVERFITS, *FAST, stopping)
    losses, best = (
        [line["validation_loss"] for line in result.history],
        result.summary["best_round"],
    )
    assert 1 < best == np.argmin(losses) + 1 == len(losses) - 3
    short = run(tmp_path / "short", *OVERFITS, *FAST, "output.losses=exact", f"rounds={best}")
    assert np.array_equal(result.model.parameters, short.model.parameters)
    assert result.metrics == short.metrics

    class Interrupt(Observer):
        def measure(self, round_number, model, *, is_last):
            if round_number == best + 2:
                raise KeyboardInterrupt

    config, cut = load_config(result.folder / "config.toml"), tmp_path / "cut"
    with pytest.raises(KeyboardInterrupt):
        simulate(config, cut, transport="memory", observers=[Interrupt()])
    resumed = simulate(config, cut, transport="memory", resume=True)
    assert (resumed.metrics, resumed.summary["rounds"]) == (result.metrics, len(losses))
    assert np.array_equal(result.model.parameters, resumed.model.parameters)


def test_a_trainer_stops_by_its_sites_metric_and_not_by_the_test_data(tmp_path):
    """The weights pass 2, 3, 3.5 and 3.75. Most rows are best served by 3; the test data by 2."""
    config = configuration(tmp_path, [[3] * 9, [13], [2]], rounds=20)
    config["clients"]["sites"].pop()
    stopping = "stopping={minimize='validation_error', patience=2}", f"data.test={tmp_path}/s2.txt"
    result = in_memory(config, tmp_path / "run", *stopping)
    assert (result.summary["best_round"], result.summary["rounds"]) == (2, 4)
    assert (result.model.weights["coef"][0, 0], result.metrics["error"]) == pytest.approx((3, 1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["stopping.maximize=accuracy"], "by its training or test rows"),
        (["stopping.minimize=validation_loss"], "the sites report 'train_loss'"),
        (["stopping.patience=3"], "give `minimize` or `maximize`"),
        (["output.losses=exact", "privacy.epsilon=1"], "needs replies with no noise"),
        (["start=absent.npz"], "is no run's folder"),
        (["start=a.npz", "output.validation=leave-one-site-out"], "and start rules that out"),
    ],
)
def test_slips(tmp_path, settings, message):
    with pytest.raises(robfed.InputError, match=message):
        run(tmp_path, *settings)


def test_a_warm_start_travels_in_the_kits(tmp_path, provision):
    config = hostile_sites(tmp_path)
    whole = in_memory(config, tmp_path / "whole")
    first = in_memory(config, tmp_path / "first", "rounds=4")
    config |= {"rounds": 6, "start": str(first.folder)}
    rest = in_memory(config, tmp_path / "rest")
    assert np.array_equal(rest.model.parameters, whole.model.parameters)
    home = provision(config).home
    carried = CoordinatorKit.load(home).settings.plan.start
    assert carried.parent == home
    assert carried.read_bytes() == (first.folder / "model.npz").read_bytes()
    with pytest.raises(robfed.InputError, match="other classes or features"):
        run(tmp_path / "digits", f"start={first.folder}")


def shifted(folder, shift, kind):
    """Two sites with gaps, whose columns and numeric label are further out with each `shift`."""
    random, sites = np.random.default_rng(shift), []
    for name in "north", "south":
        rows = pd.DataFrame(random.normal(shift, 1 + shift, (60, 2)), columns=["age", "dose"])
        label = rows.age - rows.dose / 2 + random.normal(size=60)
        rows["label"] = label if kind == "regress" else 1 * (label > shift / 2)
        rows.loc[:9, "dose"] = np.nan
        rows.to_csv(file := folder / f"{name}-{shift}.csv", index=False)
        sites.append({"name": name, "file": file})
    output = {"report": False, "baselines": False}
    return {"task": kind, "data": {"label": "label"}, "clients": {"sites": sites}, "output": output}


@pytest.mark.parametrize("kind", ["classify", "regress"])
def test_a_warm_start_on_other_rows_predicts_as_the_saved_model_did(tmp_path, kind):
    first = in_memory(shifted(tmp_path, 0, kind), tmp_path / "first")
    config = shifted(tmp_path, 3, kind) | {"start": str(first.folder)}
    stand_still = "algorithm={kind='fedsgd', step_size=1e-12}", "rounds=1"
    model = in_memory(config, tmp_path / "second", *stand_still).model
    rows = pd.read_csv(config["clients"]["sites"][0]["file"])
    if kind == "regress":
        assert model.predict(rows) == pytest.approx(first.model.predict(rows))
    else:
        assert model.predict_proba(rows) == pytest.approx(first.model.predict_proba(rows))
    with pytest.raises(robfed.InputError, match=r"'age' on the scale .* data.scales gives another"):
        in_memory(config, tmp_path / "third", "data.scales.age=[3, 4]")


@pytest.mark.slow
def test_a_module_starts_on_the_scales_in_its_safetensors(tmp_path):
    torch = pytest.importorskip("torch")
    from robfed.torch import TorchProblem

    class Linear(TorchProblem):
        def build(self, setup):
            return torch.nn.Linear(setup.features, setup.classes)

        def lower_loss(self, outer, features, labels):
            return torch.nn.functional.cross_entropy(self.module(features), labels)

    def train(shift, step_size, **more):
        config = shifted(tmp_path, shift, "classify") | more
        config["task"] = {"kind": "custom", "factory": Linear}
        config |= {"algorithm": {"kind": "fedsgd", "step_size": step_size}, "rounds": 2}
        return robfed.run(config, out=tmp_path / str(shift))

    first = train(0, 0.5)
    second = train(3, 1e-12, start=str(first.folder / "model.safetensors"))
    rows = tmp_path / "north-3.csv"
    assert second.model.predict_proba(rows) == pytest.approx(first.model.predict_proba(rows))


def test_a_trainer_starts_from_safetensors(tmp_path):
    config, file = configuration(tmp_path, [[4]], rounds=1), tmp_path / "mine.safetensors"
    weights = in_memory(config, tmp_path / "first").model.weights
    save_file(weights, file)
    later = in_memory(config, tmp_path / "second", f"start={file}").model.weights
    assert (later["coef"][0, 0], later["batches"]) == (3, 2)
    save_file(weights | {"coef": np.zeros(3)}, file)
    with pytest.raises(robfed.InputError, match=r"mine.safetensors has 'coef' in the shape \(3,\)"):
        in_memory(config, tmp_path / "third", f"start={file}")


def test_tensorboard_has_each_rounds_metrics(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    settings = "rounds=3", "output.evaluate_every=1", "output.tensorboard=true"
    result, logged = run(tmp_path, *settings), {}
    content = b"".join(path.read_bytes() for path in sorted(tmp_path.glob("tensorboard/events*")))
    while content:  # each record has a length, its checksum, an event, and that one's checksum
        [size] = struct.unpack_from("<Q", content)
        event, content = events.Event.FromString(content[12 : 12 + size]), content[16 + size :]
        logged |= {(each.tag, event.step): each.simple_value for each in event.summary.value}
    for line in result.history:
        assert logged["accuracy", line["round"]] == pytest.approx(line["accuracy"])
