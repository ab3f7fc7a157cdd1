from dataclasses import replace

import numpy as np
import pytest

from robfed_common.data.profile import ColumnProfile, Profile, check_profile, describe
from robfed_common.data.records import Categorical, Records
from robfed_common.data.settings import TableSettings
from robfed_common.errors import InputError, ProtocolError
from robfed_server.setup.alignment import CATEGORY_QUOTA, CLASS_QUOTA, agree

DEFAULTS = TableSettings()


def number(mean=50.0, deviation=10.0, name="age", present=10_000):
    return ColumnProfile(name, True, present, mean, deviation, ())


def words(*categories, name="job"):
    return ColumnProfile(name, False, 10_000, 0.0, 0.0, categories)


def site(*columns, classes=("no", "yes")):
    counts = (10_000,) + (0,) * (len(classes) - 1)
    return Profile(10_000, 0, classes, counts, 0, columns or (number(), words("a", "b")))


def honest(count=4):
    return {f"site-{k}": site(number(48.0 + k), words("a", "b")) for k in range(count)}


def records(values, labels=("no", "yes")):
    codes = np.arange(len(values), dtype=np.int32) % len(labels)
    return Records({"x": values}, Categorical(codes, labels), np.arange(len(values)))


def test_without_liars_the_scale_is_that_of_the_pooled_rows():
    random = np.random.default_rng(0)
    parts = [1e6 + random.normal(5 * k, k + 1, size=10 + 40 * k) for k in range(3)]
    parts[1][::3] = np.nan
    parts.append(np.full(7, np.nan))
    profiles = {f"site-{k}": describe(records(part)) for k, part in enumerate(parts)}
    [column] = agree(profiles, DEFAULTS, 0).schema.columns
    assert column.mean == column.fill == pytest.approx(np.nanmean(np.hstack(parts)), rel=1e-14)
    assert column.deviation == pytest.approx(np.nanstd(np.hstack(parts)), rel=1e-9)


def test_a_constant_column_is_not_scaled_by_its_rounding_error():
    profile = describe(records(np.full(1001, 0.1)))
    assert agree({"a": profile}, DEFAULTS, 0).schema.columns[0].deviation == 1


def test_a_class_seen_only_outside_training_is_listed_with_no_rows():
    profile = describe(records(np.ones(3)), records(np.ones(2), ("maybe",)), None)
    assert (profile.classes, profile.class_counts) == (("maybe", "no", "yes"), (0, 2, 1))
    assert profile.validation_rows == 2


def test_identifiers_do_not_leave_the_site():
    names = Categorical(np.arange(40, dtype=np.int32), tuple(f"person {k}" for k in range(40)))
    assert describe(records(names)).columns[0].categories == ()


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 0},
        {"rows": 10**12, "class_counts": (10**12, 0)},
        {"validation_rows": -1},
        {"class_counts": (10_000,)},
        {"class_counts": (10_001, -1)},
        {"classes": ("no", "no")},
        {"classes": ("no", "")},
        {"classes": ("no", "y" * 501)},
        {"width": 3},
        {"columns": ()},
        {"columns": (number(), number(name="AGE "))},
        {"columns": (number(mean=np.nan),)},
        {"columns": (number(deviation=-1.0),)},
        {"columns": (number(deviation=1e200),)},
        {"columns": (number(present=10_001),)},
        {"columns": (words("a", "a"),)},
        {"columns": tuple(words(*map(str, range(9_000)), name=name) for name in "abcdef")},
    ],
)
def test_an_impossible_profile_is_refused(change):
    check_profile(site())
    with pytest.raises(ProtocolError):
        check_profile(replace(site(), **change))


@pytest.mark.parametrize(("mean", "deviation"), [(1e30, 1e30), (-1e30, 0.0), (50.0, 1e-300)])
def test_a_liar_cannot_wreck_the_scale(mean, deviation):
    profiles = honest() | {"liar": site(number(mean, deviation), words("a"))}
    age = agree(profiles, DEFAULTS, 1).schema.columns[0]
    assert 48 <= age.mean <= 51
    assert 10 <= age.deviation <= np.hypot(10, 3)


