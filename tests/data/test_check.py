"""The check of the data: each fault is named with its column and site, and its remedy mends it."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import robfed
from robfed.cli.commands import app
from robfed.config.loading import load_config
from robfed.results import site_amendments
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_client.kit import ClientKit, read_settings
from robfed_client.privacy.policy import Policy
from robfed_client.reading import read_table
from robfed_common.data.facts import Trait
from robfed_common.data.missing_codes import missing_codes
from robfed_common.data.profile import ColumnProfile, check_profile, describe
from robfed_common.data.records_file import load_records, save_records
from robfed_common.data.settings import TableSettings
from robfed_common.errors import ProtocolError
from robfed_common.wire import codec
from robfed_server.setup.alignment import agree

ROWS = 300


def patients(seed):
    random = np.random.default_rng(seed)
    risk = random.normal(size=ROWS)
    days = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(500, size=ROWS), "D")
    table = {
        "age": random.integers(30, 90, ROWS),
        "creatinine": (1.1 + 0.25 * risk).round(2),
        "weight": random.normal(78, 16, ROWS).round(1),
        "change": random.normal(size=ROWS).round(2),
        "share": random.integers(20, 70, ROWS),
        "sex": random.integers(2, size=ROWS),
        "grade": random.integers(1, 6, ROWS),
        "smoker": random.choice(["never", "former", "current"], ROWS),
        "seen": days.strftime("%Y-%m-%d"),
        "ill": (2.5 * risk + random.logistic(size=ROWS) > 0).astype(int),
    }
    return pd.DataFrame(table)


def study(folder, tables, data=None, odd=None):
    """The last site is called `odd`, and has its own settings."""
    sites = [{"name": f"site{at}"} for at in range(len(tables) - 1)]
    sites.append({"name": "odd", **(odd or {})})
    for site, table in zip(sites, tables, strict=True):
        site["file"] = folder / f"{site['name']}.csv"
        table.to_csv(site["file"], index=False)
    return {"data": {"label": "ill", **(data or {})}, "clients": {"sites": sites}}


def dataset_of(config):
    config = load_config(config)
    return build_dataset(config, Roles.of(config.clients, config.seed))


def findings(config):
    dataset = dataset_of(config)
    return [*dataset.align(load_config(config)).warnings, *dataset.unshared_findings()]


def some(value, rows=12):
    return lambda column: column.mask(np.arange(ROWS) < rows, value)


# The column, what one site does to it, what is then said, and that site's remedy.
FAULTS = {
    "unit": ("creatinine", lambda c: c * 88.4, "factors", {"factors": {"creatinine": 1 / 88.4}}),
    "pounds": ("weight", lambda c: c * 2.2, "factors", {"factors": {"weight": 1 / 2.2}}),
    "unit around 0": ("change", lambda c: c * 10, "factors", {"factors": {"change": 0.1}}),
    "offset": ("weight", lambda c: c + 273, "factors", {"offsets": {"weight": -273}}),
    "percent": ("share", lambda c: c.astype(str) + "%", "45%", {"factors": {"share": 100}}),
    "1/2": ("sex", lambda c: c + 1, "coded 1, 2", {"recode": {"sex": {1: 0, 2: 1}}}),
    "0 to 4": ("grade", lambda c: c - 1, "coded 0, 1, 2", {"offsets": {"grade": 1}}),
    "other words": (
        "smoker",
        lambda c: c.replace("former", "ex"),
        "'ex'",
        {"recode": {"smoker": {"ex": "former"}}},
    ),
    "outcome": ("ill", lambda c: c + 1, "'2'", {"recode": {"ill": {1: 0, 2: 1}}}),
    "all 0": ("weight", lambda c: c * 0, "0 in every row", None),
    "empty": ("weight", lambda c: c * np.nan, "empty", None),
    "-999": ("creatinine", some(-999), "-999", {"missing_in": {"creatinine": [-999]}}),
    "one 9999": ("age", some(9999, 1), "9999", {"missing_in": {"age": [9999]}}),
    "99": ("age", some(99), "99", {"missing_in": {"age": [99]}}),
    "9": ("sex", some(9), "holds 9", {"missing_in": {"sex": [9]}}),
    "some 0": ("weight", some(0), "holds 0", {"missing_in": {"weight": [0]}}),
    "label -9": ("ill", some(-9), "'-9' as a class", {"missing_in": {"ill": [-9]}}),
    "leading zeros": ("share", lambda c: "0" + c.astype(str), "data.categorical", None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_one_site_is_found_and_mended(tmp_path, fault):
    name, spoil, seen, remedy = FAULTS[fault]
    tables = list(map(patients, range(3)))
    tables[-1][name] = spoil(tables[-1][name])
    [finding] = findings(study(tmp_path, tables))
    assert all(part in finding for part in (f"'{name}'", "odd", seen)), finding
    if remedy:
        assert findings(study(tmp_path, tables, odd=remedy)) == []


def test_compact_dates_become_the_same_days(tmp_path):
    tables = [patients(0), patients(0)]
    tables[1]["seen"] = tables[1]["seen"].str.replace("-", "")
    [finding] = findings(study(tmp_path, tables))
    assert "'seen' at 'odd' looks like dates" in finding
    first, odd = dataset_of(study(tmp_path, tables, {"date_format": "%Y%m%d"})).shards.values()
    assert odd.train.features["seen"].tolist() == first.train.features["seen"].tolist()


def test_an_outcome_coded_the_other_way_round_is_found_even_when_balanced(tmp_path):
    tables = list(map(patients, range(3)))
    tables[-1]["ill"] = 1 - tables[-1]["ill"]
    [finding] = findings(study(tmp_path, tables))
    assert "'creatinine' at 'odd' falls with the label" in finding


@pytest.mark.parametrize(
    ("changes", "data", "seen"),
    [
        ({"ill": lambda t: t["creatinine"]}, {}, "looks like a measurement"),
        ({}, {"labels": {"one": 1}}, "has no 'one'"),
        ({"grade": lambda t: t["grade"].map({1: "1", 2: "1,2", 3: "2,3", 4: "3"})}, {}, "'1,2'"),
        ({"grade": lambda t: t["grade"].map({1: "250.1", 2: "250.10"})}, {}, "like codes"),
        ({"grade": lambda t: t["grade"] + 10**17}, {}, "like codes"),
    ],
)
def test_a_fault_at_every_site_is_one_finding(tmp_path, changes, data, seen):
    [finding] = findings(study(tmp_path, [patients(k).assign(**changes) for k in range(2)], data))
    assert seen in finding


@pytest.mark.parametrize(
    ("values", "counts", "codes"),
    [
        ([1, 2, 7, 9], [50, 50, 2, 4], [7, 9]),
        ([-9, -8, 0, 1, 99], [3, 3, 50, 50, 3], [-9, -8, 99]),
        ([-1, *range(40)], [5] * 41, [-1]),
        ([*range(20), 5000], [5] * 21, [5000]),
        ([-1, 0, 1], [20] * 3, []),
        ([-1, 1], [20] * 2, []),
        (range(1, 10), [20] * 9, []),
        (range(-9, 100), [20] * 109, []),
        ([0, *range(900, 950)], [900, *[1] * 50], []),
    ],
)
def test_which_values_are_missing_codes(values, counts, codes):
    values = np.array(values, float)
    assert values[missing_codes(values, np.array(counts))].tolist() == codes


def test_alike_sites_give_no_finding(tmp_path):
    assert findings(study(tmp_path, [patients(k)[: 40 + 20 * k] for k in range(12)])) == []


@pytest.mark.parametrize(
    ("files", "seen"),
    [
        (["adult/adult.data"], "holds 99999"),
        (["bank-marketing/bank.csv"], "'pdays'"),
        (["wine-quality/winequality-red.csv", "wine-quality/winequality-white.csv"], "has '9'"),
    ],
)
def test_public_tables_give_one_finding_each(data_folder, files, seen):
    sites = [{"name": f"s{at}", "file": data_folder / "tabular" / f} for at, f in enumerate(files)]
    [finding] = findings({"clients": {"sites": sites}})
    assert seen in finding


def visits(seed, name="patient_id"):
    random = np.random.default_rng(seed)
    people = pd.DataFrame(random.normal(size=(50, 30)).round(2)).add_prefix("marker")
    people = people.assign(**{name: 1000 * seed + np.arange(50)}, ill=random.integers(2, size=50))
    return people.loc[people.index.repeat(5)]


@pytest.mark.parametrize(("name", "ignore"), [("patient_id", []), ("mrn", ["mrn"]), ("who", [])])
def test_rows_that_share_a_person_point_to_the_group(tmp_path, name, ignore):
    found = findings(study(tmp_path, [visits(1, name)], {"ignore": ignore}))
    assert f"data.group = '{name}'" in found[0]


def test_a_group_stays_on_one_side_of_the_split_and_at_its_site(tmp_path):
    table = visits(1)
    config = study(tmp_path, [table], {"group": "patient_id"})
    [shard] = dataset_of(config).shards.values()
    train, test = (
        set(table["patient_id"].iloc[r.numbers - 2]) for r in (shard.train, shard.held_out)
    )
    assert (len(train), len(test), train & test) == (40, 10, set())
    assert ("patient_id" in repr(shard.describe()), findings(config)) == (False, [])

    config["data"]["test"] = tmp_path / "odd.csv"
    assert "50 values of data.group are both at 'odd' and in data.test" in findings(config)[0]


def test_no_fact_that_leaves_rests_on_under_three_rows(tmp_path):
    table = patients(0).assign(
        grade=lambda t: some(7, 2)(t["grade"]), age=lambda t: some(-999, 2)(t["age"])
    )
    table["change"] = [1.5, 2.5, *[None] * (ROWS - 2)]
    table.to_csv(tmp_path / "site.csv", index=False)
    records = read_table(tmp_path / "site.csv", TableSettings())
    save_records(records, tmp_path / "saved.npz")
    profile = describe(load_records(tmp_path / "saved.npz"))
    assert profile == codec.decode_from_client(codec.encode_for_coordinator(describe(records)))
    age, change, grade = (profile.columns[at] for at in (0, 3, 6))
    assert (age.missing_codes, age.traits & Trait.MISSING_CODE) == ((), 0)
    assert (change.traits, change.magnitude, grade.codes) == (0, 0, (1, 2, 3, 4, 5))
    assert "-999" in records.inspection.findings[0]


@pytest.mark.parametrize(("name", "spoil"), [FAULTS[fault][:2] for fault in ("unit", "1/2")])
def test_sites_that_send_no_facts_are_still_compared(tmp_path, name, spoil):
    tables = list(map(patients, range(2)))
    tables[-1][name] = spoil(tables[-1][name])
    profiles = {}
    for site, shard in dataset_of(study(tmp_path, tables)).shards.items():
        bare = (ColumnProfile(*list(vars(c).values())[:6]) for c in shard.describe().columns)
        profiles[site] = replace(shard.describe(), columns=tuple(bare))
    [finding] = agree(profiles, TableSettings(), 0).warnings
    assert f"'{name}' at 'odd'" in finding


@pytest.mark.parametrize(
    "facts",
    [{"magnitude": np.nan}, {"codes": tuple(range(13))}, {"missing_codes": (np.inf,)}],
)
def test_impossible_facts_are_refused(tmp_path, facts):
    profile = dataset_of(study(tmp_path, [patients(0)])).shards["odd"].describe()
    with pytest.raises(ProtocolError):
        check_profile(replace(profile, columns=(replace(profile.columns[0], **facts),)))


@pytest.fixture
def command():
    """In this process, with the logs put back as they were."""
    log = logging.getLogger("robfed")
    handlers, level = log.handlers, log.level
    yield lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    log.handlers = handlers
    log.setLevel(level)


def test_a_finding_reaches_the_terminal_the_report_and_its_site(tmp_path, command, caplog):
    tables = [patients(0), patients(1).assign(age=lambda t: some(-999)(t["age"]))]
    study(tmp_path, tables)
    config = tmp_path / "study.toml"
    config.write_text(
        'clients.sites = [{name = "a", file = "site0.csv"}, '
        '{name = "odd", file = "odd.csv", factors = {weight = 1.01}}]'
    )
    said = "Column 'age' at 'odd' holds -999"
    assert said in command("check", config).stdout
    ran = command("run", config, "--out", tmp_path / "run", "--transport", "memory").stderr
    assert (ran.count(said), "1 finding" in ran) == (1, True)
    assert said.replace("'", "&#39;") in (tmp_path / "run/report.html").read_text()

    own, same = (
        robfed.load_model(tmp_path / "run", data=d) for d in ({"factors": {"weight": 1.01}}, {})
    )
    [site] = {
        site_amendments(tmp_path / "run", *key).name
        for key in [(None, tmp_path / "odd.csv"), ("odd", config)]
    }
    assert site == "odd"
    scaled = tables[1].assign(weight=1.01 * tables[1]["weight"])
    np.testing.assert_allclose(own.predict_proba(tables[1]), same.predict_proba(scaled))

    command("provision", config, "--host", "localhost", "--out", tmp_path / "kits")
    kit = tmp_path / "kits/clients/odd"
    assert "holds -999" in command("check", kit, "--data", tmp_path / "odd.csv").stdout
    caplog.clear()
    shard = ClientKit.with_files(read_settings(kit), tmp_path / "odd.csv", None, Policy()).shards[
        "odd"
    ]
    assert "odd.csv holds -999" in caplog.text
    expected = 1.01 * tables[1]["weight"].to_numpy()[shard.train.numbers - 2]
    np.testing.assert_allclose(shard.train.features["weight"], expected)


@pytest.fixture(scope="module")
def german(tmp_path_factory):
    """A model of day-first dates and decimal commas."""
    folder, table = tmp_path_factory.mktemp("german"), patients(0)
    table["seen"] = pd.to_datetime(table["seen"]).dt.strftime("%d/%m/%Y")
    table["weight"] *= 20.01
    table[["seen", "weight", "creatinine", "ill"]].to_csv(
        folder / "a.csv", sep=";", decimal=",", index=False
    )
    config = {"clients": {"sites": [{"name": "a", "file": folder / "a.csv"}]}}
    return robfed.run(config, out=folder / "run", transport="memory").model


def test_a_model_remembers_the_order_of_dates_and_the_decimal_mark(german, tmp_path):
    (tmp_path / "new.csv").write_text("seen;weight;creatinine\n01/02/2024;1.500;1\n")
    expected = german.predict_proba({"seen": "2024-02-01", "weight": 1500, "creatinine": 1})
    assert german.predict_proba(tmp_path / "new.csv") == pytest.approx(expected)


def test_what_a_model_remembers_does_not_override_real_numbers(german):
    row = {"seen": "2024-02-01", "weight": 1500}
    low, middle, high = (german.predict_proba(row | {"creatinine": c})[0, 1] for c in (1, 1.125, 2))
    assert low < middle < high


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ("2024-02-01,1500,1.2", None),
        ("2024-02-01,1500,97", "'creatinine' is far"),
        ("2024-02-01,1.5,1.2", "'weight' is far"),
        ("?,?,?", "mostly blank"),
        (",,\n2024-02-01,1500,1.2", "blank rows are passed over"),
    ],
)
def test_predict_warns_of_rows_unlike_those_of_training(german, tmp_path, caplog, row, warning):
    (tmp_path / "new.csv").write_text(f"seen,weight,creatinine\n2024-02-01,1500,1.2\n{row}\n")
    caplog.clear()
    german.predict(tmp_path / "new.csv")
    assert [warning in text and "row 3" in text for text in caplog.messages] == [True] * bool(
        warning
    )
