"""Each row's own gradient, clipped, for differential privacy.

The loss only ever sees one row, and copies of the buffers, so no row can change another's gradient.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from robfed.torch.global_state import seeded

# The most rows, and the most entries of their gradients, to hold at a time.
_CHUNK_ROWS, _CHUNK_ENTRIES = 256, 2**24

_Loss = Callable[[Tensor, Tensor], Tensor]


class RowGradients(nn.Module):  # type: ignore[misc]
    """Differentiates a loss, which must call `module`, one row at a time.

    It is a module so that `functional_call` can swap the tensors that the loss reads.
    """

    def __init__(self, module: nn.Module, loss: _Loss) -> None:
        super().__init__()
        self.module, self.forward = module, loss
        self._trained = {name: p for name, p in self.named_parameters() if p.requires_grad}
        self._is_vectorised = False

    def try_vectorising(self, features: Tensor, labels: Tensor) -> None:
        """Uses `vmap` from now on, if on each of these rows it gives what plain autograd gives.

        It does not for a recurrent layer, a branch on a value, or a weight read through a list.
        """

        def agrees(row: Tensor, label: Tensor) -> bool:
            with seeded(0, row.device):
                fast = self._vectorised(row[None], label[None])[0]
            with seeded(0, row.device):
                plain = self.gradient(row[None], label[None])
            sizes = [each.numel() for each in self._trained.values()]
            return all(map(_is_close, fast.split(sizes), plain.split(sizes)))

        try:
            self._is_vectorised = all(map(agrees, features, labels))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            self._is_vectorised = False

    def is_mean_over_rows(self, features: Tensor, labels: Tensor) -> bool:
        """Returns whether the gradient of these rows is the mean of their own, as far as is known.

        Nothing is known of a loss that draws at random, or that cannot take these rows.
        """
        try:
            whole, again = (self.gradient(features, labels) for _ in range(2))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            return True
        if not _is_close(whole, again):
            return True
        try:
            total = sum(map(self.gradient, features[:, None], labels[:, None]))
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            return False
        return _is_close(total / len(labels), whole)

    def clipped_sum(self, features: Tensor, labels: Tensor, clip: float, weights: Tensor) -> Tensor:
        """Returns the weighted sum of the rows' gradients, each clipped to the norm `clip`.

        A row whose gradient is not finite counts as zero.
        """
        size = sum(each.numel() for each in self._trained.values())
        rows = min(max(_CHUNK_ENTRIES // size, 1), _CHUNK_ROWS)
        total = torch.zeros(size, dtype=torch.float64)
        for chunk in torch.arange(len(labels), device=labels.device).split(rows):
            inputs = features.index_select(0, chunk).to_dense(), labels[chunk]
            if self._is_vectorised:
                gradients = self._vectorised(*inputs)
            else:
                gradients = torch.stack(list(map(self.gradient, *(e[:, None] for e in inputs))))
            # `vector_norm` loses small entries in float32.
            norms = gradients.square().sum(dim=1).sqrt()
            factors = weights[chunk] * clip / norms.clamp(min=clip)
            if not (is_finite := norms.isfinite()).all():
                factors, gradients = factors[is_finite], gradients[is_finite]
            total += (factors @ gradients).cpu()
        return total

    def gradient(self, features: Tensor, labels: Tensor) -> Tensor:
        """Returns the flat gradient of the loss on these rows, by plain autograd."""
        parameters = list(self._trained.values())
        with torch.enable_grad(), self._restoring():
            loss = self._loss({}, features, labels)
            if not loss.requires_grad:
                return torch.cat([torch.zeros_like(each).reshape(-1) for each in parameters])
            found = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return torch.cat([each.to_dense().reshape(-1) for each in found])

    def _vectorised(self, features: Tensor, labels: Tensor) -> Tensor:
        """Returns each row's gradient, with shape (rows, parameters)."""
        parameters = {name: each.detach() for name, each in self._trained.items()}
        together = vmap(grad(self._loss), (None, 0, 0), randomness="different")
        with self._restoring():
            found = together(parameters, features[:, None], labels[:, None])
        return torch.cat([e.detach().reshape(len(labels), -1) for e in found.values()], dim=1)

    def _loss(self, parameters: dict[str, Tensor], features: Tensor, labels: Tensor) -> Tensor:
        buffers = {name: each.clone() for name, each in self.named_buffers()}
        return functional_call(self, parameters | buffers, (features, labels)).reshape(())

    @contextmanager
    def _restoring(self) -> Iterator[None]:
        """Puts each layer's tensors back, as `functional_call` fails to if it has two names."""
        tables = [each for m in self.modules() for each in (m._parameters, m._buffers)]
        copies = list(map(dict, tables))
        try:
            yield
        finally:
            for table, copy in zip(tables, copies, strict=True):
                table.update(copy)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return bool((found - expected).norm() <= 1e-3 * expected.norm() + 1e-6)
