"""Custom problems, for runs under a privacy budget."""

import numpy as np
import torch
from torch import nn

import robfed
from robfed.torch import TorchProblem


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(2, 6, batch_first=True)

    def forward(self, rows):
        return self.cell(rows.view(-1, 3, 2))[0][:, -1]


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.two = nn.Linear(6, 6), nn.Linear(6, 6)
        self.two.weight = self.one.weight
        self.one.bias.requires_grad_(False)

    def forward(self, rows):
        return self.two(self.one(rows).tanh())


class TwoNames(Recurrent):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([self.cell])


class Listed(nn.Linear):
    def __init__(self):
        super().__init__(6, 6)
        self.tensors = list(self.parameters())

    def forward(self, rows):
        return nn.functional.linear(rows, *self.tensors)


class Remembering(nn.Module):
    """In training, it would pass each row on to the next."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.zeros(6))

    def forward(self, rows):
        result = rows + self.last
        if self.training:
            self.last.copy_(rows.detach()[0])
        return result


class Touchy(nn.Module):
    def forward(self, rows):
        if rows.max() > 100:
            raise IndexError("a row that it cannot take")
        return rows


LAYERS = {
    "plain": nn.Identity,
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 3)), nn.Conv1d(2, 2, 3, padding=1), nn.GroupNorm(1, 2), nn.Flatten()
    ),
    "attention": lambda: nn.Sequential(
        nn.Unflatten(1, (3, 2)),
        nn.TransformerEncoderLayer(2, 1, 4, 0.0, batch_first=True, norm_first=True),
        nn.Flatten(),
    ),
    "recurrent": Recurrent,
    "tied": Tied,
    "two-names": TwoNames,
    "listed": Listed,
    "dropout": nn.Dropout,
    "remembering": Remembering,
    "touchy": Touchy,
    "batch-norm": lambda: nn.BatchNorm1d(6),
    "untracked": lambda: nn.BatchNorm1d(6, track_running_stats=False),
}


class Network(TorchProblem):
    def __init__(self, setup, layer="plain"):
        self.layer = LAYERS[layer]
        super().__init__(setup)

    def build(self, setup):
        return nn.Sequential(self.layer(), nn.Linear(6, setup.classes))

    def lower_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)


class Augmented(Network):
    """Its loss draws in evaluation mode too."""

    def lower_loss(self, outer, features, labels):
        return super().lower_loss(outer, nn.functional.dropout(features), labels)


class Balanced(Network):
    def lower_loss(self, outer, features, labels):
        loss = nn.CrossEntropyLoss(torch.tensor([1.0, 3.0, 6.0], dtype=features.dtype))
        return loss(self.module(features), labels)


class Ranking(Network):
    def lower_loss(self, outer, features, labels):
        scores = self.module(features)[:, 0]
        return (
            nn.functional.softplus(scores - scores[:, None]) * (labels[:, None] > labels)
        ).mean()


class Unchecked(Network):
    def predict(self, model, features):
        return None


class Unbounded(robfed.Problem):
    def __init__(self, setup):
        pass

    def initial_model(self):
        return np.ones(6)

    def lower(self, outer, model, train):
        return robfed.Value(0.0, model - train.features.mean(axis=0))


class Unclipped(Unbounded):
    def clipped_gradient_sum(self, model, train, clip, weights):
        return weights @ (model - train.features)


class Wide(nn.Module):
    """Its gradient is a few large entries, and a million whose squares are lost beside theirs."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2**20))
        self.slopes = torch.full((2**20,), 2e-4).index_fill(0, torch.arange(64), 1)

    def forward(self, rows, labels):
        return self.weight @ self.slopes
