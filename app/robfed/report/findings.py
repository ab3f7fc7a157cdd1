"""The verdict at the top of a report, in sentences that follow from the run's own figures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from robfed.report.record import Run
from robfed.report.wording import counted
from robfed_server.run.summary import ClientSummary

Tone = Literal["good", "note", "warning", "bad"]

# A baseline must lead by this much accuracy, or R², before the page makes anything of it.
MARGIN = 0.01

# The baselines that ignore every feature.
GUESSES = {
    "class shares only": "Always naming the commonest class",
    "the mean label only": "Always predicting the mean",
}

_ORACLE = "correctly labelled training rows"  # nobody could know which those are
MAX_NAMED = 6
_WARNINGS = 20


class Remark(NamedTuple):
    """One finding of a report's verdict."""

    tone: Tone
    headline: str
    detail: str = ""


def verdict(run: Run, own: Iterable[Remark]) -> list[Remark]:
    """Returns a task's `own` findings and those of any run, the gravest first."""
    found = [*own, *_suspicions(run), *_absences(run), *_experiment(run)]
    warnings = run.summary.warnings
    found += [Remark("warning", "Noted during the run.", text) for text in warnings[:_WARNINGS]]
    if len(warnings) > _WARNINGS:
        found.append(Remark("warning", f"summary.json lists all {len(warnings):,} warnings."))
    return sorted(found, key=lambda finding: ("bad", "warning", "good", "note").index(finding.tone))


def training_findings(run: Run) -> Iterator[Remark]:
    """Yields how training ended, how well the model scores, and how it was defended."""
    yield from (*ending(run), *_scores(run), *defence_findings(run))


def defence_findings(run: Run) -> Iterator[Remark]:
    yield from _defence(run)
    if not run.clients_that_are("excluded") and not run.clients_that_are("suspected"):
        yield Remark("good", "No client was excluded or suspected.")


def ending(run: Run) -> Iterator[Remark]:
    """Yields why the run stopped."""
    summary, rounds = run.summary, counted(run.summary.rounds, "round")
    if summary.status in ("failed", "contested"):
        yield Remark("bad", f"The run failed after {rounds}.", summary.error or "")
    elif summary.status != "finished":
        yield Remark("bad", f"The run was stopped after {rounds}.", "Go on with --resume.")
    elif summary.best_round:
        detail = "It was best by the metric of [stopping], whose value is therefore optimistic."
        yield Remark(
            "good", f"The model is that of round {summary.best_round:,}, of {rounds}.", detail
        )
    elif summary.not_converged:
        yield Remark("warning", f"Training ended unsettled after {rounds}.", summary.not_converged)
    elif summary.converged:
        yield Remark("good", f"Training settled in {rounds}.")
    else:
        detail = "If the curves are still moving, raise the rounds."
        yield Remark("note", f"Training stopped at the limit of {rounds}.", detail)


def _scores(run: Run) -> Iterator[Remark]:
    summary = run.summary
    metric, title = ("r2", "R²") if run.target else ("accuracy", "Accuracy")
    own = summary.headline.get(metric)
    if own is None and summary.headline.get("rmse") is not None:
        yield Remark("warning", "Every test row has the same label.", "So there is no R².")
        return
    if own is None:
        detail = "There were no test rows, or the problem does not define predict."
        yield Remark("warning", "The model was not tested.", detail)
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
        yield Remark("warning", "A baseline is more accurate.", detail)
    elif guess and own < rivals[guess] + MARGIN:
        detail = f"{GUESSES[guess]} scores {rivals[guess]:.3f}."
        yield Remark("warning", "The model is hardly more accurate than a guess.", detail)
    elif rivals:
        best = max(rivals, key=rivals.__getitem__)
        detail = f"The best of them scores {rivals[best]:.3f}, on {best}."
        if _ORACLE in summary.baselines:
            detail += f" Only an experiment knows the {_ORACLE}, so those do not count."
        headline = f"{title} is {own:.3f}, and no baseline is a point better."
        yield Remark("good", headline, detail)
    elif summary.status == "finished":
        detail = "They need all the rows on one machine, as under robfed run."
        if run.task in ("clean-labels", "learn-regularization"):
            detail += " This task also trains on the validation rows, which alone may do as well."
        yield Remark("note", "There are no baselines to compare with.", detail)
    if summary.tested_by_clients:
        yield Remark("note", "The scores are the sites' own reports.", " ".join(_tallying(run)))
    if not summary.test_rows:
        return
    few = f"The test has only {counted(summary.test_rows, 'row')}."
    if run.target:
        # The normal approximation for a standard deviation, if the errors are normal.
        if (doubt := 1.96 / math.sqrt(2 * summary.test_rows)) > 5 * MARGIN:
            yield Remark("note", few, f"Chance alone can move the RMSE by about {doubt:.0%}.")
    elif (doubt := _doubt(own, summary.test_rows)) > 2 * MARGIN:
        detail = f"Chance alone can move the accuracy by {doubt:.2f} either way (95%)."
        yield Remark("note", few, detail)


