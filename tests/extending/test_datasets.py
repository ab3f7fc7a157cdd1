"""Sites that bring a `Dataset`: here, images in a folder for each class."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import robfed
from robfed.config.loading import load_config
from robfed.model import read_raw_rows
from robfed.simulation.running import simulate
from robfed_client.reading.dataset import read_rows
from robfed_client.site.joining import open_kit
from robfed_client.site.setup import SiteSetup
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.settings.plugins import load_function
from robfed_common.tasks.threads import thread_limit
from robfed_common.training.settings import CustomSettings
from robfed_server.run.observer import Observer
from support.federation import Federation
from support.image_sites import BRIGHT_ROW, image_sites, write_images


@pytest.fixture
def config(torch_problems, tmp_path):
    return image_sites(tmp_path)


def in_memory(config, out, **options):
    return simulate(load_config(config), out, transport="memory", **options)


def test_classes_are_matched_by_name_and_new_images_are_predicted(config, tmp_path):
    result = in_memory(config, tmp_path / "run")
    assert result.summary["tested_by_clients"]
    assert result.metrics["accuracy"] == 1
    new = write_images(tmp_path / "new", ["bottom", "top"], 9)
    assert result.model.predict(new).tolist() == ["bottom"] * 10 + ["top"] * 10


def test_with_an_attacker_and_the_coordinators_own_images(config, tmp_path):
    own = {key: write_images(tmp_path / key, BRIGHT_ROW, len(key)) for key in ("test", "reference")}
    config["data"], config["clients"]["byzantine"] = own, [{"attack": "label-flip"}]
    assert in_memory(config, tmp_path / "run").metrics["accuracy"] > 0.9
    for attack in "back-door", "fake-rows":
        config["clients"]["byzantine"] = [{"attack": attack}]
        with pytest.raises(robfed.InputError, match="needs a table"):
            in_memory(config, tmp_path / attack)


def test_the_same_bits_after_a_resume(config, tmp_path):
    class Interrupt(Observer):
        def measure(self, round_number, model, *, is_last):
            if round_number == 7:
                raise KeyboardInterrupt

    config["data"] = {"test": write_images(tmp_path / "test", BRIGHT_ROW, 9)}
    config["algorithm"]["local_steps"] = 2
    in_memory(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "cut", observers=[Interrupt()])
    in_memory(config, tmp_path / "cut", resume=True)
    files = {(tmp_path / r / "model.safetensors").read_bytes() for r in ("whole", "cut")}
    assert len(files) == 1


def test_a_kit_cannot_name_a_sites_files(config, tmp_path):
    kit, task = Federation(tmp_path / "deployed", config).kit("north"), config["task"]
    named = read_rows(tmp_path / "north", TableSettings(), CustomSettings(**task))
    Shard(named).save(kit / "rows/north")
    with pytest.raises(robfed.InputError, match="only you may"):
        open_kit(kit, factory=task["factory"])
    with pytest.raises(robfed.InputError, match="only you may"):
        SiteSetup(kit, kit, factory=task["factory"])


def test_a_stored_model_does_not_choose_the_code_that_reads(config, tmp_path, monkeypatch):
    spec = in_memory(config | {"rounds": 1}, tmp_path / "run").model._spec
    monkeypatch.setattr("robfed_common.settings.plugins._loaded", {})
    with pytest.raises(robfed.InputError, match="only what you name"):
        read_raw_rows(spec, tmp_path / "north")


def test_inputs_are_loaded_when_needed_and_checked_against_the_listing(config, tmp_path):
    task, root = CustomSettings(**config["task"]), tmp_path / "north"
    (root / "top/9.npy").write_text("damaged")
    items = read_rows(root, TableSettings(), task).features

    def predict(rows):
        problem = load_function(task.factory)(robfed.Setup(1, 3, np.dtype(np.float32)))
        return problem.predict(problem.initial_model(), items[rows])

    assert predict(slice(29)).shape == (29, 3)
    with pytest.raises(robfed.InputError, match=r"item 29 of .*north"):
        predict(slice(30))
    shutil.rmtree(root / "bottom")
    with pytest.raises(robfed.InputError, match="another label"):
        predict(slice(1))


def test_the_limit_on_threads_reaches_new_threads_and_then_ends(config):
    import torch

    before = torch.get_num_threads()
    with thread_limit(before + 2, CustomSettings(**config["task"])), ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == before + 2
    assert torch.get_num_threads() == before
