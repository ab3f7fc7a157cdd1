"""The verdict at the top of a report, in sentences that follow from the run's own figures."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from robfed.report.forest import Forest
from robfed.report.record import Client, Run
from robfed.report.study import Study
from robfed.report.wording import counted

Tone = Literal["good", "note", "warning", "bad"]

# A baseline must lead by this much accuracy, or R², before the page makes anything of it.
MARGIN = 0.01

# The baselines that ignore every feature.
GUESSES = {
    "class shares only": "Always naming the commonest class",
    "the mean label only": "Always predicting the mean",
}

_ORACLE = "correctly labelled training rows"  # nobody could know which those are
_NAMED = 6
_WARNINGS = 20


class Finding(NamedTuple):
    """One statement of a report's verdict."""

    tone: Tone
    headline: str
    detail: str = ""


def findings(run: Run) -> list[Finding]:
    """Returns the findings about a run, the gravest first."""
    found = [*_study(run)] if run.is_study else [*_ending(run), *_scores(run), *_defence(run)]
    found += [*_suspicions(run), *_absences(run), *_experiment(run)]
    warnings = run.summary.warnings
    found += [Finding("warning", "Noted during the run.", text) for text in warnings[:_WARNINGS]]
    if len(warnings) > _WARNINGS:
        found.append(Finding("warning", f"summary.json lists all {len(warnings):,} warnings."))
    return sorted(found, key=lambda finding: ("bad", "warning", "good", "note").index(finding.tone))


def _ending(run: Run) -> Iterator[Finding]:
    summary, rounds = run.summary, counted(run.summary.rounds, "round")
    if summary.status == "failed":
        yield Finding("bad", f"The run failed after {rounds}.", summary.error or "")
    elif summary.status != "finished":
        yield Finding("bad", f"The run was stopped after {rounds}.", "Go on with --resume.")
    elif summary.not_converged:
        yield Finding("warning", f"Training ended unsettled after {rounds}.", summary.not_converged)
    elif summary.converged:
        yield Finding("good", f"Training settled in {rounds}.")
    else:
        detail = "If the curves are still moving, raise the rounds."
        yield Finding("note", f"Training stopped at the limit of {rounds}.", detail)


def _scores(run: Run) -> Iterator[Finding]:
    summary = run.summary
    metric, title = ("r2", "R²") if run.target else ("accuracy", "Accuracy")
    own = summary.headline.get(metric)
    if own is None and summary.headline.get("rmse") is not None:
        yield Finding("warning", "Every test row has the same label.", "So there is no R².")
        return
    if own is None:
        detail = "There were no test rows, or the problem does not define predict."
        yield Finding("warning", "The model was not tested.", detail)
        return
    rivals = {
        rows: score
        for rows, metrics in summary.baselines.items()
        if (score := metrics.get(metric)) is not None and rows != _ORACLE
    }
    guess = next((rows for rows in rivals if rows in GUESSES), None)
    if ahead := {rows: score for rows, score in rivals.items() if score > own + MARGIN}:
        against = f"an R² of {own:.3f}" if run.target else f"{own:.3f}"
        detail = f"Against {against}, plain training scores {_scored(ahead)}."
        yield Finding("warning", "A baseline is more accurate.", detail)
    elif guess and own < rivals[guess] + MARGIN:
        detail = f"{GUESSES[guess]} scores {rivals[guess]:.3f}."
        yield Finding("warning", "The model is hardly more accurate than a guess.", detail)
    elif rivals:
        best = max(rivals, key=rivals.__getitem__)
        detail = f"The best of them scores {rivals[best]:.3f}, on {best}."
        if _ORACLE in summary.baselines:
            detail += f" Only an experiment knows the {_ORACLE}, so those do not count."
        headline = f"{title} is {own:.3f}, and no baseline is a point better."
        yield Finding("good", headline, detail)
    elif summary.status == "finished":
        detail = "They need all the rows on one machine, as under robfed run."
        if run.task in ("clean-labels", "learn-regularization"):
            detail += " This task also trains on the validation rows, which alone may do as well."
        yield Finding("note", "There are no baselines to compare with.", detail)
    if summary.tested_by_clients:
        detail = "Each site tested the model on rows that it held out."
        if (trimmed := run.trimmed) and not summary.untrimmed_metrics:
            detail += f" The {trimmed} best and {trimmed} worst are left out, in case they lied."
        yield Finding("note", "The scores are the sites' own reports.", detail)
    if not summary.test_rows:
        return
    few = f"The test has only {counted(summary.test_rows, 'row')}."
    if run.target:
        # The normal approximation for a standard deviation, if the errors are normal.
        if (doubt := 1.96 / math.sqrt(2 * summary.test_rows)) > 5 * MARGIN:
            yield Finding("note", few, f"Chance alone can move the RMSE by about {doubt:.0%}.")
    elif (doubt := _doubt(own, summary.test_rows)) > 2 * MARGIN:
        detail = f"Chance alone can move the accuracy by {doubt:.2f} either way (95%)."
        yield Finding("note", few, detail)


