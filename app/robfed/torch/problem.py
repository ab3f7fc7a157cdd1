"""A problem whose derivatives come from autograd."""

import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robfed.torch.clipping import clipped_gradient_sum
from robfed.torch.global_state import seeded, twice_differentiable_kernels, usual_kernels
from robfed.torch.outputs import output_fault, predictions
from robfed.torch.weights import Weights, flat, normalisation_statistics
from robfed_common.arrays import Features, Matrix, Vector
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.problems.base import Problem, Setup, Value
from robfed_common.problems.solvers import Product

_Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


class TorchProblem(Problem):
    """Define `build` and `lower_loss`; for a bilevel problem, `upper_loss` and `initial_outer` too.

    The model is the trainable parameters of `self.module`, which stays on the device where `build`
    put it. Under `setup.training_mode` its running statistics follow them, and `lower_loss` runs in
    training mode on minibatches. Everything else runs in evaluation mode.
    """

    chunk_size: int = 128
    """How many rows `predict` takes at a time, under `setup.training_mode`."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self._dtype = setup, getattr(torch, setup.dtype.name)
        with seeded(setup.seed):
            self.module = self.build(setup).to(self._dtype).eval()
            if not any(each.requires_grad for each in self.module.parameters()):
                raise InputError(f"{type(self).__name__}.build gave no parameters to train.")
            self._device = next(e.device for e in self.module.parameters() if e.requires_grad)
            self._initialise_lazy_layers()
        statistics = self.running_statistics() if setup.training_mode else []
        self._weights = Weights(self.module, statistics)
        self.statistics = sum(each.numel() for each in self._weights.statistics)
        self._initial = self._weights.read()
        self._moved: dict[int, tuple[Tensor, Tensor]] = {}
        self._lock = threading.Lock()  # a round is scored while the next one runs
        if type(self).predict is TorchProblem.predict and self._device.type != "meta":
            with seeded(setup.seed), torch.no_grad():
                fault = output_fault(self.module, self._weights, setup)
                self._weights.load(self._initial)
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

    def running_statistics(self) -> list[str]:
        """The names of the buffers that training changes. By default, those of BatchNorm."""
        return normalisation_statistics(self.module)

    @property
    def is_bilevel(self) -> bool:
        return type(self).upper_loss is not TorchProblem.upper_loss

    def initial_model(self) -> Vector:
        return self._initial

    def valid_statistics(self, statistics: Vector) -> Vector:
        return self._weights.with_positive_variances(statistics)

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

    def clipped_gradient_sum(
        self, model: Vector, train: Rows, clip: float, weights: Vector
    ) -> Vector:
        loss = partial(self.lower_loss, self._tensor(np.zeros(0)))
        is_training = self.setup.training_mode and train.seed is not None
        mode = self._weights.training() if is_training else nullcontext()
        kernels = twice_differentiable_kernels()  # the fused ones do not work under vmap either
        with self._lock, kernels, seeded(train.seed or 0, self._device), mode:
            self._weights.load(model)
            rows = self._tensors(train)
            return flat(
                [clipped_gradient_sum(self.module, loss, *rows, clip, self._tensor(weights))]
            )

    def predict(self, model: Vector, features: Features) -> Matrix | None:
        rows = max(features.shape[0], 1)
        size = self.chunk_size if self.setup.training_mode else rows
        with self._lock, usual_kernels(), torch.no_grad():
            self._weights.load(model)
            chunks = (features[start : start + size] for start in range(0, rows, size))
            scores = [self.module(self._features(chunk)) for chunk in chunks]
        return predictions(torch.cat(scores) if scores[1:] else scores[0], self.setup.classes)

    def _initialise_lazy_layers(self) -> None:
        """They take their sizes from their first input."""
        tensors = [*self.module.parameters(), *self.module.buffers()]
        if not any(map(torch.nn.parameter.is_lazy, tensors)):
            return
        remedy = f"{type(self).__name__} has lazy layers. Call the module once, in build"
        try:
            with torch.no_grad():
                self.module(self._tensor(np.zeros((2, self.setup.features))))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{remedy}: it does not take plain rows ({error}).") from error
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise InputError(f"{remedy}, so that all of them are used.")

    def _evaluate(self, loss: _Loss, outer: Vector, model: Vector, rows: Rows) -> Value:
        with self._lock, usual_kernels(), self._forward(loss, outer, model, rows) as (x, value):
            in_outer, *in_model = _gradients(value, [x, *self._weights.parameters])
            statistics = self._weights.statistics
            if not self.module.training:
                statistics = list(map(torch.zeros_like, statistics))
            return Value(value.item(), flat([*in_model, *statistics]), flat([in_outer]))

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
        parameters, forward = self._weights.parameters, self._forward(loss, outer, model, rows)
        with self._lock, twice_differentiable_kernels(), forward as (x, value):
            gradients = _gradients(value, parameters, create_graph=True)
            pieces = self._weights.split(np.asarray(direction, self.setup.dtype))
            slope = sum(map(torch.sum, map(torch.mul, gradients, pieces)))
            if in_outer:
                return flat(_gradients(slope, [x]))
            unmoved = map(torch.zeros_like, self._weights.statistics)
            return flat([*_gradients(slope, parameters), *unmoved])

    @contextmanager
    def _forward(
        self, loss: _Loss, outer: Vector, model: Vector, rows: Rows
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Gives x and the loss. The mode lasts for the backward pass, which may recompute them."""
        self._weights.load(model)
        x = self._tensor(outer).requires_grad_()
        with torch.enable_grad():
            if self.setup.training_mode and rows.seed is not None and loss == self.lower_loss:
                with seeded(rows.seed, self._device), self._weights.training():
                    yield x, loss(x, *self._tensors(rows))
            else:
                yield x, loss(x, *self._tensors(rows))

    def _tensors(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Rows are copied to the device once, and kept there for as long as they live."""
        if id(rows) not in self._moved:
            kind = self._dtype if self.setup.classes == 1 else torch.long
            labels = torch.tensor(rows.labels, dtype=kind, device=self._device)
            self._moved[id(rows)] = self._features(rows.features), labels
            weakref.finalize(rows, self._moved.pop, id(rows))
        return self._moved[id(rows)]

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
