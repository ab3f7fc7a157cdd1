"""What the closing summary says of the sites' own scores."""

from collections.abc import Iterator
from operator import itemgetter

from robfed_server.run.summary import Summary
from robfed_server.site_scores.summary import APPARENT, EXTERNAL, HELD_OUT, LEFT_OUT

_HEADINGS = {
    HELD_OUT: "By site:",
    LEFT_OUT: "Left out:",
    APPARENT: "Apparent:",
    EXTERNAL: "External:",
}


def site_score_lines(summary: Summary) -> Iterator[str]:
    """Yields a line for each validation scheme, with the range of its first score over sites."""
    for scheme, heading in _HEADINGS.items():
        if not (rows := [row for row in summary.validation if row.scheme == scheme]):
            continue
        name = next(iter(rows[0].figures))
        form = ".5g" if name == "rmse" else ".3f"
        values = ((row.figures.get(name), row.site) for row in rows)
        scored = sorted((each for each in values if each[0] is not None), key=itemgetter(0))
        ends = [f"{value:{form}} at {site}" for value, site in scored[:1] + scored[1:][-1:]]
        told = [f"{name} {' to '.join(ends)}"] if ends else []
        if lacking := len(rows) - len(scored):
            told.append(f"none from {lacking} of {len(rows)} sites, see validation.csv")
        yield f"{heading:<12}{'; '.join(told)}"
