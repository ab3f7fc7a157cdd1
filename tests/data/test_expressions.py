"""`data.where` and `data.derive`, against pandas and against tables worked by hand."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import robfed
from robfed_client.reading import read_table
from robfed_client.reading.by_row import read_by_row
from robfed_common.data.digest import digest
from robfed_common.data.joining import join_records
from robfed_common.data.profile import describe
from robfed_common.data.records import Categorical
from robfed_common.data.records_file import load_records, save_records
from robfed_common.data.settings import TableSettings
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError

TABLE = """\
age,arm,nodes,came,left,ph.ecog,code,ok,y
17,A,0,2024-01-30,2024-03-01,0,01,True,a
65,B,3,2023-12-31,2024-01-01,1,1,False,b
,C,9,2024-02-01,,2,2a,True,a
80,,,2024-02-28,2024-03-01,,,,b
"""
_ = None


def cells(column):
    if isinstance(column, Categorical):
        return [column.values[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else round(value, 9) for value in column]


@pytest.fixture(params=[read_table, read_by_row])
def read(request, tmp_path):
    def read(text=TABLE, **settings):
        (tmp_path / "site.csv").write_text(text)
        codes = {"categorical": ["code"]} if text == TABLE else {}
        return request.param(tmp_path / "site.csv", TableSettings(label="y", **codes, **settings))

    read.is_strict = request.param is read_table
    return read


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("age >= 65", [0, 1, _, 1]),
        ("18 <= AGE < 80", [0, 1, _, 0]),
        ("arm != 'C'", [1, 1, 0, _]),
        ("'B' == arm", [0, 1, 0, _]),
        ("arm not in ('A', 'C', 'Z')", [0, 1, 0, _]),
        ("nodes in [0, 9]", [1, 0, 1, _]),
        ("nodes == column('ph.ecog')", [1, 0, 0, _]),
        ("code == '01'", [1, 0, 0, _]),
        ("code in [1, '2a']", [1, 1, 1, _]),
        ("ok and not age > 70", [1, 0, _, 0]),
        ("missing(age) + (arm is None) + (nodes is not None)", [1, 1, 2, 1]),
        ("log2(nodes + 1) if nodes < 9 else -1", [0, 2, -1, _]),
        ("log10(10 * nodes / 3) if nodes == 3 else None", [_, 1, _, _]),
        ("-nodes ** 2 // 2 % 7", [0, 2, 1, _]),
        ("1 ** age + age ** 0", [2, 2, _, 2]),
        ("max(age, 20, nodes) - min(abs(-age), 70)", [3, 0, _, _]),
        ("floor(sqrt(nodes)) + ceil(exp(log(nodes + 0.5)))", [1, 5, 13, _]),
        ("left - came", [31, 1, _, 2]),
        ("came >= '2024-02-01'", [0, 0, 1, 1]),
        ("came - '2024-01-01'", [29, -1, 31, 58]),
        ("cut(age, [18, 80])", ["[-inf, 18)", "[18, 80)", _, "[80, inf)"]),
        ("cut(age, [65], ['young', 'old']) == 'old'", [0, 1, _, 1]),
        ("'none' if missing(arm) else arm", ["A", "B", "C", "none"]),
    ],
)
def test_values(read, expression, expected):
    assert cells(read(derive={"x": expression}).features["x"]) == expected


def test_logic_has_three_values_as_in_pandas(read):
    frame = pd.DataFrame(itertools.product([1, 0, None], repeat=2), columns=["p", "q"])
    p, q = frame.p.astype("boolean"), frame.q.astype("boolean")
    text = frame.assign(y="a").to_csv(index=False)
    for expression, truth in {
        "p and q": p & q,
        "p or q": p | q,
        "not (p or not q)": ~p & q,
    }.items():
        derived = read(text, derive={"x": expression}).features["x"]
        np.testing.assert_array_equal(derived, truth.to_numpy(float, na_value=np.nan))
        kept = read(text, where=expression).numbers - 2
        assert kept.tolist() == np.flatnonzero(truth.fillna(False)).tolist()


def test_a_sites_own_settings_come_first_and_spare_the_results(read):
    records = read(
        rename={"age": "months"},
        factors={"months": 12},
        recode={"arm": {"A": "B"}},
        missing=[9, 1],
        ignore=["months", "arm", "twice"],
        derive={"x": "twice / 2", "twice": "2 * nodes ** 2", "b": "arm == 'B' and months > 200"},
    )
    assert [cells(records.features[name]) for name in "xb"] == [[0, 9, _, _], [1, 1, 0, _]]
    assert not {"months", "arm", "twice"} & set(records.features)


def test_the_counts_of_rows_are_kept(read, tmp_path):
    records = read("x,y\n1,a\n2,\n3,b\n4,\n,a\n5,a\n", where="x > 2")
    save_records(records, tmp_path / "rows.npz")
    halves = [records.take(np.array([at])) for at in range(2)]
    for each in records, load_records(tmp_path / "rows.npz"), join_records(halves):
        assert (each.rows_read, each.filtered, each.unlabelled, len(each)) == (6, 3, 1, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derive": {"x": "log(nodes)"}}, r"row 2, data\.derive\.x: .*no result"),
        ({"where": "1 / nodes > 0"}, r"row 2, data\.where: .*no result"),
        ({"where": "arm > 1"}, "row 2.*'arm' holds 'A' where a number is needed"),
        ({"where": "arm"}, "where a number is needed"),
        ({"where": "arm != 'c'"}, "row 4.*holds 'C', and never 'c'"),
        ({"where": "arm != 1"}, "'arm' holds words"),
        ({"where": "nodes != 'many'"}, "'nodes' holds numbers"),
    ],
)
def test_a_likely_mistake_is_refused_unless_a_row_must_not_tell(read, settings, message):
    if read.is_strict:
        with pytest.raises(InputError, match=message):
            read(**settings)
    else:
        assert pd.Series(read(**settings).inspection.findings).str.contains(message).any()


def test_undefined_arithmetic_in_a_row_that_is_left_out_is_no_fault(read):
    records = read(where="nodes > 0 and log(nodes) > 1", derive={"x": "9 / nodes"})
    assert cells(records.features["x"]) == [3, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"where": "agee > 1"}, "Is 'age' meant"), ({"derive": {"Age": "nodes"}}, "of its own")],
)
def test_names_are_checked_against_the_header(read, settings, message):
    with pytest.raises(InputError, match=message):
        read(**settings)


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "__import__('os').getcwd()",
            "open('x')",
            "age.real",
            "age[0]",
            "lambda: age",
            "f'{age}'",
        ),
        *("[a for a in age]", "(x := age)", "log(*age)", "log(x=age)", "log(age, 2)", "age; age"),
        *(
            "age = 1",
            "age & 1",
            "age == None",
            "age is 1",
            "age in arm",
            "age in [arm]",
            "age > 'x'",
        ),
        *("age in []", "age == ''", "age + 1e31", "age + 1j", "age == b'x'", "age\0", "1", ""),
        *(
            "cut(age, [2, 1])",
            "cut(age, [1], ['a'])",
            "column(age)",
            "column('')",
            "1 < age in [1] < 2",
        ),
        *(
            "-" * 1900 + "age",
            "(" * 900 + "age" + ")" * 900,
            "age" + "+age" * 450,
            "age" + " " * 2000,
        ),
        f"max({', '.join(['age'] * 400)})".replace(" ", ""),
        "0<(" * 25 + "age" + ")<1" * 25,
    ],
    ids=lambda expression: repr(expression)[:25],
)
def test_anything_else_is_refused_unread(expression):
    for settings in {"where": expression}, {"derive": {"x": expression}}:
        with pytest.raises(ValidationError):
            TableSettings(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derive": {"a": "b + 1", "b": "A"}}, "by itself"),
        ({"derive": {"a": "x", "A": "x"}}, "twice"),
        ({"derive": {f"c{k}": "x" for k in range(101)}}, "at most 100"),
        ({"derive": {"a": "person"}, "group": "Person"}, "never leaves"),
        ({"where": "person == 7", "group": "Person"}, "never leaves"),
    ],
)
def test_settings_that_cannot_hold_together(settings, message):
    with pytest.raises(ValidationError, match=message):
        TableSettings(**settings)


def test_an_identifier_stays_at_the_site(tmp_path):
    (tmp_path / "site.csv").write_text("who,x,y\n" + "".join(f"p{k},1,a\n" for k in range(20)))
    with pytest.raises(InputError, match="like an identifier"):
        read_table(tmp_path / "site.csv", TableSettings(derive={"flag": "who == 'p7'"}))


def test_rows_that_are_no_table_take_no_filter(tmp_path):
    np.savez(tmp_path / "site.npz", X=np.eye(2), y=[0, 1])
    for source in "digits", str(tmp_path / "site.npz"):
        config = {"data": {"source": source, "where": "x > 1"}, "clients": {"count": 2}}
        with pytest.raises(InputError, match="need a table's cells"):
            robfed.run(config, out=tmp_path / "run", transport="memory")


STROKE = {
    "label": "poor",
    "where": "AGE >= 18 and RCONSC != 'U' and (RATRIAL == 'N' or RDELAY <= 12) and log_delay > 0",
    "derive": {
        "poor": "OCCODE in [1, 2] if 1 <= OCCODE <= 4 else None",
        "log_delay": "log(RDELAY)",
        "band": "cut(RSBP, [140, 180], ['low', 'middle', 'high'])",
        "old": "AGE >= 80",
    },
}
COVARIATES = ["RXASP", "log_delay", "band", "old"]


@pytest.fixture(scope="module")
def stroke(data_folder):
    """The stroke trial's file, its rows, and those that pandas selects, with their new columns."""
    path = data_folder / "tabular/stroke-trial/ist.csv"
    whole = pd.read_csv(path, encoding="latin-1", low_memory=False)
    rows = whole.query("AGE >= 18 and RCONSC != 'U' and (RATRIAL == 'N' or RDELAY <= 12)")
    rows = rows[rows.RDELAY > 1]
    bands = pd.cut(rows.RSBP, [0, 140, 180, 999], right=False, labels=["low", "middle", "high"])
    selected = rows.assign(
        poor=rows.OCCODE.map({1: 1, 2: 1, 3: 0, 4: 0}),
        log_delay=np.log(rows.RDELAY),
        band=bands.astype(str),
        old=(rows.AGE >= 80).astype(int),
    )
    return path, whole, selected


