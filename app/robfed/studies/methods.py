"""A study's paragraph of methods, in sentences that follow from its settings and results."""

from collections.abc import Iterator

from robfed.report.record import Run
from robfed.report.wording import counted, whole
from robfed_server.site_scores.summary import APPARENT, EXTERNAL, HELD_OUT, LEFT_OUT
from robfed_server.studies.summary import StudySummary

MODELS = {
    "binomial": "Logistic regression",
    "gaussian": "Linear regression",
    "poisson": "Poisson regression",
    "cox": "Cox proportional hazards regression",
}
SCORED_ON = {
    HELD_OUT: "held-out rows",
    APPARENT: "the rows that it was fitted to, which flatter it",
    EXTERNAL: "their complete cases, which had no part in the fit",
    LEFT_OUT: "a site's complete cases, after a fit without that site",
}


def family(run: Run) -> str:
    """Returns a glm's family, or else the kind of task."""
    return str(run.settings.get("task.family", run.task))


def title(run: Run) -> str:
    return f"{MODELS.get(family(run), 'Description')} of {run.settings.get('data.label')}"


def cases(study: StudySummary) -> str:
    """Returns how many rows a model was fitted to, in words."""
    return counted(study.rows or 0, "row" if study.imputed else "complete case")


def methods(run: Run, study: StudySummary) -> Iterator[str]:
    """Yields the sentences of a study's paragraph of methods."""
    version = f" {run.summary.version}" if run.summary.version else ""
    yield f"The data were analysed with robfed{version}."
    yield "Rows stayed at their sites, which sent sums."
    yield from _sites(run, study)
    if study.is_exact and not run.summary.privacy.groups and study.sites != 1:
        yield (
            "The sums were masked, so that only totals were read, except at sites whose own "
            "figures held no small count."
        )
    if groups := run.summary.privacy.groups:
        yield (
            "The sums were masked (secure aggregation), and read only as totals of at least "
            f"{min(map(len, groups))} sites."
        )
    yield from _selection(run)
    if held_out := run.settings.get("data.test_fraction"):
        yield f"A share of {held_out:.0%} of the rows was set aside for testing."
    if study.rows is not None:
        yield from _model(run, study)
        yield from _robust(run, study) if study.max_byzantine else _exact(run, study)
        yield from _effects(run, study)
        yield from _hazards(run, study) if family(run) == "cox" else ()
    if study.tables.survival:
        yield from _curves(run, study)
    if any(
        row.withheld for rows in (study.tables.described, study.tables.log_rank) for row in rows
    ):
        yield (
            f"The descriptive table omits counts under {study.min_count} and related cells; no "
            "value was altered or left out of the analysis for that reason."
            if study.is_exact
            else "Sites withheld small counts, and took their rare categories as missing."
        )
    if run.max_byzantine:
        others = {
            "survival curves": study.tables.survival,
            "baseline hazard": study.tables.baseline_hazard,
            "sites' own estimates": study.tables.site_estimates,
            "scores": run.summary.validation,
        }
        what = _listed(["counts", "means", *(name for name, table in others.items() if table)])
        yield f"The {what} are as the sites reported them, and unprotected against false reports."
    for scheme, rows in SCORED_ON.items():
        scores = (row for row in run.summary.validation if row.scheme == scheme)
        if names := [row.site for row in scores if row.rows]:
            yield f"The model and its calibration were assessed at {_listed(names)}, on {rows}."
    if run.summary.validation_summary:
        yield "The sites' scores were combined by DerSimonian and Laird's random-effects method."


def _selection(run: Run) -> Iterator[str]:
    for key, expression in run.settings.items():
        if key.startswith("data.derive."):
            yield f"The variable {key.removeprefix('data.derive.')} was defined as {expression}."
    if where := run.settings.get("data.where"):
        yield f"Rows were eligible if they met the condition {where}."


def _sites(run: Run, study: StudySummary) -> Iterator[str]:
    tables, everyone = study.tables, [client.name for client in run.summary.clients]
    present = {row.site for row in tables.sites} or {
        cell.group for cell in tables.described if cell.by == "site"
    }
    yield f"The results are from {counted(len(present), run.unit)}."
    present.update(run.settings.get("task.validation_sites", ()))
    if run.unit == "site" and (absent := [name for name in everyone if name not in present]):
        yield f"They leave out {_listed(absent)}."


def _model(run: Run, study: StudySummary) -> Iterator[str]:
    settings, label = run.settings, run.settings.get("data.label")
    outcome = label if study.event is None else f"{label} = {study.event}"
    if family(run) == "cox":
        outcome = f"the hazard of {outcome}"
    variables = list(dict.fromkeys(cell.variable for cell in study.tables.described))[1:]
    variables = [each for each in variables if each != settings.get("task.time")]
    covariates = [_covariate(each) for each in settings.get("task.covariates", variables)]
    yield (
        f"{MODELS.get(family(run), 'Regression')} was used to model {outcome}"
        f"{f' on {_listed(covariates)}' if covariates else ''}."
    )
    if references := [f"{level} for {name}" for name, level in study.references.items()]:
        yield f"The reference level{'s were' if references[1:] else ' was'} {_listed(references)}."
    for column, knots in study.knots.items():
        places = _listed([f"{knot:.10g}" for knot in knots])
        yield f"The effect of {column} was a restricted cubic spline with knots at {places}."
    if offset := settings.get("task.offset"):
        yield f"The offset was {offset}."
    if exposure := settings.get("task.exposure"):
        yield f"The logarithm of {exposure} was an offset."
    if family(run) == "cox":
        yield (
            f"Follow-up was given by the column {settings.get('task.time')}. The model was "
            "stratified by site, with Efron's method for ties."
        )
    elif settings.get("task.site_effects"):
        yield "Each site had its own fixed intercept."
    elif study.sites != 1:
        yield "The sites shared one intercept."
    events = "" if study.events is None else f", with {counted(study.events, 'event')}"
    yield f"The analysis was of {cases(study)}{events}."
    if study.imputed:
        yield (
            f"Missing values of {_listed(study.imputed)} were imputed "
            f"{settings.get('task.imputations')} times by chained equations, from the other "
            "covariates and the outcome, within each site that had enough complete cases. They "
            "were assumed to be missing at random."
        )
    if study.dropped != 0:
        number = "withheld" if study.dropped is None else f"= {whole(study.dropped)}"
        why = "missing" if study.is_exact and not study.max_byzantine else "missing or withheld"
        rows = "Other rows" if study.imputed else "Rows"
        yield f"{rows} with a {why} value were left out (n {number})."


