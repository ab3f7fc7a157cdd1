"""What a site's own policy and a new kit keep at the site."""

import json
import stat

import numpy as np
import pytest

from robfed_client.privacy.policy import RefusedError, read_policy
from robfed_client.site.checking import check_file
from robfed_client.site.joining import open_kit
from robfed_common.errors import InputError
from robfed_common.protocol.messages import Answer, Call, Refusal
from robfed_common.tasks.operations import Describe
from robfed_common.training.operations.first_order import LowerGradient
from support.federation import PATIENCE, command
from support.prying import (
    AGE,
    DOSE,
    ISOLATION,
    ZERO,
    ask,
    gate,
    gradient_at,
    patients,
    policy,
    study,
)
from support.small import run


def recovered_row(site):
    """A huge weight on a category changes the residual of its one row, and of no other."""
    singled_out = ZERO + 50 * np.eye(6)[ISOLATION]
    before, after = (ask(site, gradient_at(model)).vectors[0] for model in (ZERO, singled_out))
    return (after - before)[:2] / (after - before)[ISOLATION]


@pytest.mark.parametrize(
    ("keys", "least"), [({"min_rows": 50}, 50), ({"min_rows": 50, "min_batch": 8}, 8)]
)
def test_a_minibatch_may_not_single_out_rows(provision, tmp_path, keys, least):
    federation, file = provision(study("a", "b")), patients(tmp_path / "a.csv")
    site = gate(federation, "a", file, policy=policy(tmp_path, **keys))
    assert isinstance(site.reply(Call(2, 0, gradient_at(ZERO), batch_size=least)), Answer)
    assert site.reply(Call(3, 0, gradient_at(ZERO), batch_size=least - 1)).key == "min_batch"


def test_the_rows_with_no_category_do_not_stand_out_in_place_of_the_rare_one(provision, tmp_path):
    """The intercept's gradient, less those of all categories, is the residual of such rows."""
    site = gate(provision(study("a", "b")), "a", patients(tmp_path / "a.csv"))
    *_, east, isolation, west, intercept = ask(site, gradient_at(ZERO)).vectors[0]
    assert isolation == 0
    assert intercept - east - west == pytest.approx(0, abs=1e-12)


def test_the_operator_is_told_of_lone_rows_unless_the_replies_are_masked(provision, tmp_path):
    flag = "implant", lambda at: int(at == 7)
    file = patients(tmp_path / "a.csv", more=["0.1,0.2,,dead"], first=flag)
    for privacy, expected in ({}, 1), ({"secure_sums": True}, 0):
        found = check_file(
            provision(study("a", "b", **privacy)).kit("a"), file, None, None
        ).findings
        assert sum("In 'implant', 'ward', 'outcome', fewer than 3" in f for f in found) == expected


def test_a_rare_category_gives_its_row_away_only_from_a_kit_with_no_least_count(
    provision, tmp_path
):
    federation, file = provision(study("a", "b")), patients(tmp_path / "a.csv")
    site = gate(federation, "a", file)
    assert "isolation" not in repr(ask(site, Describe()))
    assert not recovered_row(site).any()

    settings = federation.kit("a") / "client.toml"
    settings.write_text(settings.read_text().replace("min_count = 3\n", "min_count = 1\n"))
    assert recovered_row(gate(federation, "a", file)) == pytest.approx([AGE, DOSE], rel=1e-3)
    guarded = gate(federation, "a", file, policy=policy(tmp_path, min_count=3))
    assert not recovered_row(guarded).any()


@pytest.mark.parametrize("column", ["name", "who"])
@pytest.mark.parametrize("visits", [2, 5])
def test_names_stay_at_the_site(provision, tmp_path, caplog, column, visits):
    file = patients(tmp_path / "a.csv", first=(column, lambda at: f"Person {at // visits}"))
    profile = ask(gate(provision(study("a", "b")), "a", file), Describe())
    assert "Person" not in repr(profile)
    assert f"Column '{column}' could identify people" in caplog.text