def _doubt(accuracy: float, rows: int) -> float:
    """Returns half the width of the Agresti–Coull interval, which stays wide at a perfect score."""
    centre = (min(max(accuracy, 0), 1) * rows + 2) / (rows + 4)
    return 1.96 * math.sqrt(centre * (1 - centre) / (rows + 4))


def _defence(run: Run) -> Iterator[Finding]:
    max_byzantine, total = run.max_byzantine, len(run.summary.clients)
    if max_byzantine == 0 or run.summary.defense == "mean":
        detail = "One hostile client could have steered the model. See [defense]."
        yield Finding("warning", "The run took every client on trust.", detail)
    elif run.settings.get("defense.allow_breakdown"):
        detail = "defense.allow_breakdown lets a rule face more liars than it can withstand."
        yield Finding("warning", "The defence may have been outnumbered.", detail)
    else:
        headline = (
            f"The defence was set to withstand {max_byzantine:,} hostile of {total:,} clients."
        )
        yield Finding("good", headline, "That bounds a liar's pull; it need not unmask one.")


def _study(run: Run) -> Iterator[Finding]:
    if run.summary.status != "finished":
        yield from _ending(run)
    if (study := run.summary.study) is None:
        return
    if study.rows is not None:
        events = "" if study.events is None else f", with {counted(study.events, 'event')}"
        cases = f"{counted(study.rows, 'complete case')}{events}"
        yield Finding("good", f"The model was fitted to {cases}.")
        yield from _sensitivity(run, study)
    if study.max_byzantine:
        headline = f"The intervals withstand {counted(study.max_byzantine, f'lying {run.unit}')}."
        yield Finding("good", headline, "They assume that the honest sites are alike; see Methods.")
    if run.max_byzantine:
        detail = "No defence covers the cohort table, the survival curves or the numbers of rows."
        yield Finding("note", "Counts and curves are the sites' own word.", detail)
    else:
        detail = "One that lied could have steered the results."
        detail += " See defense.max_byzantine." * (study.rows is not None)
        yield Finding("note", "The study took every site at its word.", detail)


def _sensitivity(run: Run, study: Study) -> Iterator[Finding]:
    fragile = [
        f"{row.term} without {site}"
        for row, _, without, _ in Forest.of(run, study).lines
        for site, value in without
        if row.lower is not None and row.upper is not None and not row.lower <= value <= row.upper
    ]
    if fragile:
        detail = f"These fall outside their intervals: {'; '.join(fragile[:_NAMED])}"
        detail += "; …" if fragile[_NAMED:] else "."
        yield Finding("warning", f"Some estimates depend on a single {run.unit}.", detail)


def _suspicions(run: Run) -> Iterator[Finding]:
    max_byzantine = run.max_byzantine
    excluded, suspected = run.clients_that_are("excluded"), run.clients_that_are("suspected")
    if excluded:
        verb = "was" if len(excluded) == 1 else "were"
        headline = f"{counted(len(excluded), 'client')} {verb} excluded: {_names(excluded)}."
        if len(excluded) > max_byzantine:
            yield Finding("bad", headline, f"That is more than the {max_byzantine} allowed for.")
        else:
            yield Finding("warning", headline, "The table of clients says why.")
    if suspected:
        detail = "Replies that look odd still count. An honest site with unusual rows can look so."
        yield Finding("warning", f"Suspected: {_names(suspected)}.", detail)
    if different := run.clients_that_are("different"):
        detail = "That is no sign of lying. The table of clients says how they differ."
        yield Finding("note", f"Different from the rest: {_names(different)}.", detail)
    if not excluded and not suspected and not run.is_study:  # a study does not look for liars
        yield Finding("good", "No client was excluded or suspected.")


def _absences(run: Run) -> Iterator[Finding]:
    short, exchanges = run.summary.short_exchanges, run.summary.exchanges
    detail = f"{short:,} of {exchanges:,} exchanges closed without some member."
    if lost := run.clients_that_are("lost"):
        yield Finding("warning", f"Silent at the end: {_names(lost)}.", detail)
    elif short:
        yield Finding("note", "Some replies were missed.", detail)


def _experiment(run: Run) -> Iterator[Finding]:
    """Yields the finding that only a simulation can make: which clients were set to attack."""
    clients = run.summary.clients
    if not (hostile := [client for client in clients if client.attack]):
        return
    attacks = ", ".join(sorted({client.attack or "" for client in hostile}))
    headline = f"This is an experiment, with {len(hostile):,} set to attack ({attacks})."
    detail = ""
    if run.influence:
        held = sum(map(run.share, hostile))
        detail = f"They held {held:.1%} of the influence, as {len(hostile) / len(clients):.0%} of "
        detail += "the clients."
    if len(hostile) > run.max_byzantine:
        yield Finding("bad", headline, f"That is more than the defence allows for. {detail}")
    else:
        yield Finding("note", headline, detail)


def _scored(scores: dict[str, float]) -> str:
    return "; ".join(f"{score:.3f} on {rows}" for rows, score in scores.items())


def _names(clients: Sequence[Client]) -> str:
    more = f" and {len(clients) - _NAMED:,} more" if len(clients) > _NAMED else ""
    return ", ".join(client.name for client in clients[:_NAMED]) + more