def _exact(run: Run, study: StudySummary) -> Iterator[str]:
    criterion = {"cox": "maximum partial likelihood", "gaussian": "least squares"}
    how = criterion.get(family(run), "maximum likelihood")
    how += " with Firth's penalty" * bool(run.settings.get("task.penalty"))
    if study.imputed:
        yield f"Coefficients were estimated by {how}, and combined by Rubin's rules."
    else:
        yield f"Coefficients were estimated by {how}, and equal those of the pooled rows."
    uses_t = study.imputed or (family(run) == "gaussian" and study.errors != "sandwich")
    yield (
        f"The 95% confidence intervals and two-sided p-values are Wald's, from the "
        f"{'t' if uses_t else 'normal'} distribution, with {_errors(run, study)}."
    )
    if study.tables.without_site:
        how = "found exactly" if family(run) == "gaussian" else "approximated by one Newton step"
        names = list(dict.fromkeys(row.site for row in study.tables.without_site))
        which = f"each {run.unit}" if len(names) == len(study.tables.sites) else _listed(names)
        yield f"The estimates without {which} in turn were {how}."


def _robust(run: Run, study: StudySummary) -> Iterator[str]:
    unit, liars = run.unit, counted(study.max_byzantine, run.unit)
    yield (
        f"To withstand false reports from up to {liars}, each coefficient is Huber's M-estimate of "
        f"the {unit}s' own one-step estimates, which had {_errors(run, study)}."
    )
    alone = {row.site for row in study.tables.without_site}
    if merged := [row.site for row in study.tables.sites if alone and row.site not in alone]:
        yield f"The sums of {_listed(merged)} were read as one total, which counted as one {unit}."
    yield (
        "The 95% confidence intervals and two-sided p-values come from inverting tests that "
        f"reject a value only if it is rejected whichever {liars} may be set aside."
    )
    yield (
        f"They assume that the honest {unit}s share the same coefficients, and that each is large "
        "enough for its own estimate to be about normal."
    )
    if any(row.lower is not None and row.p_value is None for row in study.tables.estimates):
        yield (
            f"Where the {unit}s differed, the interval instead spans their own intervals, less "
            f"{study.max_byzantine} on each side, and there is no p-value."
        )


def _effects(run: Run, study: StudySummary) -> Iterator[str]:
    tables, exposure = study.tables, run.settings.get("task.exposure_of_interest")
    if subgroups := run.settings.get("task.subgroups"):
        yield (
            f"The effect of {exposure} in subgroups by {_listed(subgroups)} was estimated by "
            "adding each one's interaction with it in turn, and that interaction was tested. Rows "
            "that lacked one were left out of its analysis."
        )
    if tables.joint_tests or subgroups:
        test = "Bonferroni's method" if study.max_byzantine else "Wald's test"
        yield f"Several terms were tested jointly by {test}{' (D1)' * bool(study.imputed)}."
    if fitted := len({row.site for row in tables.site_estimates}):
        model = "The unpenalised model" if run.settings.get("task.penalty") else "The model"
        yield f"{model} was also fitted alone at {counted(fitted, 'site')} with enough rows."
    if tables.heterogeneity:
        yield (
            "Their estimates were compared by Cochran's Q and I², and combined by DerSimonian and "
            f"Laird's random-effects method{', with a 95% prediction interval' * (fitted > 2)}."
        )


def _hazards(run: Run, study: StudySummary) -> Iterator[str]:
    if study.tables.proportional_hazards:
        yield "Proportional hazards were tested by scaled Schoenfeld residuals against time."
    else:
        yield "Proportional hazards were not tested."
    if study.horizon:
        yield (
            f"The risk by {run.settings.get('task.time')} = {study.horizon:g} was predicted from "
            "Breslow's baseline hazard for all sites' rows together."
        )
    if run.summary.validation:
        yield (
            "Discrimination was measured by Harrell's C, and calibration against the Kaplan–Meier "
            "risk at that time."
        )


def _errors(run: Run, study: StudySummary) -> str:
    if study.errors != "sandwich":
        return "model-based standard errors"
    person = run.settings.get("data.group")
    clusters = f", clustered by {person} within each site" if person else ""
    return f"sandwich standard errors (no small-sample correction){clusters}"


def _curves(run: Run, study: StudySummary) -> Iterator[str]:
    by = run.settings.get("task.by")
    yield (
        f"Survival{f' by {by}' if by else ''} was estimated by the Kaplan–Meier method, with "
        "pointwise 95% intervals from Greenwood's variance on the log–log scale."
    )
    if not study.is_exact:
        yield "Times were rounded up to a grid, and sites may have averaged neighbouring ones."
    if any(row.df for row in study.tables.log_rank):
        yield "Groups were compared by the log-rank test, stratified by site."


def _covariate(text: str) -> str:
    return " × ".join(part.strip() for part in text.split(":"))


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