def test_a_liar_cannot_blow_up_a_column_that_one_site_has():
    profiles = {f"empty-{k}": site(number(present=0)) for k in range(3)}
    profiles |= {"holder": site(number(50.0, 10.0)), "liar": site(number(50.0, 1e-9))}
    aligned = agree(profiles, DEFAULTS, 1)
    assert aligned.schema.columns[0].deviation == 10
    assert "data.scales" in aligned.warnings[0]


def test_a_flood_of_categories_is_cut_and_a_rare_one_kept():
    profiles = honest() | {"rare": site(number(), words("a", "only here"))}
    profiles["liar"] = site(number(), words(*map(str, range(10_000))))
    aligned = agree(profiles, DEFAULTS, 1)
    categories = aligned.schema.columns[1].categories
    assert len(categories) == 3 + CATEGORY_QUOTA
    assert "only here" in categories
    assert "liar has 9,500 categories over its quota" in aligned.warnings[0]


def gang(own):
    """50 liars beside 151 honest sites, of which one has a class and a category of its own."""
    profiles = honest(150) | {"rare": site(number(), words("a", "rare"), classes=("no", "rare"))}
    return profiles | {f"liar-{k}": own(k) for k in range(50)}


@pytest.mark.parametrize("each", [2, 20, 998])
@pytest.mark.parametrize("shared", [False, True])
def test_liars_share_one_quota_of_classes_and_categories(each, shared):
    def names(k):
        return [f"{0 if shared else k}/{n}" for n in range(each + 100 * shared)][:998]

    aligned = agree(gang(lambda k: site(classes=("no", *names(k)))), DEFAULTS, 50)
    assert {"no", "yes", "rare"} <= set(aligned.schema.classes)
    assert len(aligned.schema.classes) <= 3 + CLASS_QUOTA
    assert all(name.startswith("liar") for name in aligned.mismatches)

    aligned = agree(gang(lambda k: site(number(), words(*names(k)))), DEFAULTS, 50)
    assert "rare" in aligned.schema.columns[1].categories
    assert aligned.schema.columns[1].width <= 3 + CATEGORY_QUOTA


def test_liars_cannot_stop_a_run_by_crowding_honest_sites_out():
    profiles = honest(150) | {f"rare-{k}": site(classes=(f"r{k}", f"s{k}")) for k in range(30)}
    profiles |= {f"misfit-{k}": site(number()) for k in range(35)}
    profiles |= {f"liar-{k}": site(classes=(f"x{k}",)) for k in range(15)}
    assert len(agree(profiles, DEFAULTS, 35 + 15).schema.classes) <= 2 + CLASS_QUOTA


def test_a_liar_cannot_take_a_wide_model_past_the_limit():
    wide = replace(site(), columns=(), width=2**22)
    liar = replace(site(classes=tuple(map(str, range(20)))), columns=(), width=2**22)
    aligned = agree(dict.fromkeys("abcd", wide) | {"liar": liar}, DEFAULTS, 1)
    assert (aligned.schema.classes, list(aligned.mismatches)) == (("no", "yes"), ["liar"])


def test_honest_sites_keep_their_own_categories_however_many():
    towns = {f"s{k}": site(words(*(f"{k}/{n}" for n in range(400)))) for k in range(16)}
    assert agree(towns, DEFAULTS, 3).schema.width == 16 * 400


def test_classes_are_a_union_in_numeric_order():
    profiles = {"red": site(classes=("3", "9")), "white": site(classes=("-1", "3", "10"))}
    assert agree(profiles, DEFAULTS, 0).schema.classes == ("-1", "3", "9", "10")


@pytest.mark.parametrize(
    ("liar", "reason"),
    [
        (site(number()), "lacks the columns 'job'"),
        (site(number(), words(), number(name="x")), "has the extra columns 'x'"),
        (site(words("old", name="age"), words()), "has words in column 'age'"),
        (replace(site(), columns=(), width=9), "has a matrix 9 wide"),
        (site(classes=tuple(map(str, range(1000)))), "over its quota of classes"),
    ],
)
def test_one_misfit_is_left_out_and_two_are_an_error(liar, reason):
    aligned = agree(honest() | {"a-liar": liar}, DEFAULTS, 1)
    assert list(aligned.mismatches) == ["a-liar"]
    assert reason in aligned.mismatches["a-liar"]
    assert aligned.schema == agree(honest(), DEFAULTS, 1).schema
    with pytest.raises(InputError, match=r"a-liar.*other"):
        agree(honest() | {"a-liar": liar, "other": site(words())}, DEFAULTS, 1)


