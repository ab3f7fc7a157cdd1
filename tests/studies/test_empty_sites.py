"""Sites at which `data.where` selects no row."""

import numpy as np
import pytest

import robfed
from robfed_client.reading.shards import read_shard
from robfed_client.studies.profile import coarse_profile
from robfed_common.data.settings import TableSettings
from robfed_common.studies.settings import GlmSettings
from support.awkward_studies import Study
from support.pooled_answers import Pooled

RECENT = {"where": "years < 10"}
COVARIATES = ["age", "ward"]


@pytest.fixture
def rows(patients):
    """No row at `south` is selected, and only that site has the ward `Z`."""
    is_south = patients.site == "south"
    patients.loc[is_south, "years"] += 10
    patients.loc[is_south & (patients.ward == "C"), "ward"] = "Z"
    return patients.drop(columns="person").rename(columns={"days": "time"})


@pytest.mark.parametrize(
    ("kind", "label", "task"),
    [
        ("binomial", "ill", {"kind": "glm"}),
        ("gaussian", "weight", {"kind": "glm", "family": "gaussian", "site_effects": True}),
        ("cox", "ill", {"kind": "cox", "time": "time", "by": "ward"}),
        ("describe", "ill", {"kind": "describe"}),
    ],
)
def test_a_study_equals_that_of_the_selected_rows(study, rows, kind, label, task):
    rows, task = rows.rename(columns={label: "y"}), task | {"covariates": COVARIATES}
    summary = study(rows, "y", task, data=RECENT).summary
    assert [client["status"] for client in summary["clients"]] == ["ok"] * 3
    assert not [warning for warning in summary["warnings"] if "south" in warning]
    Pooled(Study(rows, kind, task, RECENT)).compare(summary["study"])


def test_a_column_that_is_blank_at_an_empty_site_may_hold_words_elsewhere(study, rows):
    rows.loc[rows.site == "south", "ward"] = None
    summary = study(rows, "ill", {"kind": "glm", "covariates": COVARIATES}, data=RECENT).summary
    assert summary["study"]["rows"] == len(rows.query(RECENT["where"]).dropna())


@pytest.mark.parametrize("label_type", ["class", "number"])
def test_the_profile_is_that_of_a_site_with_one_row(rows, tmp_path, label_type):
    rows.dropna().assign(place=lambda own: np.arange(len(own))).to_csv(file := tmp_path / "a.csv")

    def profile(where):
        tables = TableSettings(label="ill", label_type=label_type, use=COVARIATES, where=where)
        task = GlmSettings()
        return coarse_profile(
            read_shard(file, None, tables=tables, task=task, held_out_share=0, seed=0), 3
        )

    assert profile("place < 0") == profile("place < 1")


@pytest.mark.parametrize("transport", ["memory", pytest.param("grpc", marks=pytest.mark.slow)])
def test_training_goes_on_without_the_site_and_names_it(study, rows, transport):
    def train(frame):
        data = RECENT | {"use": COVARIATES}
        more = {"rounds": 3, "output": {"baselines": True, "report": False}}
        return study(frame, "ill", {"kind": "classify"}, data=data, transport=transport, **more)

    whole, others = train(rows), train(rows[rows.site != "south"])
    assert "selects none of its rows" in whole.summary["clients"][2]["reason"]
    assert whole.summary["metrics"] == pytest.approx(others.summary["metrics"])
    assert whole.summary["baselines"] == others.summary["baselines"]


def test_a_selection_that_is_empty_everywhere_is_refused(study, rows):
    with pytest.raises(robfed.InputError, match="selects no row"):
        study(rows, "ill", {"kind": "glm"}, data={"where": "years < 0"})