def _tallying(run: Run) -> Iterator[str]:
    """Yields the sentences that say how the sites' tallies became scores."""
    summary = run.summary
    yield "Each site tested the model on rows that it held out."
    if summary.trimmed and not summary.untrimmed_metrics:
        ends = f"the {summary.trimmed} best and {summary.trimmed} worst"
        yield f"In case {ends} sites lied, the scores are kept within the range of the others'."
    if summary.rounding:
        scores = "The curves" if summary.untrimmed_metrics else "The scores"
        yield f"{scores} are approximate: each site hid any count under its min_count."
        yield f"No exact total was read, since {summary.rounding}."


def _doubt(accuracy: float, rows: int) -> float:
    """Returns half the width of the Agresti–Coull interval, which stays wide at a perfect score."""
    centre = (min(max(accuracy, 0), 1) * rows + 2) / (rows + 4)
    return 1.96 * math.sqrt(centre * (1 - centre) / (rows + 4))


def _defence(run: Run) -> Iterator[Remark]:
    max_byzantine, total = run.max_byzantine, len(run.summary.clients)
    if max_byzantine == 0 or run.summary.defense == "mean":
        detail = "One hostile client could have steered the model. See [defense]."
        yield Remark("warning", "The run took every client on trust.", detail)
    elif run.settings.get("defense.allow_breakdown"):
        detail = "defense.allow_breakdown lets a rule face more liars than it can withstand."
        yield Remark("warning", "The defence may have been outnumbered.", detail)
    else:
        headline = (
            f"The defence was set to withstand {max_byzantine:,} hostile of {total:,} clients."
        )
        yield Remark("good", headline, "That bounds a liar's pull; it need not unmask one.")


def _suspicions(run: Run) -> Iterator[Remark]:
    max_byzantine = run.max_byzantine
    excluded, suspected = run.clients_that_are("excluded"), run.clients_that_are("suspected")
    if excluded:
        verb = "was" if len(excluded) == 1 else "were"
        headline = f"{counted(len(excluded), 'client')} {verb} excluded: {_names(excluded)}."
        if len(excluded) > max_byzantine:
            yield Remark("bad", headline, f"That is more than the {max_byzantine} allowed for.")
        else:
            yield Remark("warning", headline, "The table of clients says why.")
    if suspected:
        detail = "Replies that look odd still count. An honest site with unusual rows can look so."
        yield Remark("warning", f"Suspected: {_names(suspected)}.", detail)
    if different := run.clients_that_are("different"):
        detail = "That is no sign of lying. The table of clients says how they differ."
        yield Remark("note", f"Different from the rest: {_names(different)}.", detail)


def _absences(run: Run) -> Iterator[Remark]:
    short, exchanges = run.summary.short_exchanges, run.summary.exchanges
    detail = f"{short:,} of {exchanges:,} exchanges closed without some member."
    if lost := run.clients_that_are("lost"):
        yield Remark("warning", f"Silent at the end: {_names(lost)}.", detail)
    elif short:
        yield Remark("note", "Some replies were missed.", detail)


def _experiment(run: Run) -> Iterator[Remark]:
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
        yield Remark("bad", headline, f"That is more than the defence allows for. {detail}")
    else:
        yield Remark("note", headline, detail)


def _scored(scores: dict[str, float]) -> str:
    return "; ".join(f"{score:.3f} on {rows}" for rows, score in scores.items())


def _names(clients: Sequence[ClientSummary]) -> str:
    more = f" and {len(clients) - MAX_NAMED:,} more" if len(clients) > MAX_NAMED else ""
    return ", ".join(client.name for client in clients[:MAX_NAMED]) + more
