"""What would spoil a run, or someone's files, is refused, and nothing is written."""

import json
import shutil
from importlib.metadata import version

import numpy as np
import pytest

from robfed.config.loading import load_config
from robfed.report.record import Run
from robfed_common.errors import InputError, RunError
from robfed_common.files.storage import load_arrays, save_arrays
from robfed_server.run.folder import claim
from support.harness import (
    FEDBOB,
    PATIENCE,
    AtRound,
    Federation,
    contents,
    events,
    finish,
    in_memory,
    lines,
    outcome,
    saved,
    tiny,
)
from support.small import sites


def interrupt():
    raise KeyboardInterrupt


@pytest.fixture
def config(tmp_path):
    return tiny(tmp_path, *FEDBOB, "rounds=6")


@pytest.fixture
def out(tmp_path, config):
    """A run that was interrupted."""
    with pytest.raises(KeyboardInterrupt):
        in_memory(config, tmp_path / "run", observers=[AtRound({4: interrupt})])
    return tmp_path / "run"


def assert_refused(config, out, message, resume=True):
    before = contents(out)
    with pytest.raises(InputError, match=message):
        in_memory(config, out, resume=resume)
    assert contents(out) == before


def test_a_changed_setting_is_named(tmp_path, out):
    changed = tiny(tmp_path, *FEDBOB, "rounds=6", "algorithm.penalty=2")
    assert_refused(changed, out, "algorithm.penalty was 1.0 and is now 2.0")


def test_a_network_setting_that_changes_the_numbers_is_refused(tmp_path, out):
    changed = tiny(tmp_path, *FEDBOB, "rounds=6", "network.bfloat16=true")
    assert_refused(changed, out, "network.bfloat16 was False")


def test_changed_rows_are_refused(tmp_path, config, out):
    with np.load(config.data.source) as archive:
        rows, labels = archive["X"], archive["y"]
    np.savez(config.data.source, X=2 * rows, y=labels)
    assert_refused(config, out, "the data have changed")


def test_a_changed_test_file_is_refused(tmp_path):
    tested = tiny(tmp_path, f"data.test={tmp_path / 'test.npz'}", "data.test_fraction=", "rounds=1")
    with np.load(tested.data.source) as archive:
        rows, labels = archive["X"], archive["y"]
    np.savez(tmp_path / "test.npz", X=rows, y=labels)
    in_memory(tested, tmp_path / "tested")
    np.savez(tmp_path / "test.npz", X=2 * rows, y=labels)
    assert_refused(tested, tmp_path / "tested", "the data have changed")


def test_network_settings_may_change(tmp_path, config, out):
    in_memory(tiny(tmp_path, *FEDBOB, "rounds=6", "network.deadline=7"), out, resume=True)
    assert outcome(out) == outcome(in_memory(config, tmp_path / "whole").folder)


