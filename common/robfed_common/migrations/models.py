"""Earlier formats of `model.npz`."""

import json
from pathlib import Path
from typing import Any

import numpy as np


def from_format_1(arrays: dict[str, Any], path: Path) -> dict[str, Any]:
    """Moves the columns' notations, which lay beside the recipe if anywhere, into its schema."""
    recipe = json.loads(str(arrays["recipe"]))
    add_notations(recipe["agreed"], json.loads(str(arrays.pop("notations", "{}"))))
    if recipe["task"]["kind"] == "describe":  # it had one parameter, which meant nothing
        arrays["parameters"] = np.zeros(0)
    return arrays | {"recipe": np.array(json.dumps(recipe))}


def add_notations(schema: dict[str, Any], notations: dict[str, int]) -> None:
    for column in schema["columns"]:
        if column["name"] in notations:
            column["notation"] = notations[column["name"]]
