"""Splines, subgroups, Firth's penalty and the sites' own fits, against independent answers."""

import numpy as np
import pandas as pd
import pytest

import robfed
from support.awkward_studies import Study
from support.pooled_rows import PooledRows

smf = pytest.importorskip("statsmodels.formula.api")

TRIAL = {"kind": "glm", "covariates": ["arm", "age"], "exposure_of_interest": "arm"}


@pytest.fixture
def trial():
    """The drug helps only men, and risk is lowest at 60."""
    random, count = np.random.default_rng(2), 3500
    age, arm = random.normal(60, 12, count).round(1), random.integers(2, size=count)
    sex = random.choice(["F", "M"], count)
    risk = 0.003 * (age - 60) ** 2 - arm * (sex == "M")
    ill = 1 * (random.logistic(size=count) < risk)
    return pd.DataFrame(
        {"site": np.arange(count) % 7, "age": age, "arm": arm, "sex": sex, "ill": ill}
    )


def table(result, name):
    return pd.DataFrame(result.tables[name])


def test_a_spline_is_the_natural_cubic_spline_with_its_knots(study, trial):
    result = study(trial, "ill", {"kind": "glm", "covariates": ["age"], "splines": {"age": 5}})
    low, *inner, high = knots = result.summary["study"]["knots"]["age"]
    assert knots == list(np.quantile(trial.age, [0.05, 0.275, 0.5, 0.725, 0.95], method="lower"))
    basis = f"cr(age, knots={inner}, lower_bound={low}, upper_bound={high})"
    fit = smf.logit(f"ill ~ 0 + {basis}", trial).fit(disp=0)
    assert result.summary["study"]["log_likelihood"] == pytest.approx(fit.llf, rel=1e-9)
    ages = pd.DataFrame({"age": [20.0, 55.0, 130.0]})
    assert result.model.predict_proba(ages)[:, 1] == pytest.approx(fit.predict(ages), rel=1e-6)


def test_a_knot_with_one_person_beyond_it_is_refused(study, trial):
    last = trial.age.nlargest(2).iloc[1]
    with pytest.raises(robfed.InputError, match=f"Too rare: .* 'age above {last:g}'"):
        study(trial, "ill", TRIAL | {"splines": {"age": [40, last, 200, 300]}})


def test_a_subgroup_need_not_be_a_covariate(study, trial):
    trial.loc[:40, "sex"] = None
    result = study(trial, "ill", TRIAL | {"subgroups": ["sex"]})
    assert result.summary["study"]["rows"] == len(trial)
    effects = table(result, "subgroups").set_index("level")
    fit = smf.logit("ill ~ age + sex + arm:sex", trial).fit(disp=0)
    for sex in "FM":
        term = f"arm:sex[{sex}]"
        found = effects.loc[sex, ["estimate", "std_error"]].tolist()
        assert found == pytest.approx([fit.params[term], fit.bse[term]], rel=1e-6)
    assert effects.p_interaction["M"] < 1e-6
    assert result.model.predict({"age": [60], "arm": [1]}).shape == (1,)


@pytest.mark.parametrize(("ill", "well"), [(0, 1), (1, 30)])
def test_two_fits_never_differ_by_one_person_of_an_outcome(study, trial, ill, well):
    trial.loc[[*trial.index[trial.ill == 1][:ill], *trial.index[trial.ill == 0][:well]], "sex"] = (
        None
    )
    with pytest.raises(robfed.InputError, match="Too rare: the persons who lack 'sex'"):
        study(trial, "ill", TRIAL | {"subgroups": ["sex"]})


def test_a_subgroups_refusal_names_its_own_setting(study, trial):
    trial.loc[trial.sex == "F", "ill"] = 0
    with pytest.raises(robfed.InputError, match=r"Separation: .* leave it out of task\.subgroups"):
        study(trial, "ill", TRIAL | {"subgroups": ["sex"]})


def test_a_subgroups_fit_has_enough_imputed_rows_too(study, trial):
    trial.loc[:99, "sex"], trial.loc[50:100, "age"] = None, np.nan
    with pytest.raises(robfed.InputError, match=r"For 'sex' .* 'age' would be imputed for fewer"):
        study(trial, "ill", TRIAL | {"subgroups": ["sex"], "imputations": 2})


