"""Under differential privacy, a row changes nothing of how the other rows are read."""

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import robfed
from robfed.config.loading import load_config
from robfed.simulation.checking import findings
from robfed.simulation.dataset import build_dataset
from robfed.simulation.roles import Roles
from robfed_client.privacy.private_profile import private_profile
from robfed_client.reading import read_table
from robfed_client.reading.by_row import read_by_row
from robfed_client.reading.by_row.comparison import differences
from robfed_client.site.joining import open_kit
from robfed_common.data.digest import digest
from robfed_common.data.records import as_numbers, as_words
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_server.privacy.private_scales import with_pooled_scales
from support.prying import patients, study

NAMES = ["age", "level", "town", "seen", "outcome"]
ODD = [
    *("", "?", "-", "7", "40,5", "40.5", "1.234", "1,234", "1.234,5", "5%", "$5", "inf", "1e999"),
    *("Bern", "Zürich", "01/02/2024", "13/01/2024", "01/13/2024", "2024-01-02", "0001-01-01 00:00"),
    *("ill", "well", "outcome", "age", "Total", "[kg]", "#UNCALCULATED!", "x" * 600, "a\x07b"),
]
CELLS = st.sampled_from([cell.encode() for cell in ODD]) | st.sampled_from(
    ["Genève".encode("cp1252"), b'"open', b'"a,b;c"', b'"40,5"', b"\x81\0\xff", b"9" * 140_000]
)
LINES = st.lists(CELLS, min_size=5, max_size=5) | st.lists(CELLS, min_size=1, max_size=7)


def cells_of(records, without=None):
    """Returns all that is read of each row, but for the one with that number."""
    columns = [*records.features.values(), records.labels]
    readings = []
    for column in columns:
        words = as_words(column)
        readings.append([words.values[code] if code >= 0 else None for code in words.codes])
        readings.append([None if np.isnan(value) else value for value in as_numbers(column)])
    rows = zip(records.numbers, *readings, strict=True)
    return list(records.features), [row[1:] for row in rows if row[0] != without]


@settings(max_examples=200)
@given(
    st.lists(LINES, max_size=5),
    LINES,
    st.integers(0, 5),
    st.sampled_from([",", ";", "\t"]),
    st.booleans(),
    st.sampled_from(
        [
            {},
            {"decimal": ","},
            {
                "where": "log(age) > 1 or town != 'bern' or missing(seen)",
                "derive": {"a": "1 / (level - 7)", "b": "town if age > 9 else cut(seen, [5])"},
            },
            {"derive": {"a": "age == level", "b": "seen", "c": "level if town == 7 else 0.5"}},
            {"encoding": "utf-8", "date_format": "%d/%m/%Y"},
            {"categorical": ["town"], "factors": {"level": 1e30}, "missing": [7]},
            {"group": "town", "scales": {"age": [50, 10]}, "recode": {"level": {"Bern": 1.125}}},
        ]
    ),
)
def test_one_line_changes_no_other(tmp_path_factory, body, line, at, delimiter, has_header, keys):
    path, at = tmp_path_factory.getbasetemp() / "site.csv", min(at, len(body))
    layout = {} if has_header else {"columns": NAMES, "header": False, "delimiter": delimiter}
    tables = TableSettings(label="outcome", **layout, **keys)

    def read(lines):
        lines = [[name.encode() for name in NAMES]] * has_header + lines
        path.write_bytes(b"\n".join(map(delimiter.encode().join, lines)))
        return read_by_row(path, tables)

    larger = read([*body[:at], line, *body[at:]])
    assert cells_of(larger, without=at + 1 + has_header) == cells_of(read(body))


def test_one_row_of_a_workbook_changes_no_other(tmp_path):
    def read(rows):
        book = openpyxl.Workbook()
        for row in [NAMES, *rows]:
            book.active.append(row)
        book.save(tmp_path / "site.xlsx")
        return cells_of(read_by_row(tmp_path / "site.xlsx", TableSettings(label="outcome")))

    body = [[40, 1.234, "Bern", "01/02/2024", "ill"], ["1.234", "1,234", 7, None, "well"]]
    names, rows = read(body)
    for row in ["40,5", "word", 1.5, "13/01/2024", "ill"], [1, "=A2", 3, 4, "ill", 6], NAMES:
        more_names, more_rows = read([*body, row])
        assert (more_names, more_rows[:2]) == (names, rows)


def test_a_matrix_loses_only_its_unusable_rows(tmp_path):
    np.savez(tmp_path / "site.npz", X=[[1, 2], [np.nan, 3], [4, 1e99], [5, 6]], y=list("abab"))
    assert read_by_row(tmp_path / "site.npz", TableSettings()).features.tolist() == [[1, 2], [5, 6]]


