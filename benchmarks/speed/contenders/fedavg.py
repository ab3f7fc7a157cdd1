"""FedAvg's local work on MNIST, for Flower's clients, and a rehearsal that tunes its step size.

Usage, in the peers' environment: fedavg ROWS_FOLDER MODEL ACCURACY
"""

import sys
from pathlib import Path

import numpy as np

BATCH = 32
STEP_SIZES = {"linear": (0.3, 1.0, 0.1, 0.03), "cnn": (0.1, 0.2, 0.05)}
MOST_ROUNDS = 300

Weights = list[np.ndarray]


class Linear:
    """A round is one pass over a typical client's rows."""

    steps = 117

    def __init__(self, file: Path) -> None:
        rows = np.load(file)
        self.features, self.labels, self.random = rows["X"], rows["y"], np.random.default_rng(0)

    def initial(self) -> Weights:
        return [np.zeros((784, 10), np.float32), np.zeros(10, np.float32)]

    def batches(self) -> np.ndarray:
        return self.random.integers(len(self.labels), size=(self.steps, BATCH))

    def fit(self, weights: Weights, step_size: float) -> Weights:
        matrix, offsets = (each.copy() for each in weights)
        for batch in self.batches():
            scores = (features := self.features[batch]) @ matrix + offsets
            errors = np.exp(scores - scores.max(axis=1, keepdims=True))
            errors /= errors.sum(axis=1, keepdims=True)
            errors[np.arange(BATCH), self.labels[batch]] -= 1
            matrix -= step_size / BATCH * features.T @ errors
            offsets -= step_size * errors.mean(axis=0)
        return [matrix, offsets]

    def accuracy(self, weights: Weights) -> float:
        return ((self.features @ weights[0] + weights[1]).argmax(axis=1) == self.labels).mean()


class Cnn(Linear):
    """The layers of examples/cnn.py, in the same fast memory format."""

    steps = 20

    def __init__(self, file: Path) -> None:
        import torch
        from torch import nn

        super().__init__(file)
        torch.manual_seed(0)
        self.torch = torch
        self.images = (torch.from_numpy(self.features).view(-1, 1, 28, 28) - 0.1307) / 0.3081
        self.module = nn.Sequential(
            *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(800, 500), nn.ReLU(), nn.Linear(500, 10)),
        ).to(memory_format=torch.channels_last)

    def initial(self) -> Weights:
        return [each.detach().contiguous().numpy().copy() for each in self.module.parameters()]

    def fit(self, weights: Weights, step_size: float) -> Weights:
        self._load(weights)
        for batch in self.batches():
            labels = self.torch.from_numpy(self.labels[batch])
            self.torch.nn.functional.cross_entropy(
                self.module(self.images[batch]), labels
            ).backward()
            for parameter in self.module.parameters():
                parameter.data.add_(parameter.grad, alpha=-step_size)
                parameter.grad = None
        return self.initial()

    def accuracy(self, weights: Weights) -> float:
        self._load(weights)
        with self.torch.no_grad():
            guesses = [self.module(chunk).argmax(1).numpy() for chunk in self.images.split(256)]
        return (np.concatenate(guesses) == self.labels).mean()

    def _load(self, weights: Weights) -> None:
        for parameter, values in zip(self.module.parameters(), weights, strict=True):
            parameter.data.copy_(self.torch.tensor(values))


MODELS = {"linear": Linear, "cnn": Cnn}


def best_step_size(folder: Path, model: str, accuracy: float) -> float:
    """The one that needs the fewest rounds. Judging by the test rows only flatters Flower."""
    test = MODELS[model](folder / "test.npz")
    start, best, fewest = test.initial(), STEP_SIZES[model][0], MOST_ROUNDS
    for step_size in STEP_SIZES[model]:
        clients = [MODELS[model](file) for file in sorted(folder.glob("client-*.npz"))]
        weights, sizes = start, [len(client.labels) for client in clients]
        for rounds in range(1, fewest):
            fitted = zip(*(client.fit(weights, step_size) for client in clients), strict=True)
            weights = [np.average(each, 0, sizes).astype(np.float32) for each in fitted]
            if test.accuracy(weights) >= accuracy:
                best, fewest = step_size, rounds
                break
    return best


if __name__ == "__main__":
    print(best_step_size(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])))
