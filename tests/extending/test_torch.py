import numpy as np
import pytest
from scipy.sparse import csr_array

import robfed
from robfed_common.settings.plugins import load_function
from robfed_common.training.settings import ClassifySettings

SETUP = robfed.Setup(features=4, classes=2, dtype=np.dtype(np.float64))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def network(torch, examples):
    return load_function(f"{examples}/network.py:Network")


@pytest.fixture
def logistic(torch):
    from robfed.torch import TorchProblem

    class Logistic(TorchProblem):
        device = "cpu"

        def build(self, setup):
            layers = torch.nn.Linear(setup.features, 1), torch.nn.Dropout(0.5)
            return torch.nn.Sequential(*layers).to(self.device)

        def lower_loss(self, outer, features, labels):
            self.devices = {outer.device.type, features.device.type, labels.device.type}
            scores = self.module(features)[:, 0]
            return torch.nn.functional.softplus((1 - 2 * labels) * scores).mean()

    return Logistic


@pytest.mark.slow
def test_every_derivative_follows_from_the_losses(network):
    errors = robfed.check_gradients(network)
    assert (len(errors), max(errors.values()) < 1e-6) == (7, True)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_it_agrees_with_the_built_in_model(logistic, form):
    random = np.random.default_rng(0)
    rows = robfed.Rows(form(random.normal(size=(9, 4))), random.integers(2, size=9))
    (model, direction), outer = random.normal(size=(2, 5)), np.zeros(0)

    def answers(problem):
        value, hessian = problem.lower(outer, model, rows), problem.hessian(outer, model, rows)
        chances = problem.predict(model, rows.features).ravel()
        return [
            value.loss,
            *value.model_gradient,
            *hessian(direction),
            *chances,
            problem.is_bilevel,
        ]

    assert answers(logistic(SETUP)) == pytest.approx(answers(ClassifySettings(l2=0).build(SETUP)))


def test_the_seed_fixes_the_start_and_leaves_the_callers_draws_alone(torch, network):
    before = torch.random.get_rng_state()
    first, again, other = (
        network(robfed.Setup(4, 2, SETUP.dtype, seed)).initial_model().tolist()
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert torch.equal(before, torch.random.get_rng_state())


@pytest.mark.slow
def test_rows_go_to_the_device_of_the_module(logistic, monkeypatch):
    """The meta device needs no hardware. It holds no numbers, so none can be read back."""
    for module in ("problem", "weights"):
        monkeypatch.setattr(f"robfed.torch.{module}.flat", lambda tensors: None)
    logistic.device = "meta"
    problem = logistic(SETUP)
    problem.hessian(np.zeros(0), np.zeros(5), robfed.Rows(np.eye(4), np.arange(4) % 2))(np.ones(5))
    assert problem.devices == {"meta"}


def test_the_example_learns(torch, run_example):
    result = run_example("network", "rounds=30", "output.baselines=false")
    assert result.metrics["accuracy"] > 0.9
    assert (result.model.outer < np.log(0.01)).all()


@pytest.mark.parametrize(
    ("outputs", "last", "fault"),
    [
        (1, lambda nn: nn.Sigmoid(), "log-odds"),
        (1, lambda nn: nn.ReLU(), "log-odds"),
        (1, lambda nn: nn.Tanh(), "log-odds"),
        (1, lambda nn: nn.LogSigmoid(), "log-odds"),
        (2, lambda nn: nn.Softmax(dim=1), "log-odds"),
        (2, lambda nn: nn.LogSoftmax(dim=0), "other rows"),
        (2, lambda nn: nn.BatchNorm1d(2, track_running_stats=False), "other rows"),
        (2, lambda nn: nn.LogSoftmax(dim=1), None),
        (1, lambda nn: nn.Identity(), None),
    ],
)
def test_a_module_whose_outputs_would_be_misread_is_refused(torch, logistic, outputs, last, fault):
    class Ending(logistic):
        def build(self, setup):
            nn = torch.nn
            self.layer = nn.Linear(setup.features, 3)
            self.start = self.layer.weight.tolist()
            return nn.Sequential(self.layer, nn.Tanh(), nn.Linear(3, outputs), last(nn))

    class Predicting(Ending):
        def predict(self, model, features):
            return None

    Predicting(SETUP)
    if fault:
        with pytest.raises(robfed.InputError, match=fault):
            Ending(SETUP)
    else:
        problem = Ending(SETUP)
        assert problem.layer.weight.tolist() == problem.start
