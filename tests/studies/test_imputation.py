"""Multiple imputation. benchmarks/imputation.py measures its intervals over many studies."""

import numpy as np
import pandas as pd
import pytest

from robfed_common.studies.imputation import impute
from robfed_server.studies.inference import Rubin
from support.gappy_studies import TRUTH, gappy_study


def estimates(result):
    return pd.DataFrame(result.tables["estimates"]).set_index("term")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gaussian", "binomial", "cox"])
def test_imputation_removes_the_bias_of_complete_cases(tmp_path_factory, kind):
    study = gappy_study(0, kind, sizes=[1500] * 3)
    biased = estimates(study.run(tmp_path_factory.mktemp("plain")))
    study.task["imputations"] = 8
    result = study.run(tmp_path_factory.mktemp("imputed"))
    found, truth = estimates(result).loc[list(TRUTH)], pd.Series(TRUTH)
    assert ((biased.estimate - truth).abs() / biased.std_error).max() > 4
    errors = (found.estimate - truth).abs() / found.std_error
    if kind == "cox":  # the imputed covariate's own effect shrinks, as docs/statistics.md says
        assert found.estimate["lab"] == pytest.approx(0.85 * TRUTH["lab"], abs=0.06)
        assert any("underestimated" in each for each in result.summary["warnings"])
        errors = errors.drop("lab")
    assert errors.max() < 3  # the draws follow the rows' last bits, which differ among machines
    assert result.summary["study"]["rows"] == 4500
    assert result.summary["study"]["imputed"] == ["lab", "smoker"]
    cohort = pd.DataFrame(result.tables["cohort"]).query("by == 'all' and variable == 'lab'")
    assert cohort["count"].tolist() == [study.rows.lab.count(), study.rows.lab.isna().sum()]


def test_fits_are_pooled_as_statsmodels_pools_them(tmp_path, monkeypatch):
    mice = pytest.importorskip("statsmodels.imputation.mice")
    tables, pooled = [], Rubin._pooled
    monkeypatch.setattr(Rubin, "_pooled", lambda self, own: pooled(self, tables.extend(own) or own))
    study = gappy_study(1, "gaussian", sizes=[80, 90])
    study.task["imputations"] = 5
    found = estimates(study.run(tmp_path))

    class Fit:
        def __init__(self, rows):
            self._results, self.scale = self, 1
            self.params = np.array([row.estimate for row in rows])
            self.cov_params = lambda: np.diag([row.std_error**2 for row in rows])

    rules = mice.MICE("", None, None)
    rules.results_list, rules.exog_names, rules.endog_names = list(map(Fit, tables)), [], ""
    expected = rules.combine()
    assert len({rows[1].estimate for rows in tables}) == 5
    assert found.estimate.tolist() == pytest.approx(expected.params)
    assert found.std_error.tolist() == pytest.approx(expected.bse)
    assert found.missing_information.tolist() == pytest.approx(expected.frac_miss_info)


def test_a_few_gaps_are_not_imputed_as_two_fits_would_show_their_rows(tmp_path):
    study = gappy_study(2, "gaussian", sizes=[80, 90])
    study.rows.loc[0, "age"] = np.nan
    study.task["imputations"] = 2
    found = study.run(tmp_path).summary["study"]
    assert (found["imputed"], found["rows"]) == (["lab", "smoker"], 169)


def test_draws_carry_the_doubt_about_the_model():
    """With 20 of 400 seen, the draws' mean varies as the mean of the 20 would."""
    random = np.random.default_rng(0)
    for seen in random.normal(size=20), np.repeat([0.0, 1.0], 10):
        column = np.append(seen, np.full(380, np.nan))
        means = [
            impute({"x": column}, np.ones((400, 1)), random)["x"][20:].mean() for _ in range(100)
        ]
        assert np.std(means) == pytest.approx(seen.std() / 20**0.5, rel=0.3)


def test_scores_of_complete_cases_give_no_imputed_row_back(tmp_path):
    study = gappy_study(3, "gaussian", sizes=[90, 90, 90])
    is_first = study.rows.site == "site-0"
    study.rows = study.rows[~is_first | study.rows.notna().all(axis=1)].reset_index(drop=True)
    study.rows.loc[0, "lab"] = np.nan
    study.task["imputations"], study.output["validation"] = 2, "sites"
    tables = study.run(tmp_path).tables
    assert tables["validation"][0]["rows"]
    assert {cell["count"] for cell in tables["cohort"] if cell["group"] == "site-0"} == {None}
