"""Kits and rows that are not what the run takes them for."""

import shutil

import pytest

from robfed.config.loading import load_config
from robfed.deployment.membership import add_member
from robfed_common.errors import InputError, RunError
from robfed_server.kit import CoordinatorKit, read_settings
from support.federation import sites, write_table
from support.harness import PATIENCE, AtRound, Federation, events, finish, tiny, wait_for


def interrupt():
    raise KeyboardInterrupt


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def federation(tmp_path):
    return Federation(load_config(sites("north") | {"rounds": 3}), tmp_path)


@pytest.fixture
def rows(tmp_path):
    return write_table(tmp_path / "rows.csv", 0)


def test_a_member_with_other_rows_and_a_new_folder_is_refused(tmp_path, federation, rows):
    edit(federation.kit("north") / "client.toml", "reconnect_wait = 3600.0", "reconnect_wait = 1")
    coordinator = federation.serve(observers=[AtRound({2: interrupt})])
    wait_for((federation.out / "run.json").exists)
    for ending in (federation.join("north", data=rows), coordinator):
        assert ending.exception(PATIENCE)
    edit(federation.kit("north") / "client.toml", "reconnect_wait = 1", "reconnect_wait = 120")
    shutil.rmtree(federation.kit("north") / "state")

    coordinator = federation.serve(resume=True)
    with pytest.raises(RunError, match="other rows than those that it began"):
        finish(federation.join("north", data=write_table(tmp_path / "other.csv", 1)))
    finish(federation.join("north", data=rows), coordinator)
    assert events(federation.out, "refused")[0]["client"] == "north"


def test_another_label_is_refused_and_another_reading_is_told(federation, rows):
    ours, theirs = federation.home / "coordinator.toml", federation.kit("north") / "client.toml"
    edit(ours, 'label = "outcome"', 'label = "age"')
    edit(ours, "missing = []", 'missing = ["-999"]\nfactors = {dose = 2}')
    coordinator = federation.serve()
    with pytest.raises(RunError, match=r"its data\.label differs"):
        finish(federation.join("north", data=rows))
    edit(theirs, 'label = "outcome"', 'label = "AGE"')
    rows.write_text(rows.read_text().replace("dose,age,outcome", "dose,outcome,age"))
    finish(federation.join("north", data=rows), coordinator)
    assert any(
        "data.factors, data.missing" in event["reason"]
        for event in events(federation.out, "warning")
    )


def test_a_label_that_changes_after_the_kits_rows_were_read_is_refused(tmp_path, rows):
    config = load_config(sites("north"), [f"data.test={rows}"])
    home = Federation(config, tmp_path).home
    edit(home / "coordinator.toml", 'label = "outcome"', 'label = "age"')
    with pytest.raises(InputError, match=r"data\.label changed"):
        CoordinatorKit.load(home)


def test_a_coordinators_kit_that_is_cut_off_anywhere_is_refused(tmp_path):
    path = Federation(tiny(tmp_path, "defense.rule=median"), tmp_path).home / "coordinator.toml"
    whole = path.read_bytes().rstrip()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=r"coordinator\.toml"):
            read_settings(path.parent)


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("clients.sites.0.name=Hôpital Nord", "unaccented letters"),
        ("data.ignore=age", r'a list, as in \["age"\]'),
        ("data.labels=age", "a table"),
        ("data.delimiter=tab", "one character"),
        ("data.classes=[1]", "entries should be at least 2"),
        ("data.test=~no-such-user/a.csv", "cannot find"),
        ("rounds=1.5", "a whole number"),
        ("network=3", "a table"),
        ("task={kind='custom', factory='make'}", r"Write FILE\.py:FUNCTION"),
    ],
)
def test_a_refusal_says_what_to_write(override, advice):
    with pytest.raises(InputError, match=advice):
        load_config(sites("north"), [override])


def test_no_new_member_gets_a_name_that_windows_reserves(tmp_path, federation):
    with pytest.raises(InputError, match="Windows takes it for a device"):
        Federation(load_config(sites("aux")), tmp_path / "other")
    with pytest.raises(InputError, match="Windows takes it for a device"):
        add_member(federation.kits, "COM1")
