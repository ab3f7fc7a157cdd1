"""Training mode, against a plain PyTorch loop."""

import copy
import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import robfed
from robfed_common.settings.plugins import load_function

FLOAT64, NO_X = np.dtype(np.float64), np.zeros(0)
SETUP = robfed.Setup(8, 3, FLOAT64, seed=1, training_mode=True)
KINDS = ["batch_norm", "attention", "recurrent", "lazy", "tied_and_frozen", "checkpointed"]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def zoo(torch, torch_problems):
    return load_function(f"{torch_problems}:Zoo")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return robfed.Rows(random.normal(size=(30, 8)), random.integers(3, size=30))


def batches(rows, count):
    random = np.random.default_rng(0)
    return [rows.minibatch(6, random) for _ in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_it_trains_as_a_plain_loop_does(torch, zoo, rows, kind):
    problem = zoo(SETUP, kind)
    module, model = copy.deepcopy(problem.module).train(), problem.initial_model()
    optimiser, size = torch.optim.SGD(module.parameters(), 0.1), len(model) - problem.statistics
    for batch in batches(rows, 4):
        torch.manual_seed(batch.seed)
        optimiser.zero_grad()
        scores = module(torch.tensor(batch.features))
        torch.nn.functional.cross_entropy(scores, torch.tensor(batch.labels)).backward()
        optimiser.step()
        gradient = problem.lower(NO_X, model, batch).model_gradient
        model = np.append(model[:size] - 0.1 * gradient[:size], gradient[size:])

    ours = problem.named_tensors(model)
    assert list(ours) == list(module.state_dict())
    for name, tensor in module.state_dict().items():
        expected = 0 if name.endswith("num_batches_tracked") else tensor
        np.testing.assert_allclose(ours[name], expected, atol=1e-12, err_msg=name)
    problem.chunk_size = 7
    expected = module.eval()(torch.tensor(rows.features)).softmax(1).detach()
    np.testing.assert_allclose(problem.predict(model, rows.features), expected, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_second_derivatives(zoo, kind):
    errors = robfed.check_gradients(lambda setup: zoo(setup, kind), features=8)
    assert errors["hessian"] < 1e-5


def test_only_what_training_changes_is_in_the_model(zoo):
    def size(kind, setup=SETUP):
        problem = zoo(setup, kind)
        return len(problem.initial_model()) - problem.statistics, problem.statistics

    assert size("batch_norm") == (36 + 8 + 15, 8)
    assert size("batch_norm", robfed.Setup(8, 3, FLOAT64)) == (36 + 8 + 15, 0)
    assert size("tied_and_frozen") == (64 + 8 + 8 + 27, 0)


def test_a_whole_shard_is_taken_in_chunks_and_in_evaluation_mode(zoo, rows):
    chunked, whole = zoo(SETUP, "batch_norm"), zoo(robfed.Setup(8, 3, FLOAT64, 1), "batch_norm")
    chunked.chunk_size, sizes = 7, []
    chunked.module.register_forward_hook(lambda _, inputs, scores: sizes.append(len(scores)))
    found, expected = (each.lower(NO_X, each.initial_model(), rows) for each in (chunked, whole))
    assert sizes == [7, 7, 7, 7, 2]
    assert found.loss == pytest.approx(expected.loss)
    assert found.model_gradient == pytest.approx(np.append(expected.model_gradient, np.zeros(8)))


def test_a_minibatch_finds_its_entries_of_x(zoo, rows):
    class Weighted(zoo):
        def lower_loss(self, outer, features, labels):
            return (outer[self.slots] * features[:, 0]).sum()

    problem, [batch] = Weighted(SETUP, "lazy"), batches(rows, 1)
    found = problem.lower(np.ones(30), problem.initial_model(), batch).outer_gradient
    column = rows.features[:, 0]
    assert found.tolist() == (column * np.isin(column, batch.features)).tolist()


def test_minibatches_are_not_kept(torch, zoo, rows):
    problem, seen = zoo(SETUP, "lazy"), []
    problem.module.register_forward_pre_hook(lambda _, inputs: seen.append(weakref.ref(inputs[0])))
    for batch in batches(rows, 3):
        problem.lower(NO_X, problem.initial_model(), batch)
    gc.collect(0)
    assert [each() is None for each in seen] == [True, True, False]


@pytest.mark.slow
def test_threads_change_neither_each_others_bits_nor_the_callers_draws(torch, zoo, rows):
    def work(job):
        problem, (batch,) = zoo(SETUP, "attention"), batches(rows, 1)
        model = problem.initial_model()
        calls = [
            lambda: problem.lower(NO_X, model, batch).model_gradient,
            lambda: problem.lower(NO_X, model, rows).model_gradient,
            lambda: problem.hessian(NO_X, model, rows)(model),
        ]
        return {calls[job % 3]().tobytes() for _ in range(10)}

    before, alone = torch.get_rng_state(), list(map(work, range(3)))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == alone * 2
    assert list(map(len, alone)) == [1, 1, 1]
    assert torch.equal(before, torch.get_rng_state())


def test_a_numeric_target(torch, zoo, rows):
    class Regression(zoo):
        def lower_loss(self, outer, features, labels):
            return (self.module(features)[:, 0] - labels).square().mean()

    problem = Regression(robfed.Setup(8, 1, FLOAT64), "lazy")
    model, targets = problem.initial_model(), rows.features[:, 0]
    predicted = problem.predict(model, rows.features)
    assert predicted == pytest.approx(problem.module(torch.tensor(rows.features)).detach().numpy())
    loss = problem.lower(NO_X, model, robfed.Rows(rows.features, targets)).loss
    assert loss == pytest.approx(np.mean((predicted[:, 0] - targets) ** 2))


@pytest.mark.parametrize(
    ("kind", "fault"), [("spectral", "changes the buffer .*_u"), ("cumulative", "momentum=None")]
)
def test_state_that_would_be_lost_is_refused(zoo, rows, kind, fault):
    def train():
        problem = zoo(SETUP, kind)
        problem.lower(NO_X, problem.initial_model() + 1, batches(rows, 1)[0])

    with pytest.raises(robfed.InputError, match=fault):
        train()


def configuration(torch_problems, tmp_path, kind, **changes):
    features = np.random.default_rng(0).normal(size=(200, 8))
    np.savez(tmp_path / "rows.npz", X=features, y=features[:, :3].argmax(axis=1))
    return {
        "rounds": 12,
        "data": {"source": str(tmp_path / "rows.npz")},
        "task": {"kind": "custom", "factory": f"{torch_problems}:Zoo", "options": {"kind": kind}},
        "algorithm": {"kind": "sgd", "batch_size": 8, "local_steps": 2},
        "clients": {"count": 3, "per_process": 3},
        "output": {"report": False, "baselines": False},
    } | changes


def test_variances_stay_positive_and_the_result_loads(torch, zoo, torch_problems, tmp_path):
    from safetensors import safe_open
    from safetensors.torch import load_file

    liar = {"attack": "custom", "function": f"{torch_problems}:negative"}
    config = configuration(
        torch_problems,
        tmp_path,
        "batch_norm",
        defense={"rule": "median", "max_byzantine": 1},
        clients={"count": 3, "byzantine": [liar | {"count": 2}]},
    )
    result = robfed.run(config | {"rounds": 1}, out=tmp_path / "run", transport="memory")
    file, module = result.folder / "model.safetensors", zoo(SETUP, "batch_norm").module
    module.load_state_dict(load_file(file))
    assert 0 < module[1].running_var.min() <= module[1].running_var.max() < 1e-6
    features = np.eye(8)
    expected = module(torch.tensor(features)).softmax(1).detach()
    np.testing.assert_allclose(result.model.predict_proba(features), expected)
    with safe_open(file, "pt") as opened:
        assert json.loads(opened.metadata()["robfed"])["classes"] == ["0", "1", "2"]


def test_reference_rows_have_running_statistics_too(torch, torch_problems, tmp_path):
    """Where most clients may lie, theirs are the model's."""
    config = configuration(torch_problems, tmp_path, "batch_norm", defense={"max_byzantine": 2})
    config["data"]["reference"] = 40
    result = robfed.run(config, out=tmp_path / "run", transport="memory")
    variances = pytest.importorskip("safetensors.numpy").load_file(
        result.folder / "model.safetensors"
    )["1.running_var"]
    assert 0.05 < variances.min() < variances.max() < 1


def test_frozen_tensors_can_be_left_out(zoo):
    problem = zoo(SETUP, "tied_and_frozen")
    problem.saves_frozen = False
    names = {name.partition(".")[0] for name in problem.named_tensors(problem.initial_model())}
    assert names == {"2", "4", "5"}


def test_a_start_from_named_tensors(zoo):
    problem = zoo(SETUP, "tied_and_frozen")
    tensors = problem.named_tensors(model := problem.initial_model() + 1)
    assert np.array_equal(zoo(SETUP, "tied_and_frozen").from_named_tensors(tensors), model)
    with pytest.raises(robfed.InputError, match=r"other values in 0\.bias, which is not trained"):
        problem.from_named_tensors(tensors | {"0.bias": np.ones(8)})
