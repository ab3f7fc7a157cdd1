"""Problems written as a PyTorch module and its losses. Needs the `torch` extra."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robfed_common.arrays import Features, Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.problems.base import Problem, Setup, Value
from robfed_common.problems.solvers import Product

__all__ = ["TorchProblem"]

_Loss = Callable[[Tensor, Tensor, Tensor], Tensor]

_PROBES, _PROBE_ROWS = 24, 4

# The seed that `build` draws from is global, and several problems may be built at once.
_building = threading.Lock()


class TorchProblem(Problem):
    """Define `build` and `lower_loss`; for a bilevel problem, `upper_loss` and `initial_outer` too.

    The model is the trainable parameters of `self.module`, which stays in evaluation mode on the
    device where `build` put it. Every derivative comes from autograd.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup, self._dtype = setup, getattr(torch, setup.dtype.name)
        with _building, torch.random.fork_rng():
            torch.manual_seed(setup.seed)
            self.module = self.build(setup).to(self._dtype).eval()
        self._parameters = [each for each in self.module.parameters() if each.requires_grad]
        if not self._parameters:
            raise InputError(f"{type(self).__name__}.build gave no parameters to train.")
        self._device = self._parameters[0].device
        self._initial = _flat(self._parameters)
        self._moved: dict[int, tuple[Rows, Tensor, Tensor]] = {}
        self._lock = threading.Lock()  # a round is scored while the next one runs
        if type(self).predict is TorchProblem.predict and self._device.type != "meta":
            with _building, torch.random.fork_rng(), torch.no_grad():
                fault = self._output_fault()
                self._load(self._initial)
            if fault:
                raise InputError(f"The module of {type(self).__name__} {fault}, or define predict.")

    @abstractmethod
    def build(self, setup: Setup) -> torch.nn.Module:
        """Called under the run's seed. The module should map features to logits."""

    @abstractmethod
    def lower_loss(self, outer: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """The training loss of `self.module`, as a mean over the rows."""

    def upper_loss(self, outer: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """The validation loss."""
        raise NotImplementedError

    @property
    def is_bilevel(self) -> bool:
        return type(self).upper_loss is not TorchProblem.upper_loss

    def initial_model(self) -> Vector:
        return self._initial

    def lower(self, outer: Vector, model: Vector, train: Rows) -> Value:
        return self._evaluate(self.lower_loss, outer, model, train)

    def upper(self, outer: Vector, model: Vector, validation: Rows) -> Value:
        return self._evaluate(self.upper_loss, outer, model, validation)

    def hessian(self, outer: Vector, model: Vector, train: Rows) -> Product:
        return partial(self._second, self.lower_loss, outer, model, train)

    def upper_hessian(self, outer: Vector, model: Vector, validation: Rows) -> Product:
        return partial(self._second, self.upper_loss, outer, model, validation)

    def mixed_product(self, outer: Vector, model: Vector, direction: Vector, train: Rows) -> Vector:
        return self._second(self.lower_loss, outer, model, train, direction, in_outer=True)

    def predict(self, model: Vector, features: Features) -> Matrix | None:
        with self._lock, torch.no_grad():
            self._load(model)
            scores = self.module(self._features(features))
        if self.setup.classes == 2 and scores.shape[1:] in ((), (1,)):  # the log-odds alone
            scores = torch.nn.functional.pad(scores.reshape(-1, 1), (1, 0))
        if scores.shape[1:] != (self.setup.classes,):
            return None
        return np.asarray(scores.softmax(dim=1).cpu().numpy())

    def _output_fault(self) -> str | None:
        """Why `predict` would misread the module's outputs, judged from random rows and weights."""
        random = np.random.default_rng(0)
        rows = self._tensor(random.standard_normal((_PROBE_ROWS, self.setup.features)))
        try:
            scores, fewer = self.module(rows), self.module(rows[:2])
        except (IndexError, RuntimeError, TypeError, ValueError):
            return None  # it takes other inputs, and fails aloud if it is asked to predict
        widths = [(self.setup.classes,), *([(), (1,)] if self.setup.classes == 2 else [])]
        if not isinstance(scores, Tensor) or scores.shape[1:] not in widths or not scores.ndim:
            return None
        if not torch.allclose(scores[:2], fewer, rtol=1e-2, atol=1e-3, equal_nan=True):
            return "gives a row a score that depends on chance or on the other rows. Correct that"

        low, high = np.inf, -np.inf
        for _ in range(_PROBES):
            self._load(3 * random.standard_normal(len(self._initial)))
            scores = self.module(rows).nan_to_num()
            low, high = min(low, scores.min().item()), max(high, scores.max().item())
            # One score must take both signs. Among several, only the differences count.
            if (low < -1 and high > 1) if scores[0].numel() == 1 else (low < -1 or high > 1):
                return None
        return (
            f"gives only outputs from {low:.3g} to {high:.3g}, as a final sigmoid, softmax, tanh "
            "or ReLU does, and they would be taken for log-odds. Move that layer into the loss"
        )

    def _evaluate(self, loss: _Loss, outer: Vector, model: Vector, rows: Rows) -> Value:
        with self._lock, torch.enable_grad():
            x, value = self._forward(loss, outer, model, rows)
            in_outer, *in_model = _gradients(value, [x, *self._parameters])
            return Value(value.item(), _flat(in_model), _flat([in_outer]))

    def _second(
        self,
        loss: _Loss,
        outer: Vector,
        model: Vector,
        rows: Rows,
        direction: Vector,
        *,
        in_outer: bool = False,
    ) -> Vector:
        """The gradient, in the model or in x, of the loss's slope along `direction`."""
        with self._lock, torch.enable_grad():
            x, value = self._forward(loss, outer, model, rows)
            gradients = _gradients(value, self._parameters, create_graph=True)
            slope = sum(map(torch.sum, map(torch.mul, gradients, self._pieces(direction))))
            return _flat(_gradients(slope, [x] if in_outer else self._parameters))

    def _forward(
        self, loss: _Loss, outer: Vector, model: Vector, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        self._load(model)
        if id(rows) not in self._moved:  # holding `rows` keeps its id from being used again
            labels = torch.tensor(rows.labels, dtype=torch.long, device=self._device)
            self._moved[id(rows)] = rows, self._features(rows.features), labels
        x = self._tensor(outer).requires_grad_()
        return x, loss(x, *self._moved[id(rows)][1:])

    def _load(self, model: Vector) -> None:
        with torch.no_grad():
            for parameter, piece in zip(self._parameters, self._pieces(model), strict=True):
                parameter.copy_(piece)

    def _pieces(self, vector: Vector) -> list[Tensor]:
        pieces = self._tensor(vector).split([each.numel() for each in self._parameters])
        return list(map(Tensor.view_as, pieces, self._parameters))

    def _features(self, features: Features) -> Tensor:
        if isinstance(features, np.ndarray):
            return self._tensor(features)
        entries = features.tocoo()
        places = torch.tensor(np.stack(entries.coords), device=self._device)
        values = self._tensor(entries.data)
        return torch.sparse_coo_tensor(places, values, entries.shape, check_invariants=True)

    def _tensor(self, array: Vector) -> Tensor:
        return torch.tensor(array, dtype=self._dtype, device=self._device)


def _gradients(
    value: Tensor, inputs: Sequence[Tensor], *, create_graph: bool = False
) -> list[Tensor]:
    """Zero in whatever `value` does not depend on."""
    if not value.requires_grad:
        return [torch.zeros_like(each) for each in inputs]
    found = torch.autograd.grad(value, inputs, create_graph=create_graph, materialize_grads=True)
    return list(found)


def _flat(tensors: Sequence[Tensor]) -> Vector:
    return np.asarray(torch.cat([each.detach().reshape(-1) for each in tensors]).cpu().numpy())
