"""Who says how a site's file is read: its own policy, before its kit, and never a plan."""

import logging

import tomli_w

from robfed_client.privacy.policy import Policy, RefusedError
from robfed_common.data.settings import TableSettings
from robfed_common.text import printable

log = logging.getLogger("robfed")

# These keys of `[data]` ask something of columns, by the site's names for them. Every other key
# can change which cells a name means, or what a cell says, and so is the site's to set.
QUESTION_KEYS = {
    *("label", "label_type", "labels", "use", "ignore", "categorical", "group"),
    *("classes", "categories", "fills", "scales", "where", "derive"),
}
FILE_KEYS = set(TableSettings.model_fields) - QUESTION_KEYS


def own_reading(policy: Policy, kit: TableSettings) -> TableSettings:
    """Returns the kit's `[data]`, with the file read as the policy says.

    A policy that limits what leaves takes none of the kit's word for that. It refuses a kit that
    sets a key which it lacks, since to pass over a kit's units or codes would spoil the results.
    """
    own = policy.data.model_fields_set & FILE_KEYS
    unapproved = kit.model_dump(mode="json", include=FILE_KEYS - own, exclude_defaults=True)
    if unapproved and (policy.columns is not None or policy.epsilon or policy.min_count > 1):
        lines = tomli_w.dumps({"data": unapproved}).splitlines()
        shown = "\n".join(printable(line, len(line)) for line in lines)
        log.warning("If this is true of your file, add it to your policy:\n\n%s\n", shown)
        keys = ", data.".join(unapproved)
        raise RefusedError("data", f"its kit sets data.{keys}, which its policy lacks")
    return kit.model_copy(update={key: getattr(policy.data, key) for key in own})