@pytest.mark.slow
def test_the_stroke_trial_reads_as_a_file_edited_with_pandas(stroke, tmp_path):
    path, whole, selected = stroke
    selected[[*COVARIATES, "poor"]].to_csv(tmp_path / "edited.csv", index=False)
    edited = read_table(tmp_path / "edited.csv", TableSettings())
    settings = TableSettings(**STROKE, use=COVARIATES)
    records = read_table(path, settings)
    assert digest(Shard(records)) == digest(Shard(edited))
    assert digest(Shard(read_by_row(path, settings))) == digest(Shard(edited))
    assert describe(records).rows == describe(edited).rows == selected.poor.count()
    assert (records.rows_read, records.filtered) == (len(whole), len(whole) - len(selected))


@pytest.mark.slow
def test_a_study_fits_and_predicts_with_derived_columns(stroke, tmp_path):
    _, whole, selected = stroke
    sites = []
    for name, rows in whole.groupby(
        whole.COUNTRY.map({"UK": "uk", "ITAL": "italy"}).fillna("rest")
    ):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
        sites.append({"name": name, "file": str(tmp_path / f"{name}.csv")})
    task = {"kind": "glm", "covariates": COVARIATES, "reference": {"band": "high", "RXASP": "N"}}
    config = {"data": STROKE, "task": task, "clients": {"sites": sites}}
    result = robfed.run(config, out=tmp_path / "run", transport="memory")
    smf = pytest.importorskip("statsmodels.formula.api")
    fit = smf.logit("poor ~ RXASP + log_delay + band + old", selected).fit(disp=False)
    estimates = sorted(row["estimate"] for row in result.tables["estimates"])
    np.testing.assert_allclose(estimates, sorted(fit.params), atol=1e-6)

    # A row to predict needs only the model's sources, and gets its answer whatever `where` says.
    new = {"RXASP": ["Y", "N"], "RDELAY": [1, 30], "RSBP": [140, 200], "AGE": [16, 85]}
    by_hand = new | {"log_delay": np.log([1, 30]), "band": ["middle", "high"], "old": [0, 1]}
    pd.DataFrame(new).to_csv(tmp_path / "new.csv", index=False)
    ready = {name: by_hand[name] for name in COVARIATES}
    for rows in new, tmp_path / "new.csv", ready:
        predicted = robfed.load_model(result.folder).predict_proba(rows)[:, 1]
        np.testing.assert_allclose(predicted, fit.predict(pd.DataFrame(by_hand)), atol=1e-6)
