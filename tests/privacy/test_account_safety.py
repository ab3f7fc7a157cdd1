"""What a site has spent outlasts restarts, damage and other sites on the same machine."""

import json
from dataclasses import replace

import pytest

import robfed
from robfed_client.privacy.account import Account, Charge
from robfed_client.privacy.policy import Policy
from robfed_client.site.folders import own_policy
from robfed_common.errors import InputError
from robfed_common.privacy.accounting import profile_share
from robfed_common.privacy.operations import PrivateGradient
from robfed_common.protocol.messages import Answer
from robfed_common.tasks.operations import Describe
from support.federation import command
from support.prying import BRIEFING, ZERO, ask, gate, patients, policy, study
from support.small import run

pytest.importorskip("dp_accounting")

WHOLE = PrivateGradient(ZERO, 1, 1 - profile_share(is_table=True))


@pytest.fixture
def account(tmp_path):
    path = tmp_path / "account.jsonl"
    for release in "abc":
        Account(path, Policy()).charge(Charge(release, "run", 0.25), (), 1)
    return path


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: bytes(len(text)),
        lambda text: text[:-40] + bytes(40),
        lambda text: b"",
        lambda text: text[:-9],
        lambda text: text.partition(b"\n")[2],
        lambda text: text.replace(b"0.25", b"0.05"),
        None,
    ],
    ids=["zeroed", "end zeroed", "empty", "cut", "line lost", "digit changed", "deleted"],
)
def test_a_damaged_account_stops_the_site_and_is_left_as_it_is(account, damage):
    account.write_bytes(left := damage(account.read_bytes())) if damage else account.unlink()
    with pytest.raises(InputError, match="what this site has spent is unknown"):
        Account(account, Policy()).epsilon()
    assert not damage or account.read_bytes() == left


def test_only_a_line_that_a_crash_cut_short_is_dropped(account):
    whole, spent = account.read_bytes(), Account(account, Policy()).epsilon()
    for length in (1, 11, 30, whole.index(b"\n")):
        account.write_bytes(whole + whole[:length])
        assert Account(account, Policy()).epsilon() == spent
        assert account.read_bytes() == whole


def test_a_kit_s_epsilon_is_the_total_over_restarts(provision, tmp_path):
    federation, file = provision(study("a", epsilon=4)), patients(tmp_path / "a.csv")
    assert isinstance(ask(gate(federation, "a", file), WHOLE), Answer)
    again = gate(federation, "a", file, briefing=replace(BRIEFING, run="feedbeef"))
    assert ask(again, replace(WHOLE, share=0.01)).key == "epsilon"


def test_another_out_starts_no_empty_account(provision, tmp_path, monkeypatch):
    monkeypatch.setattr("robfed_common.wire.loop.run", lambda work: work.close())
    federation, file = provision(study("a", epsilon=4)), patients(tmp_path / "a.csv")
    join = "join", federation.kit("a"), "--data", file, "--out"
    command(*join, tmp_path / "first")
    ask(gate(federation, "a", file, out=tmp_path / "first"), Describe())
    with pytest.raises(InputError, match=r"has spent is in .*first"):
        command(*join, tmp_path / "second")
    command(*join, tmp_path / "first")


def test_sites_that_share_a_policy_share_no_account_and_no_secret(provision, tmp_path):
    federation, limits = provision(study("a", "b", epsilon=4)), policy(tmp_path, epsilon=4)
    for name in "abab":
        file = patients(tmp_path / f"{name}.csv", seed=ord(name))
        assert isinstance(ask(gate(federation, name, file, policy=limits), WHOLE), Answer)
    assert len({file.read_bytes() for file in tmp_path.rglob("site.secret")}) == 2
    assert len(list(tmp_path.rglob("*.account.jsonl"))) == 2


def test_a_new_name_or_a_new_file_name_gains_no_account(tmp_path):
    limits, one, other = policy(tmp_path), tmp_path / "one.csv", tmp_path / "other.csv"
    first, second = own_policy(limits, "a", one), own_policy(limits, "b", other)
    assert first != second
    assert own_policy(limits, "a", tmp_path / "moved.csv") == first
    assert own_policy(limits, "z", one) == own_policy(limits, "b", one) == first


def test_each_site_inherits_an_account_from_before_they_were_told_apart(tmp_path):
    line = json.dumps({"format": 1, "release": "ab", "run": "cd", "cost": 0.5, "delta": 0.0})
    (tmp_path / "policy.account.jsonl").write_text(line + "\n")
    limits = policy(tmp_path)
    first, _ = own_policy(limits, "a", tmp_path / "a.csv")
    Account(first.account, first).charge(Charge("later", "run", 0.25), (), 1)
    second, _ = own_policy(limits, "b", tmp_path / "b.csv")
    assert second.account.read_text() == line + "\n"


def test_a_refusal_by_the_number_of_rows_is_paid_for(provision, tmp_path):
    federation, file = provision(study("a", epsilon=4)), patients(tmp_path / "a.csv")
    site = gate(federation, "a", file, policy=policy(tmp_path, min_rows=999), briefing=None)
    assert not (account := tmp_path / "policy.account.jsonl").exists()
    assert ask(site, Describe()).key == "min_rows"
    assert Account(account, Policy()).epsilon() > 1


@pytest.mark.slow
def test_other_rows_are_noticed_with_no_hash_and_no_state(provision, tmp_path):
    federation = provision(study("a", epsilon=4) | {"rounds": 1})
    kit, limits = federation.kit("a"), policy(tmp_path, epsilon=50)
    joining = ["--data", patients(tmp_path / "a.csv"), "--policy", limits, "--out"]
    processes = federation.serve(), federation.join("a", *joining, tmp_path / "first")
    assert [each.wait(120) for each in processes] == [0, 0]
    patients(tmp_path / "a.csv", 200)
    federation.serve("--resume")
    with pytest.raises(InputError, match="other rows"):
        command("join", kit, *joining, tmp_path / "second")
    assert "says that it has other rows" in federation.lines("events")[-1]["reason"]


def test_a_finished_run_leaves_no_secret(tmp_path):
    run(tmp_path, "privacy.epsilon=8", "privacy.secure_sums=true", "rounds=1")
    left = {file.name for file in tmp_path.glob("clients/*/*")}
    assert "account.jsonl" in left
    assert all(name.startswith("account.jsonl") for name in left)


def test_a_site_too_small_to_name_a_class_is_not_shown_up_by_a_refusal(tmp_path):
    config = study("a", "b", epsilon=2) | {"rounds": 2}
    for site, rows in zip(config["clients"]["sites"], (999, 4), strict=True):
        site["file"] = str(patients(tmp_path / site["file"], rows))
    result = robfed.run(config, out=tmp_path / "run", transport="memory")
    assert "excluded" not in {client["status"] for client in result.summary["clients"]}

    del config["clients"]["sites"][0]
    with pytest.raises(InputError, match="No site names a class"):
        robfed.run(config, out=tmp_path / "alone", transport="memory")
