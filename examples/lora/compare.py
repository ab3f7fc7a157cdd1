"""Scores a finished run on the test sentences, beside the frozen encoder and each site alone."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from questions import BASE, Classifier, Questions
from sklearn.linear_model import LogisticRegression
from transformers import AutoTokenizer

import robfed
from robfed.config.loading import load_config

HERE = Path(__file__).parent
CONFIG = load_config(HERE / "questions.toml")
VALIDATION, TEST = HERE / "data/validation.csv", HERE / "data/test.csv"


def accuracy(model):
    return np.mean(model.predict(TEST) == [label for _, label in Questions.dataset(TEST)])


@torch.no_grad()
def frozen_encoder():
    """With a head that is fitted to the honest sites' pooled sentences."""
    tokenizer, module = AutoTokenizer.from_pretrained(BASE), Classifier(2, rank=0).eval()

    def embedded(*files):
        sentences, labels = zip(*(row for f in files for row in Questions.dataset(f)), strict=True)
        chunks = (list(sentences[start : start + 100]) for start in range(0, len(sentences), 100))
        tokens = (tokenizer(chunk, padding=True, return_tensors="pt") for chunk in chunks)
        return torch.cat(list(map(module.embed, tokens))).numpy(), labels

    train, validation = embedded(*(s.file for s in CONFIG.clients.sites)), embedded(VALIDATION)
    heads = [LogisticRegression(C=c, max_iter=1000).fit(*train) for c in np.logspace(-2, 2, 9)]
    return max(heads, key=lambda head: head.score(*validation)).score(*embedded(TEST))


def alone(site):
    config = {
        "rounds": CONFIG.rounds,
        "data": {"test_fraction": 0},
        "task": CONFIG.task.model_dump(),
        "algorithm": CONFIG.algorithm.model_dump(),
        "clients": {"sites": [site.model_dump()]},
        "output": {"report": False},
    }
    with tempfile.TemporaryDirectory() as folder:
        return accuracy(robfed.run(config, out=Path(folder, "run"), transport="memory").model)


if __name__ == "__main__":
    together = robfed.load_model(sys.argv[1], factory=CONFIG.task.factory)
    print(f"{accuracy(together):.3f}  together")
    print(f"{frozen_encoder():.3f}  the frozen encoder, with a trained head")
    for site in CONFIG.clients.sites:
        print(f"{alone(site):.3f}  {site.name} alone")
