"""Tells questions from statements, with a pretrained encoder that LoRA adapts."""

import csv

from peft import LoraConfig, inject_adapter_in_model
from torch import nn
from transformers import AutoModel, AutoTokenizer

from robfed.torch import TorchProblem

BASE = "sentence-transformers/all-MiniLM-L6-v2"


class Classifier(nn.Module):
    def __init__(self, classes, rank):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(BASE).requires_grad_(False)
        if rank:
            lora = LoraConfig(r=rank, lora_alpha=4 * rank, target_modules=["query", "value"])
            inject_adapter_in_model(lora, self.encoder)
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)

    def embed(self, tokens):
        states, mask = self.encoder(**tokens).last_hidden_state, tokens["attention_mask"][..., None]
        return (states * mask).sum(dim=1) / mask.sum(dim=1)

    def forward(self, tokens):
        return self.head(self.embed(tokens))


class Questions(TorchProblem):
    saves_frozen = False

    def build(self, setup):
        self.tokenizer = AutoTokenizer.from_pretrained(BASE)
        return Classifier(setup.classes, rank=8)

    @staticmethod
    def dataset(path):
        with path.open(newline="") as file:
            return list(csv.reader(file))  # (sentence, label)

    def collate(self, sentences):
        return self.tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")

    def lower_loss(self, outer, tokens, labels):
        return nn.functional.cross_entropy(self.module(tokens), labels)
