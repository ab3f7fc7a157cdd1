"""Adapts a pretrained language model to the sites' text. Only the LoRA tensors travel."""

import math

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import robfed

BLOCK = 32


class Language(robfed.Trainer):
    def __init__(self, data, base="distilbert/distilgpt2"):
        lora = LoraConfig(r=4, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
        self.model = get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora)
        if data is not None:
            tokens = torch.tensor(AutoTokenizer.from_pretrained(base).encode(data.read_text()))
            blocks = tokens.unfold(0, BLOCK, BLOCK)
            self.train, self.test = blocks.tensor_split([len(blocks) * 3 // 4])
            self.rows = len(self.train)

    def initial(self):
        return get_peft_model_state_dict(self.model)

    def load(self, weights):
        set_peft_model_state_dict(self.model, {k: torch.tensor(v) for k, v in weights.items()})
        return self.model

    def fit(self, weights, round):
        model = self.load(weights).train()
        optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for blocks in DataLoader(self.train, batch_size=4, shuffle=True):
            optimiser.zero_grad()
            model(blocks, labels=blocks).loss.backward()
            optimiser.step()
        return get_peft_model_state_dict(model)

    @torch.no_grad()
    def evaluate(self, weights):
        loss = self.load(weights).eval()(self.test, labels=self.test).loss
        return {"loss": loss, "perplexity": math.exp(loss)}
