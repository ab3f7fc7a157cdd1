"""Converts a module's outputs to predictions, and checks that they would be read rightly."""

import numpy as np
import torch
from torch import Tensor, nn

from robfed.torch.weights import Weights
from robfed_common.arrays import Matrix
from robfed_common.training.problems.base import Setup

_PROBES, _PROBE_ROWS = 24, 4


def predictions(scores: Tensor, classes: int) -> Matrix | None:
    """Returns probabilities of shape (rows, classes), or None if the scores have another shape.

    One class stands for a numeric target, which is kept as it is.
    """
    if classes <= 2 and scores.shape[1:] in ((), (1,)):
        scores = scores.reshape(-1, 1)
        if classes == 1:
            return np.asarray(scores.cpu().numpy())
        scores = nn.functional.pad(scores, (1, 0))  # the log-odds alone
    if scores.shape[1:] != (classes,):
        return None
    return np.asarray(scores.softmax(dim=1).cpu().numpy())


def output_fault(module: nn.Module, weights: Weights, setup: Setup) -> str | None:
    """Returns why the module's outputs would be misread, or None.

    It judges from random rows and weights, and leaves the module's weights overwritten.
    """
    random = np.random.default_rng(0)
    rows = torch.tensor(random.standard_normal((_PROBE_ROWS, setup.features)))
    rows = rows.to(weights.parameters[0])
    try:
        scores, fewer = module(rows), module(rows[:2])
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
        return None  # it takes other inputs, and will raise if it is asked to predict
    widths = [(setup.classes,), *([(), (1,)] if setup.classes <= 2 else [])]
    if not isinstance(scores, Tensor) or scores.shape[1:] not in widths or not scores.ndim:
        return None
    if not torch.allclose(scores[:2], fewer, rtol=1e-2, atol=1e-3, equal_nan=True):
        return "gives a row a score that depends on chance or on the other rows. Correct that"
    if setup.classes == 1:
        return None

    model, size = weights.read(), sum(each.numel() for each in weights.parameters)
    low, high = np.inf, -np.inf
    for _ in range(_PROBES):
        model[:size] = 3 * random.standard_normal(size)
        weights.load(model)
        scores = module(rows).nan_to_num()
        low, high = min(low, scores.min().item()), max(high, scores.max().item())
        # One score must take both signs. Among several, only the differences count.
        if (low < -1 and high > 1) if scores[0].numel() == 1 else (low < -1 or high > 1):
            return None
    return (
        f"gives only outputs from {low:.3g} to {high:.3g}, as a final sigmoid, softmax, tanh "
        "or ReLU does, and they would be taken for log-odds. Move that layer into the loss"
    )