def test_a_tiny_site_is_warned(provision, tmp_path, caplog):
    gate(provision(study("a", "b")), "a", patients(tmp_path / "a.csv", 5))
    assert "the replies give its rows away" in caplog.text


@pytest.mark.parametrize(
    ("key", "refusing", "allowing"),
    [
        ("columns", ["age", "ward", "outcome"], ["AGE", "dose", "ward", "outcome"]),
        ("columns", ["age", "dose", "ward"], ["age", "dose", "ward", "outcome", "more"]),
        ("tasks", ["clean-labels"], ["classify"]),
        ("min_rows", 302, 301),
        ("min_count", 200, 100),
        ("secure_group", 2, 1),
        ("epsilon", 1.0, None),
    ],
)
def test_each_key_refuses_by_name(provision, tmp_path, key, refusing, allowing):
    federation, file = provision(study("a", "b")), patients(tmp_path / "a.csv")
    with pytest.raises(RefusedError, match=f"`{key}`"):
        gate(federation, "a", file, policy=policy(tmp_path, **{key: refusing}))
    limits = policy(tmp_path, **({key: allowing} if allowing else {}))
    assert ask(gate(federation, "a", file, policy=limits), Describe()).rows == 301


@pytest.mark.parametrize(
    "trick", [{"skip_rows": 1, "header": True, "label": "ill"}, {"missing_in": {"age": [1.25]}}]
)
def test_a_kit_cannot_change_what_cells_mean(provision, tmp_path, trick):
    federation, file = provision(study("a", "b", data=trick)), patients(tmp_path / "a.csv")
    with pytest.raises(RefusedError, match="`data`"):
        gate(federation, "a", file, policy=policy(tmp_path, min_count=3))
    open_kit(
        federation.kit("a"), data=file, policy=policy(tmp_path, min_count=3, data=trick)
    ).runtime(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        *("min_row = 3", "min_rows = -1", "epsilon = nan", "tasks = 3", "["),
        *("secure_group = true", "epsilon = true", "min_rows_per_term = true"),
        pytest.param(f"group = 0x{'f' * 5000}", id="a huge number"),
    ],
)
def test_a_mistaken_policy_is_an_error(provision, tmp_path, text):
    (limits := tmp_path / "policy.toml").write_text(text)
    with pytest.raises(InputError, match=r"policy\.toml"):
        gate(provision(study("a", "b")), "a", patients(tmp_path / "a.csv"), policy=limits)


def test_an_operation_that_declares_nothing_is_refused(provision, tmp_path, monkeypatch):
    site = gate(provision(study("a", "b")), "a", patients(tmp_path / "a.csv"))
    monkeypatch.setattr(LowerGradient, "reveals", None)
    assert isinstance(ask(site, gradient_at(ZERO)), Refusal)


def test_a_preview_spells_out_what_would_leave(provision, tmp_path, capsys):
    kit, file = provision(study("a", "b")).kit("a"), patients(tmp_path / "a.csv")
    command("join", kit, "--data", file, "--preview")  # no coordinator is running
    shown = capsys.readouterr().out
    assert all(word in shown for word in ("301", "'ill'", "'dose'", "'east'", "'west'", "no noise"))
    assert "hash of its rows" in shown
    assert "isolation" not in shown
    assert not (kit / "sent.jsonl").exists()


def previewed(capsys, kit, file, *options):
    capsys.readouterr()
    command("join", kit, "--data", file, "--preview", *options)
    return capsys.readouterr().out