@pytest.mark.parametrize("name", ["checkpoint.npz", "run.json"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_cut_short_is_refused(config, out, name, share):
    whole = (out / name).read_bytes()
    (out / name).write_bytes(whole[: int(share * len(whole))])
    assert_refused(config, out, f"{name} is damaged")


def test_a_missing_checkpoint_does_not_restart_the_run(config, out):
    (out / "checkpoint.npz").unlink()
    assert_refused(config, out, "has lost its checkpoint")


def test_a_checkpoint_of_a_later_release_is_refused(config, out):
    path = out / "checkpoint.npz"
    save_arrays(path, load_arrays(path, version=99), version=99)
    assert_refused(config, out, "has format 99.*Upgrade robfed")


@pytest.mark.parametrize("key", ["facts", "state/model"])
def test_a_checkpoint_that_another_program_has_rewritten_is_refused(config, out, key):
    with np.load(out / "checkpoint.npz") as archive:
        arrays = dict(archive)
    np.savez(out / "checkpoint.npz", **arrays | {key: arrays[key][::-1]})
    assert_refused(config, out, "has been edited")


def test_the_checkpoint_of_another_run_is_refused(tmp_path, config, out):
    other = in_memory(config, tmp_path / "other").folder
    (other / "checkpoint.npz").replace(out / "checkpoint.npz")
    assert_refused(config, out, "another run")


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    """The large array matters: a header that understates it hides its checksum from NumPy."""
    path, arrays = tmp_path / "a.npz", {"model": np.arange(3000.0), "count": np.array(3)}
    save_arrays(path, arrays, version=1)
    whole = path.read_bytes()
    for place in [*range(200), *range(len(whole) - 650, len(whole))]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        try:
            loaded = load_arrays(path, version=1)
        except InputError:
            continue
        np.testing.assert_equal(loaded, arrays)


def test_a_folder_that_holds_a_run_needs_resume(config, out):
    assert_refused(config, out, "already holds a run", resume=False)


@pytest.mark.parametrize("resume", [False, True])
def test_someone_elses_folder_is_left_alone(tmp_path, config, resume):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "config.toml").write_text("mine")
    assert_refused(config, tmp_path / "thesis", "is not empty", resume=resume)


def test_a_folder_in_use_is_refused_with_status_2(tmp_path, config, robfed):
    with claim(tmp_path / "run", config, resume=False) as folder:
        before = contents(folder.path)
        second = robfed("run", saved(config, tmp_path), "--out", folder.path, "--resume")
        assert second.wait(PATIENCE) == 2
        assert second.said() == f"robfed: Another robfed process is using {folder.path}.\n"
        assert contents(folder.path) == before


def test_a_run_that_never_began_takes_away_only_its_own_files(tmp_path, config):
    with claim(tmp_path / "run", config, resume=False) as folder:
        (folder.path / "notes.txt").write_text("added while it waited")
    assert [path.name for path in folder.path.iterdir()] == ["notes.txt"]


def test_a_failed_start_keeps_its_event_log_and_the_folder_can_be_used_again(tmp_path):
    config = tiny(tmp_path, "network={join_wait = 0.01, quorum_wait = 0.01}")
    federation = Federation(config, tmp_path)
    with pytest.raises(RunError, match="Only 0 of 5"):
        finish(federation.serve())
    assert [path.name for path in federation.out.iterdir()] == ["events.jsonl"]
    in_memory(config, federation.out)
    story = [event["event"] for event in lines(federation.out / "events.jsonl")]
    assert story == ["waiting", "failed", "started", "finished"]


@pytest.mark.parametrize("log", ["events", "metrics", "influence"])
@pytest.mark.parametrize(
    "tail", [b'{"round": 9, "ex', bytes(40), b""], ids=["torn", "zeros", "cut"]
)
def test_a_torn_log_does_not_spoil_the_report(config, out, log, tail):
    path = out / f"{log}.jsonl"
    path.write_bytes(path.read_bytes() + tail if tail else path.read_bytes()[:-9])
    in_memory(config, out, resume=True)
    assert Run.load(out, "").summary.status == "finished"
    lost = [event["reason"] for event in events(out, "warning")]
    assert lost == ([] if tail or log == "events" else [f"{path.name} has lost 1 of its 3 rounds"])


@pytest.mark.parametrize("content", [b"", bytes(9), b"[1]", b"{}"])
def test_a_damaged_summary_is_written_again(tmp_path, config, out, content):
    (out / "summary.json").write_bytes(content)
    in_memory(config, out, resume=True)
    assert outcome(out) == outcome(in_memory(config, tmp_path / "whole").folder)


def test_a_finished_runs_summary_is_written_again_without_what_is_no_longer_known(config, out):
    in_memory(config, out, resume=True)
    before = outcome(out)
    (out / "summary.json").write_bytes(b"")
    for state in out.glob("clients/*/state"):  # as a run that has converged leaves none
        shutil.rmtree(state)
    in_memory(config, out, resume=True)
    del before["summary"]["metrics"]["noise_auc"], before["summary"]["metrics"]["noise_f1"]
    assert outcome(out) == before


def test_changed_validation_labels_are_refused(tmp_path):
    random = np.random.default_rng(0)
    rows, labels = random.normal(size=(30, 2)), np.arange(30) % 2
    site, right = sites(tmp_path, (rows, labels), (-rows, labels))
    table = {"clients": {"sites": [site | {"validation": right["file"]}]}, "rounds": 1}
    config = load_config(table, ["task=clean-labels", "output={report=false, baselines=false}"])
    in_memory(config, tmp_path / "run")
    sites(tmp_path, (rows, labels), (-rows, 1 - labels))
    assert_refused(config, tmp_path / "run", "the data have changed")


def test_a_runs_files_name_the_release(out):
    for name in ("run.json", "summary.json"):
        assert json.loads((out / name).read_text())["version"] == version("robfed")


def test_resuming_a_finished_run_changes_nothing(config, out):
    in_memory(config, out, resume=True)
    before = contents(out)
    in_memory(config, out, resume=True)
    assert contents(out) == before


def test_a_clients_damaged_state_stops_the_run_until_it_is_restored(tmp_path, config, out):
    (path,) = out.glob("clients/client-03/state/*/*.npz")
    whole = path.read_bytes()
    path.write_bytes(whole[:-30])
    with pytest.raises(InputError, match="is damaged"):
        in_memory(config, out, resume=True)
    assert path.read_bytes() == whole[:-30]
    path.write_bytes(whole)
    in_memory(config, out, resume=True)
    assert outcome(out) == outcome(in_memory(config, tmp_path / "whole").folder)


def test_a_client_that_has_lost_its_state_says_so(config, out, caplog):
    next(out.glob("clients/client-03/state/*/*.npz")).unlink()
    in_memory(config, out, resume=True)
    (warning,) = [message for message in caplog.messages if "no private state" in message]
    assert "client-03" in warning
