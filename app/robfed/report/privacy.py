"""What left the sites in a run, and what protected it."""

from collections.abc import Iterator

from robfed.report.record import Run


def protections(run: Run) -> Iterator[tuple[str, str]]:
    """Yields a heading and a sentence for each kind of protection."""
    privacy = run.summary.privacy
    is_masked = run.summary.study is not None and run.summary.study.is_exact
    rounded = ", rounded" * is_masked
    if privacy.epsilon is None or privacy.delta is None:
        yield "Noise", "None. A coordinator that cheats can rebuild single rows from exact replies."
        yield "Profiles", f"Each site sent its column names, categories, counts and means{rounded}."
    else:
        unit = "person" if run.settings.get("data.group") else "row"
        spent = f"ε = {privacy.epsilon:.3g}, δ = {privacy.delta:.3g}"
        yield "Noise", f"Each site added its own, and spent at most {spent} for each {unit}."
        yield "Profiles", "Each site sent its column names, and counts with noise."
    if privacy.groups:
        least = min(map(len, privacy.groups))
        yield "Sums", f"Replies were masked, and read only as sums of {least:,} or more sites."
    elif is_masked:
        yield "Sums", "Replies were masked. A site's own were read only if no count was small."
    else:
        yield "Sums", "The coordinator saw each site's own replies."
    yield "Record", "This is the coordinator's account. A site's own is its sent.jsonl."
