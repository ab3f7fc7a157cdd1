"""A user's own training loop, against sums worked out by hand."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import robfed
from robfed.config.loading import load_config
from robfed.simulation.running import simulate
from robfed_client.site.joining import open_kit
from robfed_client.site.proposal import propose, under_plan
from robfed_common.protocol.named_numbers import from_vector, to_vector
from robfed_server.run.measuring import combined
from robfed_server.run.observer import Observer
from support import trainers
from support.federation import PATIENCE
from support.trainers import configuration

UNEQUAL = [1], [2, 2], [5] * 7  # their pooled mean is 4
ALIKE = [[1.8] * 2, [1.9] * 2, [2.1] * 2, [2.2] * 2]


def run(config, out, *overrides, transport="memory"):
    return robfed.run(load_config(config, overrides), out=out / transport, transport=transport)


def test_fedavg_is_the_mean_by_rows(tmp_path):
    result = run(configuration(tmp_path, UNEQUAL), tmp_path, "output.report=true")
    saved = load_file(result.folder / "model.safetensors")
    assert saved["coef"].tolist() == [[pytest.approx(3.5)]] * 2
    assert saved["bn/running_var"] == pytest.approx((1 + 2 * 4 + 7 * 25) / 10)
    assert (saved["batches"].dtype, saved["batches"].shape, saved["batches"]) == (int, (), 15)
    assert {name: each.tolist() for name, each in result.model.weights.items()} == {
        name: each.tolist() for name, each in saved.items()
    }
    assert result.summary["algorithm"] == "fedavg"
    error = (2.5 + 2 * 1.5 + 7 * 1.5) / 10
    assert result.metrics == {"error": pytest.approx(error), "undefined": None}
    assert 'aria-label="error by round"' in (result.folder / "report.html").read_text()
    with pytest.raises(robfed.InputError, match=r"Load its model\.safetensors"):
        result.model.predict([[1]])


def test_fedadam_moves_the_weights_and_not_the_statistics(tmp_path):
    weights = run(configuration(tmp_path, UNEQUAL), tmp_path, "algorithm=fedadam").model.weights
    x, m, v = 0, 0, 1e-6
    for _ in range(3):
        delta = (4 - x) / 2
        m, v = 0.9 * m + 0.1 * delta, 0.99 * v + 0.01 * delta**2
        x += 0.01 * m / (v**0.5 + 1e-3)
    assert weights["coef"][0, 0] == pytest.approx(x)
    assert (weights["bn/running_var"], weights["batches"]) == (pytest.approx(18.4), 15)


ATTACKS = ["bit-flip", "ipm", "alie", "min-max", "min-sum", "gaussian", "optimized", "nan"]


@pytest.mark.parametrize("attack", [*ATTACKS, "wrong-shape", "silent", "crash"])
def test_a_liar_leaves_the_weights_and_metrics_in_the_honest_range(tmp_path, attack):
    liar = f"clients.byzantine=[{{attack='{attack}', scale=100}}]"
    result = run(configuration(tmp_path, ALIKE, rounds=8), tmp_path, liar)
    weights = result.model.weights
    assert 1.7 < weights["coef"].min() <= weights["coef"].max() < 2.3
    assert 1.8**2 <= weights["bn/running_var"] <= 2.2**2
    assert weights["batches"] == 16
    assert result.metrics["error"] <= abs(weights["coef"][0, 0] - 2) + 0.2


def test_the_mean_does_not_withstand_that_and_false_metrics_still_do_not_count(tmp_path):
    liars = [{"attack": "bit-flip", "scale": 100.0, "only": ["update"]}]
    liars.append({"attack": "custom", "function": f"{trainers.__file__}:boastful"})
    config = configuration(tmp_path, ALIKE, defense={"rule": "mean", "max_byzantine": 2}, rounds=1)
    config["clients"]["byzantine"] = liars
    result = run(config, tmp_path)
    assert (weight := result.model.weights["coef"][0, 0]) < -10
    assert result.metrics["error"] == pytest.approx(2 - weight, abs=0.21)


@pytest.mark.parametrize("anchor", ["data.reference={}/s0.txt", "defense.trusted=['s0']"])
def test_a_hostile_majority_is_withstood_with_clean_data(tmp_path, anchor):
    liars = "clients.byzantine=[{attack='bit-flip', count=5, scale=3}]", "defense.max_byzantine=5"
    config = configuration(tmp_path, ALIKE, rounds=25)
    result = run(config, tmp_path, *liars, anchor.format(tmp_path))
    assert result.model.weights["coef"][0, 0] == pytest.approx(2, abs=0.25)
    assert result.metrics["error"] == pytest.approx(abs(result.model.weights["coef"][0, 0] - 1.8))


def test_secure_sums_give_the_same_weights_and_metrics(tmp_path):
    result = run(configuration(tmp_path, UNEQUAL), tmp_path, "privacy.secure_sums=3")
    assert result.model.weights["coef"][0, 0] == pytest.approx(3.5)
    assert result.metrics == {"error": pytest.approx(1.6), "undefined": None}


def test_the_coordinators_own_test_data_are_evaluated_instead(tmp_path):
    result = run(configuration(tmp_path, UNEQUAL), tmp_path, f"data.test={tmp_path}/s0.txt")
    assert (result.metrics["error"], result.summary["exchanges"]) == (pytest.approx(2.5), 5)


@pytest.mark.parametrize("sample", [3, 2])
def test_kept_tensors_stay_at_their_site(tmp_path, sample):
    config = configuration(tmp_path, UNEQUAL, "Personal")
    result = run(config, tmp_path, f"clients.sample={sample}")
    assert "head.bias" not in result.model.weights
    own = [load_file(result.folder / f"clients/s{at}/personal.safetensors") for at in range(3)]
    fits = [each["head.bias"][0] / mean for each, mean in zip(own, (1, 2, 5), strict=True)]
    assert sum(fits) == 3 * sample
    assert all(np.array_equal(each["coef"], result.model.weights["coef"]) for each in own)


def test_a_resumed_run_gets_the_stored_replies(tmp_path):
    class Crash(Observer):
        def measure(self, round_number, model, *, is_last):
            if is_last:
                self.model = model
                raise KeyboardInterrupt

    config = load_config(configuration(tmp_path, UNEQUAL, "Erratic", algorithm="fedadam"))
    with pytest.raises(KeyboardInterrupt):
        simulate(config, tmp_path / "run", transport="memory", observers=[crash := Crash()])
    result = simulate(config, tmp_path / "run", transport="memory", resume=True)
    assert result.model.weights["format"] == crash.model["weights/format"] != 0
    assert load_file(result.folder / "clients/s2/personal.safetensors")["head.bias"] == 15


@pytest.mark.parametrize(
    "setting",
    [
        "privacy.epsilon=1",
        "algorithm=sgd",
        "data.test_fraction=0.2",
        "data.label_noise=0.1",
        "output.validation=leave-one-site-out",
        "network.bfloat16=true",
        "defense.audit=true",
        *(f"clients.byzantine=[{{attack='{name}'}}]" for name in ("label-flip", "back-door")),
    ],
)
def test_what_cannot_hold_is_refused_by_name(tmp_path, setting):
    with pytest.raises(robfed.InputError, match=r'needs .* task.kind = "trainer" rules that out'):
        load_config(configuration(tmp_path, ALIKE), [setting])


def test_fedavg_needs_a_trainer():
    with pytest.raises(robfed.InputError, match=r'"fedavg" needs a trainer.*use "sgd"'):
        load_config("digits-cleaning", ["task=classify", "algorithm=fedavg"])


def test_metrics_survive_garbage_and_invented_names():
    honest = [from_vector(to_vector({"dice": value})) for value in (0.7, 0.8)]
    garbage = from_vector(-to_vector({"dice": 1}))
    assert combined([*honest, garbage], [1, 1, 1], 1) == {"dice": pytest.approx(0.75)}
    assert combined([*honest, {"dice": 9.0, "fame": 1.0}], [1, 1, 1], 1) == {"dice": 0.8}
    with pytest.raises(robfed.InputError, match="'round' cannot name a metric"):
        to_vector({"round": 1})


@pytest.mark.slow
def test_one_model_in_memory_over_grpc_and_deployed(tmp_path, provision):
    config = configuration(tmp_path, UNEQUAL[:2], "Seeded")
    local = [run(config, tmp_path, transport=each).folder for each in ("memory", "grpc")]
    federation = provision(config)
    factory = f"{shutil.copy(trainers.__file__, tmp_path)}:Seeded"
    with pytest.raises(robfed.InputError, match="runs only what you name"):
        open_kit(federation.kit("s0"), data=tmp_path / "s0.txt")
    kit = open_kit(federation.kit("s0"), data=tmp_path / "s0.txt", factory=factory).settings
    assert under_plan(kit, propose(kit), factory).task == kit.task
    processes = [federation.serve()] + [
        federation.join(name, "--data", tmp_path / f"{name}.txt", "--factory", factory)
        for name in federation.names
    ]
    assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    folders = *local, federation.out, federation.kit("s1")
    [weight] = {load_file(folder / "model.safetensors")["format"].item() for folder in folders}
    assert weight != 0
    assert not list(tmp_path.rglob("replies"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "metric"), [("estimator", "accuracy"), ("segmentation", "dice")])
def test_the_examples_learn_beside_a_hostile_site(tmp_path, name, metric):
    import runpy

    pytest.importorskip("torch")
    examples = shutil.copytree(Path(__file__).parents[2] / "examples/trainers", tmp_path / "copy")
    runpy.run_path(examples / "prepare.py")["main"](examples / "data")
    quick = "rounds=10", "output.evaluate_every=10", "output.report=false"
    assert run(examples / f"{name}.toml", tmp_path, *quick).metrics[metric] > 0.9


class Tagger(robfed.Trainer):
    """Logistic regression of four labels at once, on rows that the site's number seeds."""

    rows = 60

    def __init__(self, data):
        if data is not None:
            self.features = np.random.default_rng(int(np.loadtxt(data))).normal(size=(60, 10))
            self.tags = self.features[:, :4] > 0

    def initial(self):
        return {"w": np.zeros((10, 4))}

    def fit(self, weights, round):
        errors = 1 / (1 + np.exp(-self.features @ weights["w"])) - self.tags
        return {"w": weights["w"] - 3 * self.features.T @ errors / self.rows}

    def evaluate(self, weights):
        return {"accuracy": np.mean((self.features @ weights["w"] > 0) == self.tags)}


def test_a_trainer_learns_several_labels_at_once(tmp_path):
    task = {"kind": "trainer", "factory": Tagger}
    config = configuration(tmp_path, [[1], [2]], task=task, rounds=10)
    assert robfed.run(config, out=tmp_path / "run").metrics["accuracy"] > 0.95
