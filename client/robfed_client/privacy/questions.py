"""The text of a question, from which its noise and its charge in the account are derived.

A site pays once for a question that it is asked again, so the text must be the same in every
release. It is therefore built from explicit lists, in the form that format 1 of an account began
with. A key that is on no list joins the text only where it differs from its default.
"""

from collections.abc import Sequence

from robfed_client.privacy.account import Charge
from robfed_common.data.settings import TableSettings
from robfed_common.settings.base import Settings
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext

_TABLE_KEYS = (
    *("rename", "recode", "missing_in", "factors", "offsets"),
    *("label", "label_type", "columns", "use", "ignore", "categorical", "labels", "group"),
    *("encoding", "delimiter", "decimal", "date_format", "missing"),
    *("header", "header_rows", "skip_rows", "sheet"),
    *("classes", "categories", "fills", "scales"),
)
# By the task's kind: its name in the text, and its keys.
_TASKS = {
    "classify": ("ClassifySettings", ("dtype", "model", "hidden", "l2", "kind")),
    "custom": (
        "CustomSettings",
        ("dtype", "kind", "factory", "training_mode", "dataset", "options"),
    ),
}
_COLUMN_KEYS = {"kind", "name", "mean", "deviation", "fill", "categories"}


def question(*terms: str) -> str:
    return f"({', '.join(terms)})"


def reading_term(tables: TableSettings, *, withholds: bool) -> str:
    """Returns the term for how the site reads its rows."""
    return question(_settings_term("TableSettings", tables, _TABLE_KEYS), repr(withholds))


def task_term(task: Task) -> str:
    name, keys = _TASKS.get(task.kind, (task.kind, ()))
    return _settings_term(name, task, keys)


def briefing_term(context: RunContext) -> str:
    """Returns the term for the run, and for all of its schema that decides how a row is encoded."""
    schema = context.schema.model_dump_json(
        include={"classes": True, "columns": {"__all__": _COLUMN_KEYS}, "matrix_width": True}
    )
    run, rows = context.briefing.run, context.briefing.total_rows
    return f"Briefing(run={run!r}, schema={schema!r}, total_rows={rows}, slots=(), offers=())"


def charge_term(charge: Charge) -> str:
    return (
        f"Charge(release={charge.release!r}, run={charge.run!r}, cost={charge.cost!r}, "
        f"delta={charge.delta!r})"
    )


def _settings_term(name: str, settings: Settings, keys: Sequence[str]) -> str:
    later = sorted(settings.model_dump(exclude=set(keys), exclude_defaults=True))
    return name + question(*(f"{key}={getattr(settings, key)!r}" for key in (*keys, *later)))
