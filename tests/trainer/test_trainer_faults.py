"""Trainers that are unusual or wrong: each gives the right weights, or is refused by name."""

import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

import robfed
from robfed.config.loading import load_config
from robfed.deployment.kits import client_settings
from robfed.deployment.serving import own_analysis
from robfed_client.kit import ClientKit
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.trainer.replies import StoredReplies
from robfed_common.data.profile import Profile
from robfed_common.errors import ToldError
from robfed_common.protocol.messages import Call
from robfed_common.protocol.named_arrays import pack
from robfed_common.trainer.operations import Fit
from robfed_server.run.defense_seed import claim_served
from robfed_server.transport.memory import MemoryTransport
from support import trainers
from support.federation import PATIENCE
from support.small import run
from support.trainers import Halfway, configuration

UNEQUAL = [1] * 3, [2] * 5, [5] * 7, [4] * 11


def run_class(folder, kind, **changes):
    config = configuration(folder, UNEQUAL, task={"kind": "trainer", "factory": kind}, **changes)
    return robfed.run(config, out=folder / "run")


@pytest.mark.parametrize(
    "setting",
    [
        "algorithm=fedadam",
        "clients.byzantine=[{attack='gaussian', scale=1e9}]",
        "clients.byzantine=[{attack='alie'}]",
    ],
)
def test_buffers_stay_exact_in_float32(tmp_path, setting):
    config = configuration(tmp_path, UNEQUAL, "Buffered")
    result = run(tmp_path / "run", "task.dtype=float32", setting, base=config)
    expected = trainers.Buffered(None).initial()
    for _ in range(3):
        trainers.Buffered(None).fit(expected, 0)
    saved = load_file(result.folder / "clients/s0/personal.safetensors")
    for name in "running_var", "hashes", "tokens", "least", "own_mask", "mask.running_mean":
        assert saved[name].tolist() == expected[name].tolist()
    for weights in saved, result.model.weights:
        assert weights["mask"][1] == weights["coef"][1] == -np.inf
        assert weights["coef"][0] > 0
    assert result.metrics == {"masked": 1}
    again = run(tmp_path / "again", "task.dtype=float32", f"start={result.folder}", base=config)
    assert again.model.weights["tokens"] == expected["tokens"] + 3 * (2**26 + 1)


@pytest.mark.parametrize(
    ("fault", "told", "private"),
    [
        ("extra", "returned a tensor that `initial` lacks", ": 'other'"),
        ("missing", "returned a dict that lacks the tensor 'coef'", ""),
        ("shape", "returned 'coef' in another shape than (2, 1)", ": (2,)"),
        ("text", "returned no real numbers in 'coef'", ", but <U5"),
        ("ragged", "returned no array in 'coef'", ": setting an array"),
        ("fraction", "returned 'batches' with numbers that are no int64", ""),
        ("leap", "changed 'batches' by more than can be averaged", ""),
        ("raises", "raised KeyError in trainers.py, line", ": 'absent'"),
        ("exits", "raised SystemExit in trainers.py, line", ": absent"),
    ],
)
def test_a_fault_names_its_site_and_tensor_and_tells_no_data(tmp_path, fault, told, private):
    with pytest.raises(ToldError) as raised:
        run(tmp_path / "run", f"task.options.fault={fault}", base=configuration(tmp_path, UNEQUAL))
    cause = raised.value.__cause__.cause
    assert cause.startswith(f"Halfway.fit at s1, in round 2, {told}")
    assert str(raised.value).startswith(cause + private)


def test_nan_is_divergence(tmp_path):
    with pytest.raises(robfed.RunError, match=r"diverged .* at s1, .* NaN or infinity in 'coef'"):
        run(tmp_path / "run", "task.options.fault=nan", base=configuration(tmp_path, UNEQUAL))


