"""The columns that a site lists for the coordinator: names and kinds, and nothing else."""

from pathlib import Path

from robfed_client.privacy.admission import unlisted
from robfed_client.privacy.disclosure import is_personal
from robfed_client.privacy.own_reading import own_reading
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.settings import ClientSettings
from robfed_common.data.records import Records
from robfed_common.data.spelling import column_key
from robfed_common.protocol.column_kinds import Kind


def offered_columns(kit: ClientSettings, policy: Policy, rows: Path | Records) -> dict[str, Kind]:
    """Returns the columns that the policy lists or, if it lists none, those of the kit's own plan.

    Columns that name people are never among them.
    """
    from robfed_client.reading.kinds import column_kinds  # its libraries are slow to import

    if kit.task.reads_datasets or (policy.ask_first and policy.columns is None):
        return {}
    tables = own_reading(policy, kit.data)
    plain = tables.model_copy(update={"where": None, "derive": {}})
    groups = {column_key(name) for name in (tables.group, policy.group) if name}

    found = set()

    def is_offered(name: str) -> bool:
        found.add(column_key(name))
        if is_personal(name) or column_key(name) in groups:
            return False
        return tables.reads(name) if policy.columns is None else not unlisted(policy, plain, [name])

    kinds = column_kinds(rows, tables, is_offered, by_row=kit.is_private or bool(policy.epsilon))
    # In a file with no header, the names would be one person's cells.
    label = tables.inputs([tables.label]) if tables.label else ()
    has_header = bool(label) and found.issuperset(map(column_key, label))
    if isinstance(rows, Path) and not (has_header or tables.columns or policy.columns is not None):
        reason = "its policy lists none, and no label of its kit's shows that its file has a header"
        raise RefusedError("columns", reason)
    return kinds
