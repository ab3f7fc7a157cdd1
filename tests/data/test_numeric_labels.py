"""Labels that are numbers: how they are read, stored, profiled, agreed and scored."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from robfed_client.reading import read_table
from robfed_client.reading.shards import set_aside
from robfed_common.data.digest import digest
from robfed_common.data.joining import join_records
from robfed_common.data.outcomes.numbers import Numbers
from robfed_common.data.profile import check_profile, describe
from robfed_common.data.reading_hashes import differing_keys, reading_hashes
from robfed_common.data.records import Categorical, Records
from robfed_common.data.records_file import load_records, save_records
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError, ProtocolError
from robfed_common.privacy.fixed_point import from_ring, largest_term, to_ring
from robfed_server.setup.alignment import agree

NUMBER = TableSettings(label_type="number")


def read(folder, text, schema=None, **settings):
    (folder / "rows.csv").write_text(text)
    tables = TableSettings(label_type="number", **settings)
    return read_table(folder / "rows.csv", tables, schema=schema)


def site(seed, factor=1.0, rows=200):
    random = np.random.default_rng(seed)
    columns, labels = {"age": random.normal(50, 9, rows)}, factor * random.normal(80, 12, rows)
    return Records(columns, labels, np.arange(rows), label_column="weight")


def test_a_label_is_read_like_any_column_of_numbers(tmp_path):
    text = "age;kg\n30;1.200,5\n31;-9\n32;\n33;0,25\n"
    amended = {"missing_in": {"kg": [-9]}, "factors": {"kg": 2}, "offsets": {"kg": 1}}
    records = read(tmp_path, text, **amended)
    save_records(records.take(np.array([1, 0])), tmp_path / "saved.npz")
    loaded = load_records(tmp_path / "saved.npz")
    assert records.labels.tolist() == loaded.labels.tolist()[::-1] == [2402, 1.5]
    assert (loaded.unlabelled, loaded.label_column) == (2, "kg")
    assert join_records([records, loaded]).unlabelled == 2
    assert digest(Shard(records)) != digest(Shard(replace(records, labels=records.labels + 1)))


def test_a_word_is_refused_only_where_the_label_is_needed(tmp_path):
    text = "age,weight\n30,71\n31,heavy\n32,80\n"
    with pytest.raises(InputError, match=r"row 3.*'heavy'.*data\.label"):
        read(tmp_path, text)
    schema = agree({"a": describe(site(0))}, NUMBER, 0).schema
    records = read(tmp_path, text, schema)
    assert schema.encode_features(records).shape == (3, 1)
    with pytest.raises(InputError, match=r"row 3.*'heavy'"):
        schema.encode(records)


def test_a_matrix_takes_numbers_for_labels(tmp_path):
    np.savez(tmp_path / "rows.npz", X=np.eye(3), y=[0.5, np.nan, -2])
    records = read_table(tmp_path / "rows.npz", NUMBER)
    assert (records.labels.tolist(), records.unlabelled) == ([0.5, -2], 1)


def test_a_missing_code_in_the_label_is_found(tmp_path):
    labels = [*site(0).labels.round(1), *[-999] * 5]
    records = read(tmp_path, "a,kg\n" + "".join(f"{n % 7},{y}\n" for n, y in enumerate(labels)))
    (warning,) = agree({"north": describe(records)}, NUMBER, 0).warnings
    assert "'kg' at 'north' holds -999" in warning


def test_rows_set_aside_span_the_labels_and_depend_on_the_seed():
    records = site(0)
    parts = [set_aside(records, 0.1, np.random.default_rng(seed))[1] for seed in (1, 2)]
    for part in parts:
        ranks = np.sort(records.labels).searchsorted(np.sort(part.labels))
        assert (ranks // 10).tolist() == list(range(20))
    assert set(parts[0].numbers) != set(parts[1].numbers)


def test_the_target_is_pooled_and_a_liar_is_outvoted():
    sites = {name: site(seed, rows=100 * seed) for seed, name in enumerate("abcd", 1)}
    profiles = {name: describe(records) for name, records in sites.items()}
    pooled = np.concatenate([records.labels for records in sites.values()])
    target = agree(profiles, NUMBER, 0).schema.target
    assert (target.mean, target.deviation) == pytest.approx((pooled.mean(), pooled.std()))
    aligned = agree(profiles | {"e": describe(site(5, factor=1e6))}, NUMBER, 1)
    assert aligned.schema.target.mean == pytest.approx(80, abs=2)
    assert aligned.schema.target.deviation == pytest.approx(12, abs=2)
    assert any("'weight' at 'e'" in line and "units" in line for line in aligned.warnings)


def test_a_site_with_the_other_kind_of_label_does_not_fit():
    classes = Categorical(np.arange(200, dtype=np.int32) % 2, ("no", "yes"))
    number, other = describe(site(0)), describe(replace(site(1), labels=classes))
    for settings, usual, odd in (NUMBER, number, other), (TableSettings(), other, number):
        assert list(agree({"a": usual, "b": usual, "c": odd}, settings, 1).mismatches) == ["c"]
    assert differing_keys(NUMBER, reading_hashes(TableSettings())) == ["data.label_type"]


@pytest.mark.parametrize(
    "lie", [{"mean": np.nan}, {"deviation": -1}, {"present": 3}, {"is_number": False}, {"name": ""}]
)
def test_an_impossible_target_is_refused(lie):
    profile = describe(site(0))
    with pytest.raises(ProtocolError):
        check_profile(replace(profile, target=(replace(profile.target[0], **lie),)))


def test_a_profile_has_one_target_or_classes():
    profile = describe(site(0))
    for lie in {"target": profile.target * 2}, {"classes": ("a",), "class_counts": (200,)}:
        with pytest.raises(ProtocolError):
            check_profile(replace(profile, **lie))


def scored_sites():
    random = np.random.default_rng(0)
    labels = [random.normal(shift / 2, 1, 50 * (shift + 3)) for shift in range(-2, 3)]
    return [(each, (each + random.normal(0, 0.5, len(each)))[:, None]) for each in labels]


def test_scores_and_tallies_match_scikit_learn_in_the_files_units():
    outcome, sites = Numbers(1000, 40), scored_sites()
    labels, predictions = map(np.concatenate, zip(*sites, strict=True))
    raw = 1000 + 40 * labels, 1000 + 40 * predictions[:, 0]
    expected = {
        "rmse": metrics.root_mean_squared_error(*raw),
        "mae": metrics.mean_absolute_error(*raw),
        "r2": metrics.r2_score(*raw),
    }
    tallies = [outcome.tally(*each).astype(np.float32) for each in sites]
    summed = from_ring([to_ring(tally, 1) for tally in tallies], 1, np.float32)
    assert np.max(tallies) < largest_term(1000)
    assert outcome.score(labels, predictions) == pytest.approx(expected, rel=1e-10)
    assert outcome.score_tallies(tallies, 0) == pytest.approx(expected, rel=1e-10)
    assert outcome.score_tallies([summed], 0) == pytest.approx(expected, rel=1e-10)


def test_no_tally_takes_the_scores_out_of_the_honest_range():
    outcome, sites = Numbers(0, 1), scored_sites()
    tallies, own = [outcome.tally(*each) for each in sites], [outcome.score(*s) for s in sites]
    random, size = np.random.default_rng(0), outcome.tally_size
    lies = [outcome.tally(np.zeros(3), np.full((3, 1), np.nan)), np.full(size, 1e30)]
    lies += [(random.random(size) < 0.1) * 10.0 ** random.integers(0, 30, size) for _ in range(200)]
    for lie in lies:
        scores = outcome.score_tallies([*tallies, lie], 1)
        for name in "rmse", "mae":
            assert min(s[name] for s in own) <= scores[name] <= max(s[name] for s in own)
        assert 0.7 < scores["r2"] < 0.9
    assert outcome.score_tallies(lies[:1], 0)["rmse"] is None
    assert outcome.score_tallies([], 0)["rmse"] is None