@pytest.mark.slow
def test_the_coordinator_hears_of_a_fault_but_not_its_text(tmp_path, provision):
    config = configuration(tmp_path, UNEQUAL[:2], network={"deadline": 2, "quorum_wait": 0})
    config["task"]["options"] = {"fault": "raises"}
    federation, factory = provision(config), config["task"]["factory"]
    coordinator = federation.serve()
    _, faulty = (
        federation.join(name, "--data", tmp_path / f"{name}.txt", "--factory", factory)
        for name in ("s0", "s1")
    )
    assert (faulty.wait(PATIENCE), coordinator.wait(PATIENCE)) == (2, 1)
    assert "absent" in faulty.log.read_text()
    summary = federation.summary()
    for text in summary["error"], summary["clients"][1]["reason"]:
        assert "Halfway.fit at s1, in round 2, raised KeyError in trainers.py, line" in text
    for file in coordinator.log, federation.out / "events.jsonl", federation.out / "summary.json":
        assert "absent" not in file.read_text()


def with_tensors(tensors):
    return {"initial": lambda self: Halfway.initial(self) | tensors}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (with_tensors({"__metadata__": 0.0}), "'__metadata__'. No model's file takes that name"),
        (with_tensors({"coef.npy": 0.0}), "'coef.npy'. No model's file"),
        (with_tensors({"a\0b": 0.0}), "No model's file"),
        (with_tensors({"w": np.nan}), "initial returned NaN in 'w'"),
        (with_tensors({"w": [[1], []]}), "initial returned no array in 'w'"),
        (
            with_tensors({"bn/running_var": [np.inf]}),
            "'bn/running_var' that `initial` gives as inf",
        ),
        ({"statistics": 3}, r"Mine.statistics must list patterns"),
        ({"kept": [None]}, r"Mine.kept must list patterns"),
        ({"kept": property(lambda self: 1 / 0)}, r"Mine.kept raised ZeroDivisionError"),
        ({"kept": property(lambda self: ["coef"] * hasattr(self, "rows"))}, "must also name"),
        ({"evaluate": lambda *_: {"dice": [1, 2]}}, "evaluate at s0 .* dice must be one number"),
    ],
)
def test_slips(tmp_path, members, message):
    with pytest.raises(robfed.InputError, match=message):
        run_class(tmp_path, type("Mine", (Halfway,), members))


