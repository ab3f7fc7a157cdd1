"""ByzFL trains its MNIST network under ARC, NNM and the trimmed mean, against a sign flip.

    python byzfl_cnn.py ROWS.npz STEPS

The rows are tensors in memory, which is faster than the image transforms of ByzFL's own harness.
"""

import importlib
import importlib.util
import sys

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

# Skips ByzFL's top-level module, which imports torchvision and seaborn.
sys.modules["byzfl"] = importlib.util.module_from_spec(importlib.util.find_spec("byzfl"))
byzfl = importlib.import_module("byzfl.fed_framework")

HONEST, HOSTILE = 10, 4
MODEL = {"model_name": "cnn_mnist", "device": "cpu"}


def images(pixels: np.ndarray, labels: np.ndarray) -> TensorDataset:
    scaled = (torch.tensor(pixels).view(-1, 1, 28, 28) / 255 - 0.1307) / 0.3081
    dataset = TensorDataset(scaled, torch.tensor(labels).long())
    dataset.targets = dataset.tensors[1]
    return dataset


def main(file: str, steps: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows = np.load(file)
    train, test = images(rows["X"], rows["y"]), images(rows["test_X"], rows["test_y"])
    partition = {"data_distribution_name": "gamma_similarity_niid", "distribution_parameter": 0.33}
    partition |= {"nb_honest": HONEST, "batch_size": 25}
    partition |= {"data_loader": Subset(train, np.arange(len(train)))}
    local = {"loss_name": "NLLLoss", "LabelFlipping": False, "nb_labels": 10, "momentum": 0.9}
    local |= MODEL | {"store_per_client_metrics": False}
    loaders = byzfl.DataDistributor(partition).split_data()
    clients = [byzfl.Client(local | {"training_dataloader": loader}) for loader in loaders]

    *before, rule = ({"name": n, "parameters": {"f": HOSTILE}} for n in ("ARC", "NNM", "TrMean"))
    step = {"optimizer_name": "SGD", "learning_rate": 0.1, "weight_decay": 0.0}
    step |= {"milestones": [], "learning_rate_decay": 1.0}
    defence = {"aggregator_info": rule, "pre_agg_list": before}
    server = byzfl.Server(MODEL | step | defence | {"test_loader": DataLoader(test, 128)})
    liars = byzfl.ByzantineClient({"name": "SignFlipping", "f": HOSTILE, "parameters": {}})

    for _ in range(steps):
        model = server.get_dict_parameters()
        for client in clients:
            client.set_model_state(model)
            client.compute_gradients()
        honest = [client.get_flat_gradients_with_momentum() for client in clients]
        server.update_model_with_gradients(honest + liars.apply_attack(honest))
    print(server.compute_test_accuracy())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