def test_a_subgroup_may_merge_the_levels_of_a_covariate(study, trial):
    trial["band"] = pd.cut(trial.age, [0, 50, 70, 200], labels=list("abc")).astype(str)
    task = TRIAL | {"covariates": ["arm", "band"], "subgroups": ["old"]}
    result = study(trial, "ill", task, data={"derive": {"old": "band == 'c'"}})
    fit = smf.logit("ill ~ band + arm:old", trial.assign(old=trial.band == "c")).fit(disp=0)
    assert table(result, "subgroups").estimate[2:].tolist() == pytest.approx(
        fit.params[3:].tolist()
    )


def test_a_subgroup_may_be_a_region_and_unknown_at_a_site(study, trial):
    trial["region"] = trial.site.map(dict(enumerate("NNSSWW")))
    task = TRIAL | {"subgroups": ["region"], "site_effects": True}
    effects = table(study(trial, "ill", task), "subgroups").set_index("level")
    fit = smf.logit("ill ~ age + C(site) + arm:region", trial.dropna()).fit(disp=0)
    terms = [f"arm:region[{each}]" for each in "NSW"]
    found = effects.loc[list("NSW"), ["estimate", "std_error"]].to_numpy()
    assert found == pytest.approx(np.column_stack([fit.params[terms], fit.bse[terms]]), rel=1e-6)


@pytest.mark.parametrize(
    ("level", "arms", "task"),
    [
        ("M", (0, 1), {}),
        ("F", (0, 1), {"penalty": "firth"}),
        ("M", (2, 1), {"kind": "cox", "time": "days"}),
    ],
)
def test_a_level_with_one_arm_is_refused(study, trial, level, arms, task):
    trial.loc[trial.sex == level, "arm"] = 1
    rows = trial[:300].assign(arm=np.take(arms, trial.arm[:300]), days=np.arange(300) % 50 + 1)
    with pytest.raises(robfed.InputError, match=r"For 'sex' .* Collinearity: .*'arm:sex=M'"):
        study(rows.assign(site=rows.site % 2), "ill", TRIAL | task | {"subgroups": ["sex"]})


def test_an_exposure_that_follows_from_the_subgroup_and_a_covariate_is_refused(study, trial):
    rows = trial.assign(arm=trial.age + 5 * (trial.sex == "M"), site=trial.site % 2)[:300]
    with pytest.raises(robfed.InputError, match=r"For 'sex' .* Collinearity: .*'arm'"):
        study(rows, "ill", TRIAL | {"subgroups": ["sex"]})


@pytest.mark.parametrize("kind", ["binomial", "cox"])
def test_firths_penalty_takes_a_subgroup_that_merges_a_covariates_levels(study, trial, kind):
    rows = trial[:90].rename(columns={"ill": "y"}).assign(site=trial.site % 2, time=range(1, 91))
    rows["band"] = pd.cut(rows.age, [0, 55, 65, 200], labels=list("abc")).astype(str)
    rows["old"] = np.where(rows.band == "c", "yes", "no")
    task = TRIAL | {"covariates": ["arm", "band"], "penalty": "firth"}
    task |= {"kind": "cox", "time": "time"} if kind == "cox" else {}
    found = table(study(rows, "y", task | {"subgroups": ["old"]}), "subgroups")[2:]
    # The same model, written with no redundant term.
    rows = rows.assign(no=rows.arm * (rows.old == "no"), yes=rows.arm * (rows.old == "yes"))
    same = PooledRows(Study(rows, kind, task | {"covariates": ["no", "yes", "band"]}))
    fit = same.fit(found.set_index("level").estimate)
    assert found.estimate.tolist() == pytest.approx(fit.params[:2], rel=1e-6)
    assert found.std_error.tolist() == pytest.approx(fit.covariance.diagonal()[:2] ** 0.5, rel=1e-6)


