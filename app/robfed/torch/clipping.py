"""Each row's own gradient, clipped, for differential privacy.

The loss only ever sees one row, and copies of the buffers, so no row can change another's gradient.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.modules.batchnorm import _BatchNorm

from robfed_common.errors import InputError

# The most rows, and the most entries of their gradients, to hold at a time.
_CHUNK_ROWS, _CHUNK_ENTRIES = 256, 2**24

_Loss = Callable[[Tensor, Tensor], Tensor]
_Tensors = dict[str, Tensor]


def clipped_gradient_sum(
    module: nn.Module, loss: _Loss, features: Tensor, labels: Tensor, clip: float, weights: Tensor
) -> Tensor:
    """Returns the weighted sum of the rows' gradients, each clipped to the norm `clip`.

    `loss` must call `module`. A row whose gradient is not finite counts as zero.
    """
    _refuse_batch_norm(module)
    objective = _Objective(module, loss)
    parameters = {name: p.detach() for name, p in objective.named_parameters() if p.requires_grad}
    size = sum(each.numel() for each in parameters.values())
    rows = min(max(_CHUNK_ENTRIES // size, 1), _CHUNK_ROWS)
    total = torch.zeros(size, dtype=torch.float64)
    for chunk in torch.arange(len(labels), device=labels.device).split(rows):
        inputs = features.index_select(0, chunk).to_dense(), labels[chunk]
        gradients = _row_gradients(objective, parameters, *inputs)
        norms = gradients.square().sum(dim=1).sqrt()  # `vector_norm` loses small entries in float32
        factors = weights[chunk] * clip / norms.clamp(min=clip)
        if not (is_finite := norms.isfinite()).all():
            factors, gradients = factors[is_finite], gradients[is_finite]
        total += (factors @ gradients).cpu()
    return total


class _Objective(nn.Module):  # type: ignore[misc]
    """The loss as a module, so that `functional_call` can swap the tensors that it reads."""

    def __init__(self, module: nn.Module, loss: _Loss) -> None:
        super().__init__()
        self.module, self.forward = module, loss


def _row_loss(objective: _Objective, parameters: _Tensors, row: Tensor, label: Tensor) -> Tensor:
    buffers = {name: each.clone() for name, each in objective.named_buffers()}
    return functional_call(objective, parameters | buffers, (row[None], label[None])).reshape(())


def _row_gradients(
    objective: _Objective, parameters: _Tensors, features: Tensor, labels: Tensor
) -> Tensor:
    """Returns each row's gradient, with shape (rows, parameters)."""
    together = vmap(grad(partial(_row_loss, objective)), (None, 0, 0), randomness="different")
    try:
        found = together(parameters, features, labels)
    except RuntimeError:  # vmap takes no recurrent layer, and no branch on a tensor's value
        one = partial(_one_gradient, objective, parameters)
        return torch.stack(list(map(one, features, labels)))
    return torch.cat([each.reshape(len(labels), -1) for each in found.values()], dim=1)


def _one_gradient(
    objective: _Objective, parameters: _Tensors, row: Tensor, label: Tensor
) -> Tensor:
    copies = {name: each.clone().requires_grad_() for name, each in parameters.items()}
    with torch.enable_grad():
        loss = _row_loss(objective, copies, row, label)
        found = torch.autograd.grad(loss, list(copies.values()), materialize_grads=True)
    return torch.cat([each.to_dense().reshape(-1) for each in found])


def _refuse_batch_norm(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
            raise InputError(
                f"the layer {name} is a BatchNorm, which mixes rows. Use GroupNorm or LayerNorm."
            )
