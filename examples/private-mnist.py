"""MNIST under differential privacy: a linear head on histograms of oriented gradients.

Every trained weight needs noise of its own, so the filters are fixed, and hold no data.
"""

import math

import torch
from torch import nn
from torch.nn import functional

from robfed.torch import TorchProblem

SIDE, DIRECTIONS, CELLS = 28, 12, 7


class OrientedGradients(nn.Module):
    """How steeply an image rises in each direction, pooled around each cell of a grid."""

    def __init__(self):
        super().__init__()
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        angles = torch.arange(DIRECTIONS).view(-1, 1, 1, 1) * 2 * math.pi / DIRECTIONS
        self.register_buffer("filters", angles.cos() * sobel + angles.sin() * sobel.T)
        distances = torch.arange(SIDE)[:, None] - torch.linspace(3.5, SIDE - 4.5, CELLS)
        self.register_buffer("window", torch.exp(-0.5 * (distances / 1.6) ** 2))

    def forward(self, pixels):
        slopes = functional.conv2d(pixels.view(-1, 1, SIDE, SIDE), self.filters, padding=1)
        pooled = self.window.T @ (slopes.relu().square() @ self.window)
        # Each image is scaled by its own statistics, and never by those of other rows.
        return functional.layer_norm(pooled.sqrt().sqrt().flatten(1), [DIRECTIONS * CELLS**2])


class Digits(TorchProblem):
    def build(self, setup):
        head = nn.Linear(DIRECTIONS * CELLS**2, setup.classes)
        nn.init.zeros_(head.weight)
        return nn.Sequential(OrientedGradients(), head)

    def lower_loss(self, outer, features, labels):
        return functional.cross_entropy(self.module(features), labels)
