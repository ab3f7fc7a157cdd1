import subprocess
import sys

import numpy as np
import pytest

import robfed
from robfed import examples
from robfed.config.loading import load_config
from support.small import BASE, attackers, run


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("defense.max_byzantin=2", "unknown key defense.max_byzantin.*max_byzantine"),
        ("defence.rule=krum", "unknown key defence.*defense"),
        ("defense.rule=krumm", "defense.rule cannot be 'krumm'.*'krum'"),
        ("rounds=0", "rounds cannot be 0"),
        ("rounds=true", "rounds: give a number"),
        ("task.l2=inf", "task.l2 cannot be inf"),
        ("data.label_noise=1.5", "data.label_noise cannot be 1.5"),
        ("algorithm=rob-fedbob", "needs a problem with an upper level"),
        ('algorithm={kind="fedsgd", penalty=2}', "unknown key algorithm.penalty"),
        ('defense.before=["nnm"]', "needs a `rule`"),
        ("defense.max_byzantine=4", "at least 9 clients, or max_byzantine of at most 3"),
        (attackers(8, "ipm"), "no honest one"),
        (attackers(1, "imp"), "attack cannot be 'imp'"),
        ("clients.byzantine.3.count=1", "Lists are numbered|clients.byzantine"),
        ('clients={sites=[{name="a", file="a.csv", validation="a.csv"}]}', "another file"),
        ("rounds", "KEY=VALUE"),
        ("data.train=100000", "more than the 1,438 that digits has"),
        ("data.source=absent.csv", "no file .*absent.csv"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_folder(tmp_path, override, message):
    with pytest.raises(robfed.InputError, match=message):
        run(tmp_path / "out", override)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Cannot read"), (b"seed = ", "not valid TOML"), ("a=1".encode("utf-16"), "UTF-8")],
)
def test_the_command_answers_a_bad_file_with_one_line_and_status_2(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.toml").write_bytes(content)
    command = [sys.executable, "-m", "robfed", "run", "a.toml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("name", examples.names())
def test_a_printed_example_loads_as_notepad_saves_it(tmp_path, name):
    (tmp_path / "a.toml").write_text(examples.text(name), "utf-8-sig", newline="\r\n")
    assert load_config(tmp_path / "a.toml") == load_config(name)


def test_paths_count_from_the_file(tmp_path):
    (tmp_path / "a.toml").write_text('data.source = "rows.csv"\nclients.count = 2')
    assert load_config(tmp_path / "a.toml").data.source == str(tmp_path / "rows.csv")


def test_the_stored_configuration_gives_the_same_result(tmp_path):
    first = run(tmp_path / "a", "task.kind=clean-labels", "rounds=3", attackers(1, "gaussian"))
    again = robfed.run(tmp_path / "a" / "config.toml", out=tmp_path / "b", transport="memory")
    np.testing.assert_array_equal(first.model.parameters, again.model.parameters)


def test_a_dict_is_left_unchanged():
    load_config(BASE, ["data.train=5"])
    assert BASE["data"]["train"] == 400
