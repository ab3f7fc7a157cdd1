"""A kit that would read other cells than the site means, or lead it outside its folder."""

import os

import pytest
import tomli_w

from robfed_client.privacy.own_reading import FILE_KEYS
from robfed_client.privacy.policy import RefusedError
from robfed_client.site.folders import SITES_FILE, own_policy
from robfed_client.site.joining import open_kit
from robfed_common.errors import InputError
from robfed_common.tasks.operations import Describe
from support.federation import command
from support.prying import ask, gate, patients, policy, study

ALLOWED = ["age", "dose", "ward", "outcome"]
READINGS = {
    "columns": ["dose", "age", "unused", "ward", "outcome"],
    "header": False,
    "header_rows": 2,
    "skip_rows": 1,
    "sheet": "other",
    "encoding": "utf-16",
    "delimiter": ";",
    "decimal": ",",
    "date_format": "%Y%m%d",
    "missing": ["1.25"],
    "rename": {"hiv": "years"},
    "recode": {"ward": {"west": "east"}},
    "missing_in": {"age": ["1.25"]},
    "factors": {"age": 2},
    "offsets": {"age": 2},
}


@pytest.fixture
def file(tmp_path):
    return patients(tmp_path / "a.csv", first=("hiv", lambda at: ("hiv+", "hiv-")[at % 2]))


@pytest.mark.parametrize("key", sorted(FILE_KEYS & READINGS.keys()))
def test_only_the_policy_says_how_the_file_is_read(provision, tmp_path, file, caplog, key):
    federation = provision(study("a", data={"ignore": ["hiv"], key: READINGS[key]}))
    with pytest.raises(RefusedError, match=rf"sets data\.{key}, which"):
        gate(federation, "a", file, policy=policy(tmp_path, columns=ALLOWED))
    assert key in caplog.text  # with the lines that would approve it


def test_the_policy_s_names_win_over_the_kit_s(provision, tmp_path, file):
    kit = {"header": True, "columns": READINGS["columns"], "use": ["dose"]}
    own = {"header": True, "columns": ["hiv", *ALLOWED], "factors": {"dose": 1000}}
    limits = policy(tmp_path, columns=ALLOWED, data=own)
    site = gate(provision(study("a", data=kit)), "a", file, policy=limits, briefing=None)
    (dose,) = ask(site, Describe()).columns
    assert dose.deviation == pytest.approx(1000, rel=0.2)


@pytest.mark.parametrize("stay", [[], ["--stay"]])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        *((name, os.symlink) for name in ("sent.jsonl", "account.jsonl.lock", "state/00/2.npz")),
        ("rows/a", os.symlink),
        ("masks.jsonl", os.link),
        ("sent.jsonl", lambda _, path: os.mkfifo(path)),
    ],
)
def test_a_kit_with_a_link_is_refused(provision, tmp_path, file, name, make, stay):
    kit, outside = provision(study("a")).kit("a"), tmp_path / "precious.txt"
    outside.write_text("precious")
    (kit / name).parent.mkdir(parents=True, exist_ok=True)
    make(outside, kit / name)
    with pytest.raises(InputError, match="could lead outside the kit"):
        command("join", kit, "--data", file, *stay)
    assert outside.read_text() == "precious"


def test_the_operator_s_own_links_are_followed(provision, file, capsys):
    kit = provision(study("a")).kit("a")
    (kit / "rows.csv").symlink_to(file)
    command("join", kit, "--data", kit / "rows.csv", "--preview")
    assert "301" in capsys.readouterr().out


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 1}])
def test_a_kit_attacks_with_a_site_s_rows_only_if_told_to(provision, file, capsys, privacy):
    settings = provision(study("a", **privacy)).kit("a") / "client.toml"
    attack = '[attack]\nattack = "bit-flip"\n\n[end]'
    settings.write_text(settings.read_text().replace("[end]", attack))
    join = "join", settings.parent, "--data", file, "--preview"
    with pytest.raises(InputError, match="adds no noise"):
        command(*join)
    with pytest.raises(InputError, match="set to attack"):
        command("check", settings.parent, "--data", file)
    command(*join, "--attack", "bit-flip")
    shown = capsys.readouterr().out
    assert "keeps to no limit" in shown
    assert "ε" not in shown


@pytest.mark.parametrize(
    ("privacy", "limits"), [({}, {"columns": ALLOWED}), ({"epsilon": 1}, {"epsilon": 1})]
)
def test_a_kit_cannot_call_any_column_the_person(provision, tmp_path, file, privacy, limits):
    """Whole groups are held out, so the training rows would be those of one value of `hiv`."""
    federation = provision(study("a", data={"group": "hiv", "test_fraction": 0.4}, **privacy))
    with pytest.raises(RefusedError, match="`group`"):
        open_kit(federation.kit("a"), data=file, policy=policy(tmp_path, **limits)).runtime(
            tmp_path
        )
    agreed = policy(tmp_path, **limits, group="hiv")
    assert open_kit(federation.kit("a"), data=file, policy=agreed).refusal is None


def test_a_kit_cannot_make_names_the_label(provision, tmp_path):
    file = patients(tmp_path / "a.csv", first=("name", lambda at: f"Person {at % 20}"))
    federation = provision(study("a", data={"label": "name"}))
    with pytest.raises(RefusedError, match="label is a personal column"):
        gate(federation, "a", file, policy=policy(tmp_path, min_count=5), briefing=None)


def test_a_list_of_sites_cannot_lead_outside_its_folder(tmp_path, file):
    """The page of `join --web` starts a policy whose account is in the kit, by default."""
    (kit := tmp_path / "kit").mkdir()
    (kit / "site-2-x").mkdir()
    sites = [{"names": ["other"]}, {"names": ["x/../../outside", "a"]}]
    (kit / SITES_FILE).write_text(tomli_w.dumps({"format": 1, "sites": sites}))
    with pytest.raises(InputError, match="names"):
        own_policy(policy(tmp_path, account=str(kit / "account.jsonl")), "a", file)


@pytest.mark.parametrize("name", [SITES_FILE, "account.jsonl", "masks.jsonl"])
def test_an_invitation_brings_none_of_the_site_s_own_records(provision, name):
    kit = provision(study("a"), "--invite").kit("a")
    (kit / name).touch()
    with pytest.raises(InputError, match="no new invitation"):
        command("member", "request", kit)
