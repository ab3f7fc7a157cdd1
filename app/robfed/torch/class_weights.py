"""Keeps class weights from cancelling.

PyTorch divides a weighted cross-entropy by the sum of the batch's own weights. So they cancel on
one row, as under differential privacy, and at a site that holds one class.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss
from torch.overrides import TorchFunctionMode


class FixedClassWeights(TorchFunctionMode):  # type: ignore[misc]
    """A context in which a weighted loss is divided by one constant for each row.

    The constant is the weights' harmonic mean. For weights that balance the classes, the loss of
    the pooled rows is then just what PyTorch gives. For others it is a multiple of that.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function in (cross_entropy, nll_loss) and kwargs["reduction"] == "mean":
            weight, labels = kwargs["weight"], args[1]
            if weight is not None and not labels.is_floating_point():
                total = function(*args, **{**kwargs, "reduction": "sum"})
                rows = (labels != kwargs["ignore_index"]).sum().clamp(min=1)
                return total / (rows * _harmonic_mean(weight))
        return function(*args, **kwargs)


def _harmonic_mean(weight: Tensor) -> Tensor:
    counts = weight > 0
    return counts.sum() / (counts / weight.where(counts, 1)).sum()
