"""Segmentation with a Dice loss, and the script's own DataLoader, AdamW and schedule."""

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import robfed


def block(inputs, outputs, dilation):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)
    return convolution, nn.BatchNorm2d(outputs), nn.ReLU()


def dice(found, masks):
    return (2 * (found * masks).sum() + 1) / (found.sum() + masks.sum() + 1)


class Segmentation(robfed.Trainer):
    def __init__(self, data):
        self.network = nn.Sequential(*block(1, 8, 1), *block(8, 8, 2), nn.Conv2d(8, 1, 1))
        if data is not None:
            self.data = {name: torch.tensor(each) for name, each in np.load(data).items()}
            scans = TensorDataset(self.data["images"], self.data["masks"])
            self.loader, self.rows = DataLoader(scans, batch_size=8, shuffle=True), len(scans)

    def initial(self):
        return self.network.state_dict()

    def load(self, weights):
        self.network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        return self.network

    def fit(self, weights, round):
        network = self.load(weights).train()
        optimiser = torch.optim.AdamW(network.parameters(), lr=0.03 * 0.9**round)
        for images, masks in self.loader:
            optimiser.zero_grad()
            (1 - dice(network(images).sigmoid(), masks)).backward()
            optimiser.step()
        return network.state_dict()

    @torch.no_grad()
    def evaluate(self, weights):
        found = self.load(weights).eval()(self.data["test_images"]) > 0
        return {"dice": dice(found, self.data["test_masks"])}