def test_a_noisy_preview_shows_the_figures_that_will_be_sent(provision, tmp_path, capsys):
    pytest.importorskip("dp_accounting")
    federation = provision(study("a", "b", data={"group": "who"}, epsilon=3.0, secure_sums=True))
    file = patients(tmp_path / "a.csv", 999, first=("who", lambda at: f"p{at // 2}"))
    limits = policy(tmp_path, group="who", epsilon=3.1)
    shown = previewed(capsys, federation.kit("a"), file, "--policy", limits)
    assert all(text in shown for text in ("site.secret", "not masked", "ε = 0 of a total of 3.1"))
    assert not any(text in shown for text in ("hash of its rows", "cells", "no room"))

    sent = ask(gate(federation, "a", file, policy=limits), Describe())
    assert f"persons, by 'who': about {sent.rows}." in shown
    assert f"'ill', in about {sent.class_counts[0]} persons" in shown
    other = patients(tmp_path / "b.csv", 997, first=("who", lambda at: f"p{at // 2}"))
    assert "no room" in previewed(capsys, federation.kit("a"), other, "--policy", limits)


def test_the_check_says_what_a_policy_would_withhold_or_refuse(provision, tmp_path, capsys):
    kit = provision(study("a", "b")).kit("a")
    file = patients(tmp_path / "a.csv", first=("town", lambda at: f"t{min(at // 5, 1)}"))
    check, before = ("check", kit, "--data", file), sorted(kit.iterdir())
    command(*check)
    assert "'town'" not in (shown := capsys.readouterr().out)
    assert "'ward': categories that fewer than 3 rows hold" in shown
    command(*check, "--policy", policy(tmp_path, min_count=6))
    assert "'town': categories that fewer than 6 rows hold" in capsys.readouterr().out
    with pytest.raises(RefusedError, match="`columns`"):
        command(*check, "--policy", policy(tmp_path, columns=["age", "ward", "town", "outcome"]))
    assert "does not list 'dose'" in capsys.readouterr().out
    assert sorted(kit.iterdir()) == before


def test_the_check_does_not_refuse_a_column_that_is_withheld(provision, tmp_path, capsys):
    file = patients(tmp_path / "a.csv", 3000, first=("name", lambda at: f"Person {at}"))
    command("check", provision(study("a", "b")).kit("a"), "--data", file)
    assert "'name' could identify people" in capsys.readouterr().out


@pytest.mark.slow
def test_a_refusal_is_named_at_both_ends_and_is_no_offence(provision, tmp_path):
    names = "abcd"
    federation = provision(study(*names) | {"rounds": 2, "defense": {"max_byzantine": 1}})
    files = [patients(tmp_path / f"{name}.csv", seed=ord(name)) for name in names]
    strict = "--policy", policy(tmp_path, min_rows=1000)
    processes = [
        federation.join(name, "--data", file, *strict * (name == "a"))
        for name, file in zip(names, files, strict=True)
    ]
    processes.append(federation.serve())
    assert [process.wait(PATIENCE) for process in processes] == [1, 0, 0, 0, 0]
    summary = federation.summary()
    assert "`min_rows`" in processes[0].log.read_text()
    assert "`min_rows`" in summary["clients"][0]["reason"]
    assert summary["budget_left"] == 1

    def sent(name):
        lines = (federation.kit(name) / "sent.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    assert {entry["reply"] for entry in sent("a")} == {"Refusal"}
    assert sent("b")[0]["content"]["rows"] == 301
    assert [entry["exchange"] for entry in sent("b")] == [*range(1, summary["exchanges"] + 1)]


def test_a_finished_run_keeps_no_single_reply(tmp_path):
    result = run(tmp_path / "run", "task.kind=clean-labels", "data.validation=80", "rounds=3")
    checkpoint = result.folder / "checkpoint.npz"
    with np.load(checkpoint) as arrays:
        assert not [name for name in arrays if "client-" in name or "audit" in name]
    for path in (checkpoint, *result.folder.glob("clients/*/state/*/*.npz")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("min_rows =\u00a020", "a no-break space"),
        ("tasks = []\r\ngroup = \u201cid\u201d", "a left double quotation mark"),
    ],
)
def test_a_policy_that_was_saved_wrongly_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "policy.toml").write_bytes(text.encode())
    with pytest.raises(InputError, match=cause):
        read_policy(file)