def test_a_kits_label_cannot_make_a_row_the_header(tmp_path):
    (tmp_path / "site.csv").write_text("40,Bern,well\n" * 30 + "41,Anna Meier,ill\n")
    for label in "ill", "well":
        with pytest.raises(Exception, match=f"no column '{label}'.* has 'column_1'"):
            read_by_row(tmp_path / "site.csv", TableSettings(label=label))


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("adult/adult.data", {}),
        ("heart-disease/processed.switzerland.data", {"labels": {2: 1, 3: 1, 4: 1}}),
        ("heart-disease/processed.va.data", {"label": "column_14"}),
        ("bank-marketing/bank.csv", {"label": "y"}),
        ("wine-quality/winequality-red.csv", {"label": "quality", "decimal": "."}),
    ],
)
def test_ordinary_files_are_read_as_usual(data_folder, file, keys):
    path, tables = data_folder / "tabular" / file, TableSettings(**keys)
    assert digest(Shard(read_by_row(path, tables))) == digest(Shard(read_table(path, tables)))


def test_the_operator_is_told_what_is_read_otherwise(tmp_path):
    path, tables = tmp_path / "site.csv", TableSettings(label="y")
    rows = [f"1.{k + 100};0,{k};{k + 1:02}/03/2024;{'ab'[k % 2]}\n" for k in range(28)]
    path.write_text("pay;dose;seen;y\n" + "".join(rows) + "Total;;;28\n")
    told = list(differences(path, tables, read_by_row(path, tables)))
    for start in "has row 30 (1 such", "'pay', row 2: under", "'seen', row 2: under":
        assert sum(start in finding for finding in told) == 1
    path.write_text("pay;dose;seen;y\n" + "".join(rows))
    tables = TableSettings(label="y", decimal=",", date_format="%d/%m/%Y")
    assert not [
        each for each in differences(path, tables, read_by_row(path, tables)) if "priv" in each
    ]


def profile_of(path, cells, seed, deviation=3.0):
    """Returns the noisy profile of a column of those cells, and the true counts behind it."""
    path.write_text("x,y\n" + "".join(f"{cell},a\n" for cell in cells))
    tables, random, true = (
        TableSettings(label="y", classes=["a", "b"]),
        np.random.default_rng(seed),
        [],
    )

    def release(question, counts, further, bound):
        true.extend([*counts[2:], *further])
        both = np.concatenate([counts, further])
        return both + random.normal(0, deviation, len(both)), deviation

    return private_profile(read_by_row(path, tables), tables, release, 1e-6, 1), true


def test_the_noise_decides_a_columns_kind(tmp_path):
    def share_of_numbers(cells):
        profiles = (profile_of(tmp_path / "site.csv", cells, seed)[0] for seed in range(100))
        return np.mean([profile.columns[0].is_number for profile in profiles])

    tie = ["5"] * 40 + ["word"] * 40
    assert sum(profile_of(tmp_path / "site.csv", tie, 0)[1]) == 80  # each person counts once
    # One more row moves the odds only as far as two normal noises of 3 allow.
    assert share_of_numbers(tie) == pytest.approx(0.5, abs=0.12)
    assert share_of_numbers([*tie, "word"]) == pytest.approx(stats.norm.sf(18**-0.5), abs=0.12)
    assert share_of_numbers([""] * 80 + ["word"]) == share_of_numbers(["5"] * 80 + ["word"]) == 1
    assert share_of_numbers(["word"] * 80 + ["5"]) == 0


def test_a_site_too_small_to_name_a_category_follows_the_others(tmp_path):
    def kinds(*sites):
        own = {k: profile_of(tmp_path / "site.csv", cells, k)[0] for k, cells in enumerate(sites)}
        return [each.columns[0].is_number for each in with_pooled_scales(own, 0).values()]

    assert kinds(["word"] * 80, ["word"] * 4, ["word"] * 6) == [False, False, False]
    assert kinds(["word"] * 80, ["5"] * 80) == [False, True]


@pytest.mark.parametrize("transport", ["memory", pytest.param("grpc", marks=pytest.mark.slow)])
def test_a_rehearsal_reads_what_the_deployed_site_would(provision, tmp_path, transport):
    pytest.importorskip("dp_accounting")
    odd = "pending,0.5,east,ill", "0.1,0.2,east,ill,one cell more", "0.3,0.1,west,unheard-of"
    table = study("a", "b", epsilon=50) | {"rounds": 2, "output": {"report": False}}
    for site in table["clients"]["sites"]:
        site["file"] = str(file := patients(tmp_path / site["file"], more=odd))
    deployed = open_kit(provision(table).kit("b"), data=file).shards["b"]
    config = load_config(table)
    rehearsed = build_dataset(config, Roles.of(config.clients, config.seed)).shards["b"]
    rehearsed.save(tmp_path / "rows")  # as for a client's process
    assert digest(deployed) == digest(rehearsed) == digest(Shard.load(tmp_path / "rows"))

    del table["data"]["test_fraction"]
    table["clients"]["byzantine"] = [{"attack": "ipm", "after": 100}]
    summary = robfed.run(table, out=tmp_path / "run", transport=transport).summary
    assert {client["status"] for client in summary["clients"]} == {"ok"}
    assert summary["metrics"]["auc"] > 0.9
    assert summary["baselines"]
    assert any("stands among numbers" in warning for warning in summary["warnings"])
    assert any("stands among numbers" in each for each in findings(load_config(table)))
