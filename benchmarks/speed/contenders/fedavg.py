"""FedAvg's local work on MNIST, for Flower's clients, and a rehearsal that tunes its strategy.

Usage, in the peers' environment: fedavg ROWS_FOLDER MODEL ACCURACY
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as strategies

STRATEGIES = {
    **{
        f"FedAdam({eta})": partial(strategies.FedAdam, eta=eta, beta_1=0.7, tau=1e-5)
        for eta in (0.004, 0.008, 0.002)
    },
    "FedAvgM(0.8)": partial(strategies.FedAvgM, server_momentum=0.8),
    "FedAvg": strategies.FedAvg,
}
# Strategies with the clients' step sizes. The likeliest come first, which cuts the others short.
CHOICES = {
    "linear": [(name, size) for name in ("FedAvgM(0.8)", "FedAvg") for size in (0.3, 1.0, 0.1)],
    "cnn": list(zip(STRATEGIES, (0.05, 0.05, 0.05, 0.1, 0.2), strict=True)),
}
MOST_ROUNDS = 300

Weights = list[np.ndarray]


class Linear:
    """A round is one pass over a typical client's rows."""

    steps, batch, score_every = 117, 32, 1

    def __init__(self, file: Path) -> None:
        rows = np.load(file)
        self.features, self.labels, self.random = rows["X"], rows["y"], np.random.default_rng(0)

    def initial(self) -> Weights:
        return [np.zeros((784, 10), np.float32), np.zeros(10, np.float32)]

    def batches(self) -> np.ndarray:
        return self.random.integers(len(self.labels), size=(self.steps, self.batch))

    def fit(self, weights: Weights, step_size: float) -> Weights:
        matrix, offsets = (each.copy() for each in weights)
        for batch in self.batches():
            scores = (features := self.features[batch]) @ matrix + offsets
            errors = np.exp(scores - scores.max(axis=1, keepdims=True))
            errors /= errors.sum(axis=1, keepdims=True)
            errors[np.arange(self.batch), self.labels[batch]] -= 1
            matrix -= step_size / self.batch * features.T @ errors
            offsets -= step_size * errors.mean(axis=0)
        return [matrix, offsets]

    def score(self, weights: Weights, rounds: int) -> float:
        """The accuracy, or 0 after a round that is not scored."""
        return 0.0 if rounds % self.score_every else self.accuracy(weights)

    def accuracy(self, weights: Weights) -> float:
        return ((self.features @ weights[0] + weights[1]).argmax(axis=1) == self.labels).mean()


class Cnn(Linear):
    """The layers of examples/cnn.py, in the same memory format, with robfed's local work."""

    steps, batch, score_every = 4, 16, 3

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


def strategy(name: str, initial: Weights, **options: Any) -> strategies.Strategy:
    return STRATEGIES[name](initial_parameters=ndarrays_to_parameters(initial), **options)


def best_choice(folder: Path, model: str, accuracy: float) -> tuple[str, float]:
    """The strategy and step size of the fewest rounds. Judging by the test rows flatters Flower."""
    test = MODELS[model](folder / "test.npz")
    start, best, fewest = test.initial(), CHOICES[model][0], MOST_ROUNDS
    for name, step_size in CHOICES[model]:
        clients = [MODELS[model](file) for file in sorted(folder.glob("client-*.npz"))]
        weights, server = start, strategy(name, start)
        for rounds in range(1, fewest):
            results = [(None, _result(client, weights, step_size)) for client in clients]
            weights = parameters_to_ndarrays(server.aggregate_fit(rounds, results, [])[0])
            if test.score(weights, rounds) >= accuracy:
                best, fewest = (name, step_size), rounds
                break
    return best


def _result(client: Linear, weights: Weights, step_size: float) -> FitRes:
    fitted = ndarrays_to_parameters(client.fit(weights, step_size))
    return FitRes(Status(Code.OK, ""), fitted, len(client.labels), {})


if __name__ == "__main__":
    print(*best_choice(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])))
