import pytest

import robfed
from support.federation import PATIENCE, Federation
from support.image_sites import BRIGHT_ROW, image_sites, write_images


@pytest.mark.figures
def test_deployed_sites_name_their_own_folders(tmp_path):
    pytest.importorskip("torch")
    config = image_sites(tmp_path)
    del config["clients"]["sites"][2]
    config["data"] = {"test": write_images(tmp_path / "test", BRIGHT_ROW, 9)}
    federation, factory = Federation(tmp_path / "deployed", config), config["task"]["factory"]
    try:
        processes = [federation.serve()]
        for name in federation.names:
            options = "--data", tmp_path / name, "--factory", factory, "--threads", 2
            processes.append(federation.join(name, *options))
        assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    finally:
        federation.close()
    assert federation.summary()["metrics"]["accuracy"] > 0.9
    at_site = (federation.kit("north") / "model.safetensors").read_bytes()
    assert at_site == (federation.out / "model.safetensors").read_bytes()


@pytest.mark.figures
def test_both_transports_give_the_same_bits(tmp_path):
    pytest.importorskip("torch")
    config = image_sites(tmp_path)
    config["data"] = {"test": write_images(tmp_path / "test", BRIGHT_ROW, 9)}
    config["algorithm"]["local_steps"] = 2
    runs = [robfed.run(config, out=tmp_path / t, transport=t) for t in ("memory", "grpc")]
    assert len({(run.folder / "model.safetensors").read_bytes() for run in runs}) == 1
