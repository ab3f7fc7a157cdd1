"""A problem whose derivatives come from autograd."""

import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robfed.torch.class_weights import FixedClassWeights
from robfed.torch.clipping import RowGradients
from robfed.torch.global_state import seeded, twice_differentiable_kernels, usual_kernels
from robfed.torch.inputs import Inputs
from robfed.torch.outputs import output_fault, predictions
from robfed.torch.weights import Weights, batch_norm, flat, normalisation_statistics
from robfed_common.arrays import Arrays, Features, Indices, Matrix, Vector
from robfed_common.data.items import Items
from robfed_common.data.rows import Rows
from robfed_common.errors import InputError
from robfed_common.training.problems.base import Problem, Setup, Value
from robfed_common.training.problems.solvers import Product

_Loss = Callable[[Tensor, Any, Tensor], Tensor]

_PROBE_ROWS = 8
_NO_MEAN = (
    "a lower_loss that is no mean over the rows: it sums or compares them, or divides by their "
    "weights. Make it the mean of a term for each row"
)


class TorchProblem(Problem):
    """A problem written as a PyTorch module and its losses.

    Define `build` and `lower_loss`. For a bilevel problem, define `upper_loss` and `initial_outer`
    too.

    The model is the trainable parameters of `self.module`, which stays on the device where `build`
    put it. Under `setup.training_mode` its running statistics follow them, and `lower_loss` runs in
    training mode on minibatches. Everything else runs in evaluation mode.
    """

    chunk_size: int = 128
    """How many of a whole shard's rows are taken at a time, in training mode or from a data set."""

    saves_frozen: bool = True
    """Whether `model.safetensors` holds the frozen tensors too, or the model alone."""

    slots: Indices | slice
    """In a loss, `outer[self.slots]` are the entries for its rows, where x has one for each row."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self._dtype = setup, getattr(torch, setup.dtype.name)
        with seeded(setup.seed):
            self.module = self.build(setup).to(self._dtype).eval()
            if not any(each.requires_grad for each in self.module.parameters()):
                raise InputError(f"{type(self).__name__}.build gave no parameters to train.")
            self._device = next(e.device for e in self.module.parameters() if e.requires_grad)
            self._inputs = Inputs(self, self._dtype, self._device)
            self._initialise_lazy_layers()
        statistics = self.running_statistics() if setup.training_mode else []
        self._weights = Weights(self.module, statistics)
        self.statistics = sum(each.numel() for each in self._weights.statistics)
        self._initial = self._weights.read()
        self._moved: dict[int, tuple[Any, Tensor]] = {}
        self._row_gradients: dict[bool, RowGradients] = {}  # by whether it is in training mode
        self._lock = threading.Lock()  # a round is scored while the next one runs
        predicts_rows = all(
            getattr(type(self), name) is getattr(TorchProblem, name)
            for name in ("predict", "logits", "dataset")
        )
        if predicts_rows and self._device.type != "meta":
            with seeded(setup.seed), torch.no_grad():
                fault = output_fault(self.module, self._weights, setup)
                self._weights.load(self._initial)
            if fault:
                raise InputError(f"The module of {type(self).__name__} {fault}, or define predict.")

    @abstractmethod
    def build(self, setup: Setup) -> torch.nn.Module:
        """Returns the module, which should map features to logits.

        It is called under the run's seed.
        """

    @abstractmethod
    def lower_loss(self, outer: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """Returns the training loss of `self.module`, as a mean over the rows."""

    def upper_loss(self, outer: Tensor, features: Tensor, labels: Tensor) -> Tensor:
        """Returns the validation loss."""
        raise NotImplementedError

    def logits(self, outer: Tensor, features: Tensor) -> Tensor:
        """Returns the scores that predictions are made from. Define it if they depend on x."""
        return self.module(features)

    @staticmethod
    def dataset(path: Path) -> torch.utils.data.Dataset:
        """Returns pairs of an input and a label, from the path that a site names.

        It is used with `task.dataset`.
        """
        raise InputError("task.dataset needs a problem with a static method dataset(path).")

    def collate(self, inputs: list[Any]) -> Any:
        """Turns some of a data set's inputs into the `features` of a loss.

        By default, it stacks them.
        """
        return torch.utils.data.default_collate(inputs)

    def running_statistics(self) -> list[str]:
        """Returns the names of the buffers that training changes: by default, BatchNorm's."""
        return normalisation_statistics(self.module)

    @property
    def is_bilevel(self) -> bool:
        return type(self).upper_loss is not TorchProblem.upper_loss

    @property
    def predicts_with_outer(self) -> bool:
        if type(self).predict is TorchProblem.predict:
            return type(self).logits is not TorchProblem.logits
        return super().predicts_with_outer

    def row_mixing(self) -> str | None:
        with self._lock, self._weights.training() if self.setup.training_mode else nullcontext():
            if (layer := batch_norm(self.module)) is not None:
                return f"the layer {layer}, a BatchNorm. Use GroupNorm or LayerNorm"
        if self.is_bilevel or type(self).dataset is not TorchProblem.dataset:
            return None  # no rows can be made up for it
        with self._lock, usual_kernels(), seeded(0, self._device):
            return None if self._differentiator().is_mean_over_rows(*self._probe()) else _NO_MEAN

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
        is_training = self.setup.training_mode and train.seed is not None
        # The fused kernels do not work under vmap either.
        with self._lock, twice_differentiable_kernels():
            gradients = self._checked_row_gradients(is_training=is_training)
            mode = self._weights.training() if is_training else nullcontext()
            with seeded(train.seed or 0, self._device), mode:
                self._weights.load(model)
                rows, factors = self._tensors(train), self._inputs.tensor(weights)
                return flat([gradients.clipped_sum(*rows, clip, factors)])

    def predict(
        self, model: Vector, features: Features, outer: Vector | None = None
    ) -> Matrix | None:
        x = self._inputs.tensor(np.zeros(0) if outer is None else outer)
        with self._lock, usual_kernels(), torch.no_grad():
            self._weights.load(model)
            parts = [self.logits(x, self._inputs.of(features[at])) for at in self._chunks(features)]
        found = predictions(torch.cat(parts) if parts[1:] else parts[0], self.setup.classes)
        if found is not None and not (is_finite := np.isfinite(found).all(axis=1)).all():
            self._inputs.check_finite(features[np.flatnonzero(~is_finite)])
        return found

    def named_tensors(self, model: Vector) -> Arrays:
        with self._lock:
            self._weights.load(model)
            return self._weights.named(with_frozen=self.saves_frozen)

    def from_named_tensors(self, tensors: Arrays) -> Vector:
        with self._lock:
            return self._weights.from_named(tensors)

    def _checked_row_gradients(self, *, is_training: bool) -> RowGradients:
        """Tries the rows' gradients on made-up rows, so that no real row decides the outcome."""
        if is_training not in self._row_gradients:
            gradients, probe = self._differentiator(), self._probe()
            with self._weights.training() if is_training else nullcontext():
                if (layer := batch_norm(self.module)) is not None:
                    raise InputError(
                        f"the layer {layer} is a BatchNorm, which mixes rows. Use GroupNorm or "
                        "LayerNorm."
                    )
                gradients.try_vectorising(*probe)
            with seeded(0, self._device):
                if not gradients.is_mean_over_rows(*probe):
                    raise InputError(f"each row is clipped alone, and there is {_NO_MEAN}.")
            self._row_gradients[is_training] = gradients
        return self._row_gradients[is_training]

    def _differentiator(self) -> RowGradients:
        no_outer = self._inputs.tensor(np.zeros(0))
        return RowGradients(self.module, partial(_weighted, self.lower_loss, no_outer))

    def _probe(self) -> tuple[Tensor, Tensor]:
        """Loads weights near the first ones, where few gradients vanish, and makes up some rows."""
        random, setup = np.random.default_rng(0), self.setup
        model = self._initial.copy()
        size = len(model) - self.statistics
        model[:size] += 0.02 * random.standard_normal(size)
        self._weights.load(model)
        labels: Any = np.arange(_PROBE_ROWS) % setup.classes
        if setup.classes == 1:
            labels = random.standard_normal(_PROBE_ROWS)
        return self._tensors(Rows(random.random((_PROBE_ROWS, setup.features)), labels))

    def _initialise_lazy_layers(self) -> None:
        """Calls the module once if it has lazy layers.

        Such layers take their sizes from their first input.
        """
        tensors = [*self.module.parameters(), *self.module.buffers()]
        if not any(map(torch.nn.parameter.is_lazy, tensors)):
            return
        remedy = f"{type(self).__name__} has lazy layers. Call the module once, in build"
        try:
            with torch.no_grad():
                self.module(self._inputs.tensor(np.zeros((2, self.setup.features))))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{remedy}: it does not take plain rows ({error}).") from error
        if any(map(torch.nn.parameter.is_lazy, tensors)):
            raise InputError(f"{remedy}, so that all of them are used.")

    def _evaluate(self, loss: _Loss, outer: Vector, model: Vector, rows: Rows) -> Value:
        def on(chunk: Rows) -> Sequence[Any]:
            with self._forward(loss, outer, model, chunk) as (x, value):
                in_outer, *in_model = _gradients(value, [x, *self._weights.parameters])
                statistics = self._weights.statistics
                if not self.module.training:
                    statistics = list(map(torch.zeros_like, statistics))
                if not value.isfinite():
                    self._inputs.check_finite(chunk.features)
                return value.item(), flat([*in_model, *statistics]), flat([in_outer])

        with self._lock, usual_kernels():
            return Value(*self._mean(on, rows))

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
        """Returns the gradient, in the model or in x, of the loss's slope along `direction`."""
        parameters = self._weights.parameters

        def on(chunk: Rows) -> Sequence[Vector]:
            with self._forward(loss, outer, model, chunk) as (x, value):
                gradients = _gradients(value, parameters, create_graph=True)
                pieces = self._weights.split(np.asarray(direction, self.setup.dtype))
                slope = sum(map(torch.sum, map(torch.mul, gradients, pieces)))
                if in_outer:
                    return [flat(_gradients(slope, [x]))]
                unmoved = map(torch.zeros_like, self._weights.statistics)
                return [flat([*_gradients(slope, parameters), *unmoved])]

        with self._lock, twice_differentiable_kernels():
            product: Vector = self._mean(on, rows)[0]
        return product

    def _mean(self, function: Callable[[Rows], Sequence[Any]], rows: Rows) -> Sequence[Any]:
        """Returns the mean of `function` over the rows.

        It works in chunks, so that memory does not grow with the shard.
        """
        if rows.seed is not None or len(chunks := self._chunks(rows.features)) == 1:
            return function(rows)
        totals: Sequence[Any] = ()
        for chunk in chunks:
            part = rows.take(np.arange(len(rows))[chunk])
            terms = zip_longest(totals, function(part), fillvalue=0)
            totals = [total + len(part) / len(rows) * term for total, term in terms]
        return totals

    def _chunks(self, features: Features) -> list[slice]:
        if not (self.setup.training_mode or isinstance(features, Items)):
            return [slice(None)]
        starts = range(0, max(features.shape[0], 1), self.chunk_size)
        return [slice(start, start + self.chunk_size) for start in starts]

    @contextmanager
    def _forward(
        self, loss: _Loss, outer: Vector, model: Vector, rows: Rows
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Runs the forward pass, and yields x and the loss.

        The mode lasts for the backward pass, which may recompute them.
        """
        self._weights.load(model)
        x, tensors = self._inputs.tensor(outer).requires_grad_(), self._tensors(rows)
        self.slots = slice(None) if rows.slots is None else rows.slots
        with torch.enable_grad():
            if self.setup.training_mode and rows.seed is not None and loss == self.lower_loss:
                with seeded(rows.seed, self._device), self._weights.training():
                    yield x, _weighted(loss, x, *tensors)
            else:
                yield x, _weighted(loss, x, *tensors)

    def _tensors(self, rows: Rows) -> tuple[Any, Tensor]:
        """Returns the rows' features and labels on the device.

        Rows are copied there once, and kept there for as long as they live.
        """
        if id(rows) not in self._moved:
            kind = self._dtype if self.setup.classes == 1 else torch.long
            labels = torch.tensor(rows.labels, dtype=kind, device=self._device)
            self._moved[id(rows)] = self._inputs.of(rows.features, rows.seed), labels
            weakref.finalize(rows, self._moved.pop, id(rows))
        return self._moved[id(rows)]


def _weighted(loss: _Loss, outer: Tensor, features: Any, labels: Tensor) -> Tensor:
    with FixedClassWeights():
        return loss(outer, features, labels)


def _gradients(
    value: Tensor, inputs: Sequence[Tensor], *, create_graph: bool = False
) -> list[Tensor]:
    """Returns the gradient of `value` in each input, with zeros where it does not depend on one."""
    if not value.requires_grad:
        return [torch.zeros_like(each) for each in inputs]
    found = torch.autograd.grad(value, inputs, create_graph=create_graph, materialize_grads=True)
    return list(found)
