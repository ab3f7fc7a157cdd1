"""A plan in plain words, for the operator who must decide on it."""

from collections.abc import Iterator

from robfed_client.kit import ClientKit

# What each kind of task does, for people who have not read its documentation.
TASKS = {
    "describe": "Describe the cohort, with counts and averages",
    "glm": "Estimate how columns relate to an outcome (regression)",
    "cox": "Estimate how columns relate to the time until an event (survival)",
    "classify": "Train a model that predicts a class",
    "regress": "Train a model that predicts a number",
    "clean-labels": "Train a model, and find the rows whose labels are wrong",
    "learn-regularization": "Train a model, and tune its penalties",
    "custom": "Train a model with code that you named when starting this site",
    "trainer": "Run a training loop that you named when starting this site",
}


def in_plain_words(kit: ClientKit) -> Iterator[tuple[str, str]]:
    """Yields headings with sentences. They come from what the site would do, not from the cover."""
    settings, shard = kit.settings, kit.shards.get(kit.settings.name)
    rows = shard.train if shard else None  # a plan with expressions is shown before any is read
    yield "Analysis", TASKS.get(settings.task.kind, settings.task.kind)
    if label := (rows.label_column if rows else None) or settings.data.label:
        yield "Outcome", label
    if rows and isinstance(rows.features, dict):
        yield "Other columns read", ", ".join(rows.features) or "None"
    elif not rows:
        but = f" but {', '.join(settings.data.ignore)}" if settings.data.ignore else ""
        yield "Other columns read", ", ".join(settings.data.use or ()) or f"All{but}"
    if settings.data.where:
        yield "Only the rows where", settings.data.where
    for name, expression in settings.data.derive.items():
        yield "New column", f"{name} = {expression}"
    if settings.is_private:
        cost = f"ε = {settings.privacy.epsilon:g}"
        yield "Noise", f"Every answer has noise, which hides each person. It spends up to {cost}."
    else:
        yield "Noise", "None. The answers are exact."
