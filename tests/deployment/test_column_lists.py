"""The coordinator finds the columns that each site offers, and no more."""

import asyncio
import json

import pandas as pd
import pytest

from robfed_client.kit import read_settings
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.site.listing import offered_columns
from robfed_client.site.sent import sent_by_run
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.transport.column_lists import ColumnLists
from support.federation import command
from support.lasting import Lasting
from support.staying_sites import study, toml

KINDS = {"dose": "numbers", "seen": "dates", "ward": "categories", "outcome": "categories"}


@pytest.fixture
def file(tmp_path):
    rows = {"dose": range(30), "seen": "2024-03-15", "ward": ["A", "B"] * 15, "hiv": [0, 1] * 15}
    rows |= {"name": "Ann", "blank": None, "stray": [*range(29), "high"], "outcome": "ill"}
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


@pytest.fixture
def offered(provision, file):
    kit = read_settings(
        provision(study("a", "b", data={"label": "outcome", "use": ["dose"]})).kit("a")
    )
    return lambda **policy: offered_columns(kit, Policy(**policy), file)


def test_a_site_lists_only_what_its_policy_or_else_its_kit_offers(offered):
    assert offered(columns=[*KINDS, "name", "absent"]) == KINDS
    assert offered(columns=["blank", "stray"]) == {"blank": "unknown", "stray": "unknown"}
    assert offered(columns=["dose", "ward"], group="ward") == {"dose": "numbers"}
    assert offered() == {"dose": "numbers", "outcome": "categories"}
    assert offered(ask_first=True) == {}


def test_a_file_with_no_header_lists_nobodys_cells(offered, file):
    file.write_text("Ann Berg,HIV positive,ill\n" + "Bo Lund,negative,well\n" * 5)
    with pytest.raises(RefusedError, match="has a header"):
        offered()


def test_a_policy_goes_by_the_file_s_names_and_a_list_by_the_plan_s(offered):
    data = {"rename": {"ward": "unit", "hiv": "ward"}, "missing_in": {"stray": ["high"]}}
    assert offered(columns=["ward", "stray"], data=data) == {
        "unit": "categories",
        "stray": "numbers",
    }


def test_under_differential_privacy_no_row_changes_the_list(offered, file):
    policy = {"columns": list(KINDS), "epsilon": 1, "data": {"factors": {"dose": 2}}}
    expected = KINDS | {"seen": "unknown", "ward": "unknown"}
    assert offered(**policy) == expected
    header = file.read_text().splitlines()[0]
    for rows in ("", '1,2,3,4,5,6,7,8\n"open,quote\nx,y\n'):
        file.write_text(f"{header}\n{rows}")
        assert offered(**policy) == expected


def test_a_configuration_s_files_are_listed(file, tmp_path, capsys):
    pd.read_csv(file).drop(columns="seen").assign(hiv="no").to_csv(tmp_path / "b.csv", index=False)
    sites = [{"name": name, "file": f"{name}.csv"} for name in "ab"]
    command("columns", toml(tmp_path / "study.toml", {"clients": {"sites": sites}}))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[:5] == [
        *("dose numbers all 2", "seen dates a", "ward categories all 2"),
        *("hiv numbers a", "hiv categories b"),
    ]


def test_what_a_site_says_is_checked_and_made_safe():
    def listed(name, kind="numbers"):
        return pb.ColumnList(site="honest", columns=[pb.Column(name=name, kind=kind)])

    sent = {"a": listed("x\x1b[2J\n"), "b": listed("x", "\x1b"), "c": listed("x" * 501)}
    sent["d"] = pb.ColumnList(problem="\x1b" + "x" * 999)
    lists = ColumnLists(lambda name: "it is offline")
    lists.receive("e", listed("not yet due"))

    def answer():
        for name, each in sent.items():
            lists.receive(name, each)
            lists.receive(name, listed("a second thought"))

    a, b, c, d, e = asyncio.run(lists.gather("abcde", answer))
    assert (a.site, [column.name for column in a.columns]) == ("a", [r"x\x1b[2J\n"])
    assert b.problem == c.problem == "it sent a list of the wrong form"
    assert d.problem.isprintable()
    assert len(d.problem) < 210
    assert (e.problem, list(e.columns)) == ("it is offline", [])


@pytest.mark.slow
def test_a_coordinator_that_stays_asks_its_sites_afresh(provision, caplog, capsys):
    lasting = Lasting(provision)
    federation = lasting.federation
    lasting.serve()
    lasting.join("a")
    lasting.until_presence("a", "connected")
    words = dict.fromkeys(["ward", "fever", "outcome"], "categories")
    assert lasting.queue.columns() == {"a": {"dose": "numbers", "age": "numbers", **words}}
    assert "b lists no columns: it is offline" in caplog.text

    toml(federation.folder / "a.toml", {"columns": ["age"]})
    command("queue", "columns", federation.home, "--json")
    assert json.loads(capsys.readouterr().out)["sites"] == {"a": {"age": "numbers"}}
    (sent,) = sent_by_run(federation.kit("a") / "sent.jsonl")
    assert sent.contents[-1] == {"age": "numbers"}

    (federation.folder / "a.csv").write_text('age,x\n"secret,1\n')
    assert lasting.queue.columns() == {}
    assert "secret" not in caplog.text
