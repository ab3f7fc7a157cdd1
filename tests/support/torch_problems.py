"""Problems for the tests of PyTorch. Clients load them from this file."""

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from robfed.torch import TorchProblem


class Recurrent(nn.LSTM):
    def forward(self, sequences):
        return super().forward(sequences)[0][:, -1]


class Checkpointed(nn.Sequential):
    def forward(self, features):
        return checkpoint(super().forward, features, use_reentrant=False)


def attention():
    layer = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True)
    return [nn.Unflatten(1, (2, 4)), layer, nn.Flatten()], 8


def tied_and_frozen():
    frozen, first, second = nn.Linear(8, 8).requires_grad_(False), nn.Linear(8, 8), nn.Linear(8, 8)
    frozen.register_buffer("mask", torch.tensor([-torch.inf]))
    second.weight = first.weight
    return [frozen, nn.Tanh(), first, nn.Tanh(), second], 8


LAYERS = {
    "attention": attention,
    "batch_norm": lambda: ([nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout()], 4),
    "checkpointed": lambda: ([Checkpointed(nn.Linear(8, 4), nn.Dropout(), nn.Tanh())], 4),
    "cumulative": lambda: ([nn.BatchNorm1d(8, momentum=None)], 8),
    "lazy": lambda: ([nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.Tanh()], 4),
    "recurrent": lambda: (
        [nn.Unflatten(1, (4, 2)), Recurrent(2, 4, 2, batch_first=True, dropout=0.3)],
        4,
    ),
    "spectral": lambda: ([nn.utils.parametrizations.spectral_norm(nn.Linear(8, 4))], 4),
    "tied_and_frozen": tied_and_frozen,
}


class Zoo(TorchProblem):
    def __init__(self, setup, kind):
        self.kind = kind
        super().__init__(setup)

    def build(self, setup):
        layers, width = LAYERS[self.kind]()
        return nn.Sequential(*layers, nn.Linear(width, setup.classes))

    def lower_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)


def negative(honest, attackers):
    return -np.abs(honest[0])


class Folders(torch.utils.data.Dataset):
    """Laid out as torchvision's ImageFolder is: a folder for each class that the site has."""

    def __init__(self, root):
        self.classes = sorted(folder.name for folder in root.iterdir())
        self.files = sorted(root.glob("*/*.npy"))
        self.targets = [self.classes.index(file.parent.name) for file in self.files]

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = torch.tensor(np.load(self.files[index]))
        return image + 0.01 * torch.rand(image.shape), self.targets[index]


class Images(TorchProblem):
    dataset = staticmethod(Folders)

    def build(self, setup):
        layers = nn.Conv2d(1, 4, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1)
        return nn.Sequential(*layers, nn.Linear(16, setup.classes))

    def lower_loss(self, outer, images, labels):
        return nn.functional.cross_entropy(self.module(images), labels)


class Graded(torch.utils.data.TensorDataset):
    """Numbers its classes in an order of its own. The file lists the indices that it holds."""

    classes = ("normal", "benign", "malignant")

    def __init__(self, path):
        labels = torch.tensor([int(word) for word in path.read_text().split()] * 10)
        super().__init__(3 * torch.eye(3)[labels], labels)
        if path.stem == "damaged":
            self.tensors[0][7, 0] = torch.nan


class Grades(TorchProblem):
    dataset = staticmethod(Graded)

    def build(self, setup):
        return nn.Linear(3, setup.classes, bias=False)

    def lower_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.module(features), labels)


class Tags(Grades):
    """Each item has several labels."""

    @staticmethod
    def dataset(path):
        return torch.utils.data.TensorDataset(torch.eye(3), torch.eye(3))


class Representation(TorchProblem):
    """x is a hidden layer of 16 units."""

    def build(self, setup):
        return nn.Linear(16, setup.classes)

    def initial_outer(self, rows):
        return np.random.default_rng(0).normal(0, 0.1, self.setup.features * 16)

    def logits(self, outer, features):
        return self.module((features @ outer.view(-1, 16)).tanh())

    def lower_loss(self, outer, features, labels):
        return self.upper_loss(outer, features, labels) + 0.005 * self.module.weight.square().sum()

    def upper_loss(self, outer, features, labels):
        return nn.functional.cross_entropy(self.logits(outer, features), labels)
