"""Three sites with images in a folder for each class. One lacks a class."""

from pathlib import Path

import numpy as np

FACTORY = f"{Path(__file__).with_name('torch_problems.py')}:Images"
BRIGHT_ROW = {"bottom": 2, "middle": 1, "top": 0}
SITES = {"north": BRIGHT_ROW, "south": ["middle", "top"], "west": BRIGHT_ROW}


def write_images(root, classes, seed):
    random = np.random.default_rng(seed)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(10):
            image = random.normal(0, 0.2, size=(1, 3, 3))
            image[0, BRIGHT_ROW[name]] += 1
            np.save(root / name / f"{number}.npy", image)
    return str(root)


def image_sites(tmp_path):
    sites = [
        {"name": name, "file": write_images(tmp_path / name, classes, seed)}
        for seed, (name, classes) in enumerate(SITES.items())
    ]
    return {
        "rounds": 15,
        "task": {"kind": "custom", "factory": FACTORY, "dataset": True},
        "algorithm": {"kind": "sgd", "batch_size": 8, "step_size": 0.3},
        "clients": {"sites": sites, "per_process": 3},
        "output": {"report": False},
    }
