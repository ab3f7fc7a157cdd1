"""A study's paragraph of methods, in sentences that follow from its settings and results."""

from collections.abc import Iterator

from robfed.report.record import Run
from robfed.report.wording import counted, whole
from robfed_server.site_scores.summary import HELD_OUT, LEFT_OUT
from robfed_server.studies.summary import StudySummary

MODELS = {
    "binomial": "Logistic regression",
    "gaussian": "Linear regression",
    "poisson": "Poisson regression",
    "cox": "Cox proportional hazards regression",
}
SCORED_ON = {
    HELD_OUT: "held-out rows",
    LEFT_OUT: "all of a site's rows, after a fit without that site",
}


def family(run: Run) -> str:
    """Returns a glm's family, or else the kind of task."""
    return str(run.settings.get("task.family", run.task))


def title(run: Run) -> str:
    return f"{MODELS.get(family(run), 'Description')} of {run.settings.get('data.label')}"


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
    if held_out := run.settings.get("data.test_fraction"):
        yield f"A share of {held_out:.0%} of the rows was set aside for testing."
    if study.rows is not None:
        yield from _model(run, study, study.rows)
        yield from _robust(run, study) if study.max_byzantine else _exact(run, study)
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
        what = "counts, means and survival curves" if study.tables.survival else "counts and means"
        yield f"The {what} are as the sites reported them, and unprotected against false reports."
    for scheme, rows in SCORED_ON.items():
        scores = (row for row in run.summary.validation if row.scheme == scheme)
        if names := [row.site for row in scores if row.rows]:
            yield f"The model and its calibration were assessed at {_listed(names)}, on {rows}."


def _sites(run: Run, study: StudySummary) -> Iterator[str]:
    tables, everyone = study.tables, [client.name for client in run.summary.clients]
    present = {row.site for row in tables.sites} or {
        cell.group for cell in tables.described if cell.by == "site"
    }
    yield f"The results are from {counted(len(present), run.unit)}."
    if run.unit == "site" and (absent := [name for name in everyone if name not in present]):
        yield f"They leave out {_listed(absent)}."


def _model(run: Run, study: StudySummary, rows: int) -> Iterator[str]:
    settings, label = run.settings, run.settings.get("data.label")
    outcome = label if study.event is None else f"{label} = {study.event}"
    if family(run) == "cox":
        outcome = f"the hazard of {outcome}"
    variables = list(dict.fromkeys(cell.variable for cell in study.tables.described))[1:]
    covariates = [_covariate(each) for each in settings.get("task.covariates", variables)]
    yield (
        f"{MODELS.get(family(run), 'Regression')} was used to model {outcome}"
        f"{f' on {_listed(covariates)}' if covariates else ''}."
    )
    if references := [f"{level} for {name}" for name, level in study.references.items()]:
        yield f"The reference level{'s were' if references[1:] else ' was'} {_listed(references)}."
    if offset := settings.get("task.offset"):
        yield f"The offset was {offset}."
    if exposure := settings.get("task.exposure"):
        yield f"The logarithm of {exposure} was an offset."
    if family(run) == "cox":
        yield (
            f"Follow-up was given by the column {settings.get('task.time')}. The model was "
            "stratified by site, with Efron's method for ties."
        )
        yield "Proportional hazards were not tested."
    elif settings.get("task.site_effects"):
        yield "Each site had its own fixed intercept."
    elif study.sites != 1:
        yield "The sites shared one intercept."
    events = "" if study.events is None else f", with {counted(study.events, 'event')}"
    yield f"The analysis was of {counted(rows, 'complete case')}{events}."
    if study.dropped != 0:
        number = "withheld" if study.dropped is None else f"= {whole(study.dropped)}"
        why = "missing" if study.is_exact and not study.max_byzantine else "missing or withheld"
        yield f"Rows with a {why} value were left out (n {number})."


def _exact(run: Run, study: StudySummary) -> Iterator[str]:
    criterion = {"cox": "maximum partial likelihood", "gaussian": "least squares"}
    yield (
        f"Coefficients were estimated by {criterion.get(family(run), 'maximum likelihood')}, and "
        "equal those of the pooled rows."
    )
    uses_t = family(run) == "gaussian" and study.errors != "sandwich"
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