def test_liars_move_neither_knots_nor_curves_nor_subgroups(study, trial):
    task = TRIAL | {
        "subgroups": ["sex"],
        "splines": {"age": 4},
        "covariates": ["arm", "age", "sex"],
    }
    liars = {"byzantine": [{"site": "0", "attack": "label-flip"}]}
    trial.loc[trial.site == 0, "age"] += 25
    data = {"where": "age > 30"}
    result = study(trial, "ill", task, data=data, clients=liars, defense={"max_byzantine": 1})
    honest = trial.query("site > 0 and age > 30").groupby("site").age
    for knot, share in zip(
        result.summary["study"]["knots"]["age"], (0.05, 0.35, 0.65, 0.95), strict=True
    ):
        assert honest.quantile(share).min() - 0.5 < knot < honest.quantile(share).max()
    effects = table(result, "subgroups").set_index("level")
    assert effects.lower["F"] < 0 < effects.upper["F"]
    assert effects.lower["M"] < -1 < effects.upper["M"] < 0
    assert effects.p_interaction["M"] < 0.05
    curve = table(result, "splines")
    truth = 0.003 * ((curve.value - 60) ** 2 - (curve.reference - 60) ** 2)
    assert ((curve.lower < truth) & (truth < curve.upper)).mean() > 0.9
    assert "heterogeneity" not in result.tables


def test_firths_penalty_adds_a_half_to_each_cell_of_a_separated_table(study):
    rows = pd.DataFrame({"arm": ["a"] * 30 + ["b"] * 20, "ill": [1] * 12 + [0] * 38})
    rows["site"] = np.arange(50) % 3
    with pytest.raises(robfed.InputError, match=r'Separation.*task.penalty = "firth"'):
        study(rows, "ill", {"kind": "glm"})
    found = table(study(rows, "ill", {"kind": "glm", "penalty": "firth"}), "estimates").estimate
    odds = 12.5 / 18.5, 0.5 / 20.5
    assert found.tolist() == pytest.approx(np.log([odds[0], odds[1] / odds[0]]), rel=1e-7)


def test_a_site_estimates_the_terms_that_it_can(study, trial):
    """Site 0 has no woman, 1 has one, and at 2 every woman is ill. Site 7 has two patients."""
    trial.loc[trial.site <= 1, "sex"] = "M"
    trial.loc[1, "sex"] = "F"
    trial.loc[(trial.site == 2) & (trial.sex == "F"), "ill"] = 1
    trial.loc[[3, 4], "site"] = 7
    result = study(trial, "ill", {"kind": "glm", "covariates": ["arm", "sex"]})
    own = table(result, "site_estimates").set_index(["term", "site"])
    assert set(own.loc["sex=M"].index) <= set("3456")
    for site in set(own.loc["arm"].index) & set("02"):
        fit = smf.logit("ill ~ arm", trial.query(f"site == {site} and sex == 'M'")).fit(disp=0)
        assert own.loc["arm", site].tolist() == pytest.approx(
            [fit.params.arm, fit.bse.arm], rel=1e-6
        )
    # The smallest of the others is withheld too, or the total would give the two patients back.
    assert len(own.loc["arm"]) == table(result, "heterogeneity").set_index("term").sites.arm == 6
    assert "7" not in own.loc["arm"].index
    assert result.summary["study"]["rows"] == len(trial)


@pytest.mark.parametrize(
    ("task", "more", "cause"),
    [
        ({"penalty": "firth"}, {"defense": {"max_byzantine": 1}}, "task.penalty needs sites that"),
        ({"imputations": 5}, {"defense": {"max_byzantine": 1}}, "task.imputations needs sites"),
        ({"splines": {"sex": 4}}, {}, "`splines` names 'sex', which is not in `covariates`"),
        ({"splines": {"arm": 3}}, {}, "can have no spline"),
        ({"splines": {"age": [50, 40, 60]}}, {}, "knots must rise"),
        ({"subgroups": ["sex"], "exposure_of_interest": None}, {}, "needs `exposure_of_interest`"),
        ({"validation_sites": ["mars"]}, {}, "names 'mars', which is no site here"),
    ],
)
def test_what_cannot_hold_is_refused_by_name(study, trial, task, more, cause):
    with pytest.raises(robfed.InputError, match=cause):
        study(trial, "ill", TRIAL | task, **more)
