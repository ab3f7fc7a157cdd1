"""A PyTorch network whose weight decay is learned, one rate for each layer."""

import numpy as np
from torch import nn

from robfed.torch import TorchProblem


class Network(TorchProblem):
    def build(self, setup):
        return nn.Sequential(nn.Linear(setup.features, 32), nn.Tanh(), nn.Linear(32, setup.classes))

    def initial_outer(self, rows):
        return np.log([0.01, 0.01])

    def lower_loss(self, outer, features, labels):
        first, _, last = self.module
        sizes = first.weight.square().sum(), last.weight.square().sum()
        decay = 0.5 * (outer[0].exp() * sizes[0] + outer[1].exp() * sizes[1])
        return self.upper_loss(outer, features, labels) + decay

    def upper_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)
