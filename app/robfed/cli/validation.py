"""What the closing summary says of the sites' own scores."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from robfed_server.site_scores.tables import HELD_OUT, LEFT_OUT, Row

_HEADINGS = {HELD_OUT: "By site:", LEFT_OUT: "Left out:"}


def validation_lines(table: Sequence[Row]) -> Iterator[str]:
    """Yields a line for each validation scheme, with the range of its first score over sites."""
    for scheme, heading in _HEADINGS.items():
        if not (rows := [row for row in table if row["scheme"] == scheme]):
            continue
        name, form = ("auc", ".3f") if "auc" in rows[0] else ("rmse", ".5g")
        scored = sorted((row for row in rows if row[name] is not None), key=itemgetter(name))
        ends = [f"{row[name]:{form}} at {row['site']}" for row in scored[:1] + scored[1:][-1:]]
        told = [f"{name} {' to '.join(ends)}"] if ends else []
        if lacking := len(rows) - len(scored):
            told.append(f"none from {lacking} of {len(rows)} sites, see validation.csv")
        yield f"{heading:<12}{'; '.join(told)}"
