"""The convolutional network of ByzFL's MNIST benchmark: 431,080 parameters."""

import torch
from torch import nn

from robfed.torch import TorchProblem


class Cnn(TorchProblem):
    def build(self, setup):
        layers = nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            Standardise(),
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
            nn.Flatten(),
            *(nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, setup.classes)),
        )
        return layers.to(memory_format=torch.channels_last)  # twice as fast on a CPU

    def lower_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)


class Standardise(nn.Module):
    def forward(self, images):
        return (images - 0.1307) / 0.3081  # MNIST's mean and deviation