def test_a_script_that_exits_on_import_is_named(tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(2)")
    with pytest.raises(robfed.InputError, match="it exits as it is imported"):
        run_class(tmp_path, f"{tmp_path}/script.py:Mine")


def test_none_is_no_patterns_and_rows_follow_the_runs_seed(tmp_path):
    class Splitting(Halfway):
        kept = statistics = None

        def __init__(self, data):
            super().__init__(data)
            self.rows = np.random.randint(1, 1000)

    summary = run_class(tmp_path, Splitting, seed=5).summary
    assert {client["rows"] for client in summary["clients"]} == {
        np.random.RandomState(5).randint(1, 1000)
    }


@pytest.mark.slow
def test_torch_is_seeded_even_if_the_method_is_the_first_to_import_it():
    torch = pytest.importorskip("torch")
    script = (
        "from robfed_common.trainer.calling import calling\n"
        "with calling('fit', 7):\n"
        "    import torch\n"
        "    print(torch.rand(1).item())"
    )
    drawn = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert float(drawn) == torch.rand(1, generator=torch.Generator().manual_seed(7)).item()


def test_stored_replies_outlast_a_restart_and_no_other_run(tmp_path):
    call, other = (Call(3, 0, Fit(pack({"w": np.full(2, w)}), 1)) for w in (1.0, 2.0))
    first = StoredReplies(tmp_path, "aa")
    first.save(path := first.path(call), {"reply/0": np.ones(2)}, 0)
    restarted = StoredReplies(tmp_path, "aa")
    assert restarted.load(restarted.path(call))["reply/0"].tolist() == [1, 1]
    assert restarted.load(restarted.path(other)) is None
    path.write_bytes(b"")  # as after a power cut
    assert restarted.load(path) is None
    StoredReplies(tmp_path, "bb")
    assert not path.parent.exists()


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_run_is_not_resumed_on_changed_data(tmp_path, in_folder):
    class Nested(Halfway):
        def __init__(self, data):
            super().__init__(data and (data / "deep/s0.txt" if in_folder else data))

    (deep := tmp_path / "data/deep").mkdir(parents=True)
    config = configuration(deep, [[1, 2, 3]], task={"kind": "trainer", "factory": Nested})
    if in_folder:
        config["clients"]["sites"][0]["file"] = deep.parent
    robfed.run(config, out=tmp_path / "run")
    (deep / ".cache").write_text("hidden files are no data")
    robfed.run(config | {"rounds": 4}, out=tmp_path / "run", resume=True)
    np.savetxt(deep / "s0.txt", [1, 2, 4])
    with pytest.raises(robfed.InputError, match="the data have changed"):
        robfed.run(config | {"rounds": 5}, out=tmp_path / "run", resume=True)


@pytest.mark.parametrize(
    ("rows", "limits", "key"),
    [
        (2, {}, "min_count"),
        (3, {}, None),
        (9, {"min_count": 5}, "min_count"),
        (9, {"min_batch": 5}, "min_batch"),
        (4, {"min_batch": 5, "tasks": ["trainer"]}, "min_batch"),
        (9, {"min_count": 5, "min_batch": 5, "tasks": ["trainer"]}, None),
    ],
)
def test_a_site_holds_a_trainer_to_its_least_counts(tmp_path, rows, limits, key):
    table = configuration(tmp_path, [range(rows)])
    del table["clients"]["min_count"]
    settings = client_settings(load_config(table), "s0", "localhost")
    kit = ClientKit.with_files(settings, tmp_path / "s0.txt", None, Policy(**limits))
    with pytest.raises(RefusedError, match=f"`{key}`") if key else nullcontext():
        kit.runtime(tmp_path)


def test_a_latecomer_weighs_by_its_own_rows_from_its_first_reply(tmp_path, monkeypatch):
    def without_s3_at_first(transport, call, *others):
        replies = exchange(transport, call, *others)
        return {name: each for name, each in replies.items() if (name, call.exchange) != ("s3", 1)}

    exchange = MemoryTransport.exchange
    monkeypatch.setattr(MemoryTransport, "exchange", without_s3_at_first)
    result = run(tmp_path / "run", base=configuration(tmp_path, UNEQUAL, rounds=1))
    assert result.model.weights["coef"] == pytest.approx(np.concatenate(UNEQUAL).mean() / 2)


def test_a_latecomer_that_describes_classes_for_a_number_is_excluded(tmp_path, monkeypatch):
    def falsified(transport, call, *others):
        replies = dict(exchange(transport, call, *others))
        if call.exchange == 1:
            del replies["s3"]
        elif isinstance(profile := replies.get("s3"), Profile):
            replies["s3"] = replace(
                profile, target=(), classes=("a",), class_counts=(profile.rows,)
            )
        return replies

    exchange = MemoryTransport.exchange
    monkeypatch.setattr(MemoryTransport, "exchange", falsified)
    base = configuration(tmp_path, [*UNEQUAL, UNEQUAL[0]], rounds=1)
    clients = run(tmp_path / "run", base=base).summary["clients"]
    assert [client["name"] for client in clients if client["status"] == "excluded"] == ["s3"]


def test_a_served_run_is_not_resumed_on_changed_reference_data(provision, tmp_path):
    np.savetxt(clean := tmp_path / "clean.txt", [1, 2, 3])
    federation = provision(configuration(tmp_path, UNEQUAL, data={"reference": str(clean)}))
    kit, _, rows = own_analysis(federation.home)
    with claim_served(tmp_path / "first", kit, resume=False, rows=rows):
        shutil.copytree(tmp_path / "first", tmp_path / "run")  # as a crash leaves it
    shutil.copytree(tmp_path / "run", tmp_path / "same")
    with claim_served(tmp_path / "same", kit, resume=True, rows=rows):
        np.savetxt(clean, [1, 2, 4])
    again = claim_served(tmp_path / "run", kit, resume=True, rows=rows)
    with pytest.raises(robfed.InputError, match="the data have changed"), again:
        pass
