"""A study's page says what its tables say, and no more."""

import json
import math
import re
from html import unescape
from importlib.metadata import version

import pandas as pd
import pytest

from robfed.report.wording import ratio_text
from robfed.report.writing import write_report
from robfed.studies.terminal import interval_texts
from robfed_server.studies.summary import TermEstimate
from support.pages import HOSTILE, Page

TERMS = {"covariates": ["age", "ward"], "reference": {"ward": "B"}}


def page_of(result):
    path = result.folder / "report.html"
    return path if path.exists() else write_report([result.folder])


def rows_of(result, table):
    """The text of each row's cells, for each table of that class."""
    html = page_of(result).read_text("utf-8")
    return [
        [
            [" ".join(unescape(re.sub("<.*?>", " ", cell, flags=re.S)).split()) for cell in cells]
            for row in body.split("</tr>")
            if (cells := re.findall("<t[dh][ >].*?</t[dh]>", row, re.S))
        ]
        for body in re.findall(f'<table class="{table}">(.*?)</table>', html, re.S)
    ]


def text_of(result):
    return " ".join(Page(page_of(result)).text.split())


def numbers(text):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*", text.replace("−", "-"))]


@pytest.mark.parametrize(
    ("label", "task", "title", "shown"),
    [
        ("ill", {"kind": "glm"}, "Odds ratio", math.exp),
        ("ill", {"kind": "cox", "time": "days"}, "Hazard ratio", math.exp),
        ("weight", {"kind": "glm", "family": "gaussian"}, "Coefficient", float),
    ],
)
def test_the_figures_are_those_of_the_files(study, patients, label, task, title, shown):
    result = study(patients, label, task | TERMS)
    ((heading, *rows),) = rows_of(result, "forest")
    assert heading[2] == title
    lines = {row[0]: row for row in rows}
    assert list(lines) == ["age", "ward=B", "ward=A", "ward=C"]
    assert lines["ward=B"][3] == "reference"
    moves = pd.read_csv(result.folder / "without_site.csv")
    estimates = pd.read_csv(result.folder / "estimates.csv").query("term != 'intercept'")
    for row in estimates.itertuples():
        _, _, estimate, interval, p_value, without = lines[row.term]
        furthest = moves.loc[moves[moves.term == row.term].change.abs().idxmax()]
        expected = list(map(shown, (row.estimate, row.lower, row.upper, furthest.estimate)))
        assert numbers(f"{estimate} {interval} {without}") == pytest.approx(expected, rel=5e-3)
        assert numbers(p_value) == pytest.approx([max(row.p_value, 0.001)], abs=5e-4)
        assert without.endswith(f"without {furthest.site}")
    text = text_of(result)
    assert f"analysed with robfed {version('robfed')}." in text
    assert f"The analysis was of {len(patients.dropna())} complete cases" in text


def test_a_ratio_near_one_keeps_its_side():
    texts = map(ratio_text, (-4e-4, 2.5e-5, 0.01, 1))
    assert list(texts) == ["0.99960", "1.000025", "1.010", "2.72"]


def test_the_terminal_tells_a_ratio_from_its_limits_and_from_one():
    figures = dict.fromkeys(("estimate", "std_error", "lower", "upper", "p_value"), 0.5)
    row = TermEstimate(term="x", **figures, ratio=1.00021, ratio_lower=1.00004, ratio_upper=1.0004)
    assert interval_texts(row, is_ratio=True) == ["1.00021", "1.00004", "1.00040"]


def test_curves_have_their_counts_medians_and_test(study, patients):
    task = {"kind": "describe", "time": "days", "by": "ward", "times": list(range(400))}
    result = study(patients, "ill", task | {"covariates": ["age"]})
    text, curves = text_of(result), pd.DataFrame(result.tables["survival"])
    for ward, rows in patients.groupby("ward"):
        median = curves[(curves.group == ward) & (curves.survival <= 0.5)].time.min()
        assert f"{ward} {len(rows)}{rows.ill.sum()} {median:g}" in text
    assert f"χ² = {result.tables['log_rank'][0]['chi_squared']:#.3g} on 2 df" in text
    assert len(Page(result.folder / "report.html").all("polyline")) == 3


def test_a_validated_model_has_calibration_curves(study, patients):
    output = {"validation": "leave-one-site-out"}
    result = study(patients, "ill", {"kind": "glm", **TERMS}, output=output)
    page = Page(result.folder / "report.html")
    assert len(page.all("polyline")) == 3
    assert all(f"{row['auc']:.3f}" in page.text for row in result.tables["validation"])


def test_names_and_levels_stay_text(study, patients):
    task = {"kind": "cox", "time": "days", "by": "ward", **TERMS}
    result = study(patients.rename(columns={"ill": "<img src=x>"}), "<img src=x>", task)
    summary, hostile = json.dumps(result.summary), json.dumps(HOSTILE)[1:-1]
    for name in "south", "age", "C":
        summary = re.sub(rf'(?<=["=]){name}(?=")', lambda found: hostile + found[0], summary)
    (result.folder / "summary.json").write_text(summary)
    page = Page(write_report([result.folder]))
    page.check_inert()
    assert page.text.count("<script>alert(1)</script>{{ 7*7 }}") > 10
    assert "<img src=x> = 1" in page.text


def test_a_withheld_cell_stays_withheld(study, patients, policy):
    south = patients.index[patients.site == "south"]
    patients.loc[south[patients.ward[south] == "C"][4:], "ward"] = "A"
    patients.loc[south[:2], "ward"] = None
    policy("south", min_count=3)
    result = study(patients, "ill", {"kind": "describe", "covariates": ["ward"]})
    overall, by_site = ({row[0]: row[1:] for row in each} for each in rows_of(result, "cohort"))
    assert by_site["C"] == ["withheld"] * 3
    rows = (patients.ward == "C").sum()
    assert [overall[level][0] for level in ("C", "missing")] == [
        f"{rows} ({rows / 600:.1%})",
        "withheld",
    ]
    assert overall["B"][0].startswith(f"{(patients.ward == 'B').sum()} (")


def test_the_methods_name_a_site_that_refused(study, patients, policy):
    policy("south", min_rows_per_term=100)
    text = text_of(study(patients, "ill", {"kind": "glm", **TERMS}, network={"quorum": 2}))
    assert "The results are from 2 sites. They leave out south." in text


def test_robust_intervals_say_what_they_assume(study, patients):
    result = study(patients, "ill", {"kind": "glm", **TERMS}, defense={"max_byzantine": 1})
    text = text_of(result)
    assert "assume that the honest sites share the same coefficients" in text
    assert "equal those of the pooled rows" not in text