def test_a_liar_cannot_get_the_only_holder_of_a_column_excluded():
    profiles = {f"empty-{k}": site(number(present=0), words("a")) for k in range(3)}
    profiles |= {"holder": site(), "a-liar": site(words("old", name="age"), words("a"))}
    aligned = agree(profiles, DEFAULTS, 1)
    assert (aligned.mismatches, aligned.schema.feature_names) == ({}, ("job=a", "job=b"))


def test_the_order_and_case_of_columns_and_the_order_of_sites_do_not_matter():
    profiles = honest(2) | {"odd": site(words("c", name="JOB"), number(name="Age"))}
    schema = agree(profiles, DEFAULTS, 0).schema
    assert schema.feature_names == ("age", "job=a", "job=b", "job=c")
    assert agree(dict(reversed(profiles.items())), DEFAULTS, 0).schema == schema


def test_against_a_hostile_majority_the_reference_decides():
    liars = {"liar-1": site(number(1e9), words()), "liar-2": site(number(1e9), words())}
    profiles = honest(2) | liars | {"liar-3": site(number(name="x"))}
    aligned = agree(profiles, DEFAULTS, 3, site(number(49.0, 9.0), words("a")))
    age = aligned.schema.columns[0]
    assert (age.mean, age.deviation, list(aligned.mismatches)) == (49, 9, ["liar-3"])
    with pytest.raises(InputError, match=r"data\.reference"):
        agree(profiles, DEFAULTS, 3, None)


def test_a_label_spelled_differently_at_one_site_is_warned_of():
    warnings = agree(honest(2) | {"odd": site(classes=("no", "Yes"))}, DEFAULTS, 0).warnings
    assert "'Yes' (at 'odd') and 'yes' (at 'site-0', 'site-1')" in warnings[0]


def test_the_configuration_overrides_the_sites():
    settings = TableSettings(
        classes=["no", "yes", "unsure"],
        categories={"Job": ["z", 1]},
        scales={"AGE": (40, 20)},
        fills={"age": 0},
    )
    schema = agree(honest(), settings, 0).schema
    age, job = schema.columns
    assert schema.classes == ("no", "unsure", "yes")
    assert (age.mean, age.deviation, age.fill, job.categories) == (40, 20, 0, ("1", "z"))


@pytest.mark.parametrize(
    ("profile", "settings", "message"),
    [
        (site(classes=("no",)), {}, "Every row has the label 'no'"),
        (site(), {"classes": [0, 1]}, r"'no', 'yes', which data\.classes does not list"),
        (site(), {"fills": {"aeg": 1}}, "'aeg'"),
        (replace(site(classes=tuple("abcde")), columns=(), width=2**24), {}, "over the limit"),
    ],
)
def test_data_that_make_no_model_are_refused(profile, settings, message):
    with pytest.raises(InputError, match=message):
        agree({"only": profile}, TableSettings(**settings), 0)


@pytest.mark.filterwarnings("error")
def test_no_claim_that_passes_the_border_stops_the_agreement():
    random = np.random.default_rng(0)
    sizes = [0.0, 1e-320, 1e-30, 0.5, 50.0, 1e30]
    labels = [
        "no",
        "yes",
        "No",
        "0",
        "-999",
        "9",
        "1e200",
        "1e30",
        "unknown",
        *map(str, range(20, 50)),
    ]

    def some(items, most):
        return tuple(random.choice(items, random.integers(most + 1), replace=False).tolist())

    def liar():
        mean, deviation, magnitude = random.choice(sizes, 3).tolist()
        facts = (
            int(random.integers(2**32)) >> int(random.integers(32)),
            some([0, 1, 9], 3),
            some(sizes, 2),
            magnitude,
        )
        age = ColumnProfile(
            "age", True, int(random.choice([0, 1, 9999])), mean, deviation, (), *facts
        )
        return site(
            age, words(*some(labels, 8)), classes=some(labels, random.choice([3, 30])) or ("no",)
        )

    for _ in range(200):
        liars = {f"liar-{k}": liar() for k in range(3)}
        for profile in liars.values():
            check_profile(profile)
        assert agree(honest() | liars, DEFAULTS, 3).mismatches.keys() <= liars.keys()
