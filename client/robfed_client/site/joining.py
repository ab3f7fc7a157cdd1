"""`robfed join`: one client, on its own machine.

Someone else wrote the kit, so the only code that is loaded, and the only files that are read
outside the kit, are those that this site's operator names.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from robfed_client.attacks.settings import Byzantine
from robfed_client.connection import HOW_TO_FETCH, Connection, FrameCache
from robfed_client.kit import ClientKit, read_settings, refuse_attack
from robfed_client.privacy.admission import unlisted_columns
from robfed_client.privacy.approval import with_budget
from robfed_client.privacy.gate import Gate
from robfed_client.privacy.keyring import Keyring
from robfed_client.privacy.partners import read_revoked
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.privacy.preview import preview
from robfed_client.privacy.selections import SELECTIONS_FOLDER, note_selection
from robfed_client.settings import ClientSettings
from robfed_client.site.folders import (
    ACCOUNT_FILE,
    keep_to_account,
    own_policy,
    prepare_folder,
    refuse_links,
)
from robfed_client.site.results import REPORT_FILE, keeping
from robfed_client.trainer.behavior import PERSONAL_FILE
from robfed_client.trainer.replies import forget_replies
from robfed_client.training.behavior import LABELS_FILE, OUTER_FILE
from robfed_common.aggregation.custom import CustomRule
from robfed_common.arrays import Arrays
from robfed_common.data.digest import Digest, digest
from robfed_common.data.items import Items
from robfed_common.errors import InputError, RunError
from robfed_common.files.storage import write_text
from robfed_common.saved_model.model_file import MODEL_FILE, ModelSpec, SavedModel, write_model
from robfed_common.saved_model.safetensors_file import SAFETENSORS_FILE, write_safetensors
from robfed_common.settings import files
from robfed_common.settings.base import Settings
from robfed_common.settings.features import first_conflict
from robfed_common.settings.plugins import FunctionName, load_function
from robfed_common.tasks.base import Task
from robfed_common.tasks.context import RunContext
from robfed_common.tasks.threads import thread_limit
from robfed_common.text import printable
from robfed_common.training.settings import CustomSettings
from robfed_common.wire import loop
from robfed_common.wire.addresses import checked_address
from robfed_common.wire.identity import Identity

log = logging.getLogger("robfed")

SENT_FILE, LEDGER_FOLDER = "sent.jsonl", "began"
_OWN_RESULTS = LABELS_FILE, OUTER_FILE, PERSONAL_FILE


def open_kit(
    home: Path,
    *,
    data: Path | None = None,
    validation: Path | None = None,
    attack: str | None = None,
    scale: float | None = None,
    after: int | None = None,
    options: Mapping[str, object] | None = None,
    factory: str | None = None,
    algorithm: str | None = None,
    coordinator: str | None = None,
    policy: Path | None = None,
    out: Path | None = None,
) -> ClientKit:
    """Reads a client's kit, and applies its operator's options."""
    if validation is not None and data is None:
        raise InputError("--validation goes with --data.")
    refuse_links(home, out or home, (data, validation, policy))
    settings = read_settings(home)
    if algorithm is not None:
        load_algorithm(algorithm)
    elif settings.algorithm is not None:
        raise InputError(_consent(settings.algorithm, "--algorithm"))
    amendments = {
        "coordinator": checked_address(coordinator or settings.coordinator),
        "task": consented_task(settings.task, factory),
        "attack": _attack(settings, attack, {"scale": scale, "after": after, "option": options}),
    }
    settings = settings.model_copy(update=amendments)
    rehearses = settings.attack is not None and settings.attack.attack == "optimized"
    if rehearses and isinstance(settings.target.pipeline.rule, CustomRule):
        raise InputError(
            "The optimized attack would run the code of the coordinator's custom rule, and a "
            "client runs only what you name. Try that attack with `robfed run`."
        )
    # An attack that the operator names must not run the rule's code either.
    if settings.attack is not None:
        settings = settings.model_copy(update={"target": settings.target.without_code()})
    if policy is not None and settings.attack is not None:
        raise InputError("This kit is set to attack, and an attacker keeps to no --policy.")
    if data is not None and attack is None:
        refuse_attack(settings)
    limits, vault = own_policy(policy, settings.name, data) if policy else (Policy(), None)
    if data is None:
        kit = with_kit_rows(home, settings)
    else:
        kit = ClientKit.with_files(settings, data, validation, limits)
    limits = with_budget(limits, settings)
    return replace(kit, policy=limits, vault=vault, home=home)


def open_keyring(
    home: Path, identity: Identity | None, out: Path, policy: Path | None, data: Path | None
) -> Keyring:
    """Returns the keyring that `robfed join` uses with these options."""
    refuse_links(home, out, (policy, data))
    name = read_settings(home).name
    vault = own_policy(policy, name, data)[1] if policy else None
    return Keyring(name, identity, vault or out, read_revoked(home))


def with_kit_rows(home: Path, settings: ClientSettings) -> ClientKit:
    """Loads a kit with the rows that it carries, and refuses one that names a data set."""
    kit = ClientKit.load(home, settings)
    parts = (part for shard in kit.shards.values() for part in vars(shard).values() if part)
    if any(isinstance(part.features, Items) for part in parts):
        raise InputError("This kit names a data set, and only you may. Name one with --data.")
    return kit


def show_preview(kit: ClientKit, out: Path) -> None:
    """Prints what would leave the site, without dialling anyone."""
    explain_columns(kit)
    print(*preview(kit, out), sep="\n")


def join(kit: ClientKit, identity: Identity | None, out: Path, threads: int = 1) -> bool:
    """Takes part in a run until it has finished, and returns whether its report came.

    `out` gets the private state and this site's results.
    """
    prepare_folder(out)
    if kit.settings.is_private and kit.home and kit.policy.account is None:
        keep_to_account(kit.home, out / ACCOUNT_FILE)
    return loop.run(take_part(kit, identity, out, out / SENT_FILE, threads=threads))


async def take_part(
    kit: ClientKit,
    identity: Identity | None,
    out: Path,
    sent: Path,
    run: str = "",
    plan: str = "",
    analysis: str = "kit",
    threads: int = 1,
) -> bool:
    """Answers the coordinator until the run ends, and returns whether its report came.

    A staying site names the `run` that it was offered, and the codes of its `plan` and `analysis`.
    """
    settings, shards = kit.settings, kit.shards.values()
    log.info(
        "%s dials %s (%s)%s.",
        settings.name,
        settings.coordinator,
        "PLAIN TEXT" if identity is None else "mutual TLS",
        f" to attack it with {settings.attack.attack}" if settings.attack else "",
    )

    @cache
    def owner(of_shard: Digest) -> str:
        return " ".join([settings.name, *map(of_shard, shards)])

    def keep_model(context: RunContext, model: Arrays) -> None:
        own = next(iter(shards)).train.inspection.columns
        schema = context.schema.with_notations({name: own[name].traits for name in own})
        spec = ModelSpec(
            seed=settings.seed, task=settings.task, tables=settings.data, agreed=schema
        )
        write_model(out / MODEL_FILE, SavedModel(spec, model))
        write_safetensors(out, context, model)

    explain_columns(kit)
    try:
        runtime = kit.runtime(out, owner=owner)
        runtime.on_finish, gate = keep_model, kit.gate(out, identity, runtime)
        if settings.is_private:  # the coordinator is sent no hash by which to notice other rows
            runtime.ledger = (kit.vault or out) / LEDGER_FOLDER / analysis
        else:
            _note_selection(kit, out)
    except RefusedError as refusal:
        log.warning("%s It will tell the coordinator so.", refusal)
        gate = Gate(None, refusal)
    gate.sent_log = sent
    gate.plan = plan
    # With the run and the plan, or equal hashes would show that two plans pick the same rows.
    rows = (
        "" if gate.refusal else kit.rows_digest(owner(digest) + (run and run + analysis), identity)
    )
    results = [out / name for name in (MODEL_FILE, SAFETENSORS_FILE, *_OWN_RESULTS)]
    connection = Connection(settings, identity, gate, FrameCache(), rows, run)
    with keeping([*results, out / REPORT_FILE]), thread_limit(threads, settings.task):
        if (has_model := await connection.run()) and connection.report:
            write_text(out / REPORT_FILE, connection.report)
    forget_replies(out)  # the run has finished, so no request will come again
    if gate.refusal is not None:
        raise gate.refusal
    if not has_model and settings.attack is None:
        raise RunError(
            f"The run has finished without {settings.name}, which was late or is excluded. Unless "
            f"it is excluded, it can fetch its results: {HOW_TO_FETCH}."
        )
    if runtime.lacks_results:
        raise RunError(
            f"The final model is in {out / MODEL_FILE}. But that folder has no private state of "
            "this run, so there is no verdict on this site's rows. Join with the --out that "
            "took part."
        )
    written = " and ".join(str(file) for file in results if has_model and file.exists())
    log.info("The run has finished.%s", written and f" See {written}.")
    return has_model and bool(connection.report)


def _note_selection(kit: ClientKit, out: Path) -> None:
    """Records the rows on which a real site answers, or refuses them as too like earlier ones."""
    folder = (kit.vault or out) / SELECTIONS_FOLDER
    if (sets := kit.row_sets()) and (found := note_selection(folder, sets, kit.min_count)):
        log.warning("%s", found.caution(kit.min_count))


def explain_columns(kit: ClientKit) -> None:
    """Logs each column that the policy does not list.

    Only the site's own log has them: the refusal that the coordinator hears names no column.
    """
    if kit.policy.columns is not None and (own := kit.shards.get(kit.settings.name)):
        for name in unlisted_columns(kit.policy, kit.settings, own):
            log.warning("The policy's `columns` does not list %s.", printable(name))


def consented_task(task: Task, factory: str | None) -> Task:
    """Returns the task with the code that the operator named, and refuses code not named."""
    if task.code is None:
        if factory is not None:
            raise InputError('--factory is for kits with task.kind = "custom" or "trainer".')
        return task
    if factory is None:
        raise InputError(_consent(task.code, "--factory"))
    return load_factory(task.model_dump() | {"factory": factory}, type(task))


def load_factory(table: Mapping[str, object], kind: type[Task] = CustomSettings) -> Task:
    named = files.validate(kind, table, origin="--factory", folder=Path())
    load_function(str(named.code))  # a typing error should not wait for the other members
    return named


def load_algorithm(name: str) -> None:
    """Loads the code that the operator names, so that this site knows its requests."""
    load_function(files.validate(_Named, {"code": name}, origin="--algorithm", folder=Path()).code)


class _Named(Settings):
    code: FunctionName


def _attack(settings: ClientSettings, name: str | None, flags: dict[str, Any]) -> Byzantine | None:
    """Returns the kit's attack, as changed by the one that the operator names and by its flags."""
    table = {} if settings.attack is None else settings.attack.model_dump(exclude_none=True)
    if name is not None:
        kind = {"attack": "custom", "function": name} if ":" in name else {"attack": name}
        is_same = kind["attack"] == table.get("attack")
        table = {k: v for k, v in table.items() if is_same or k in ("count", "site")} | kind
    elif "function" in table:
        raise InputError(_consent(table["function"], "--attack"))
    given = {flag: value for flag, value in flags.items() if value not in (None, {})}
    if not table:
        if given:
            raise InputError(f"--{min(given)} goes with --attack.")
        return None
    from robfed_client.attacks.catalogue import checked_options  # no honest site loads this

    table["options"] = table.get("options", {}) | given.pop("option", {})
    attack = files.validate(Byzantine, table | given, origin="--attack", folder=Path())
    checked_options(attack)
    if conflict := first_conflict([*settings.task.features(), *attack.features()]):
        raise InputError(f"{conflict}.")
    return attack


def _consent(function: str, flag: str) -> str:
    function = printable(function)
    return (
        f"This kit asks to run the code {function}, and a client runs only what you name. "
        f"Read it, copy it out of the kit, and name your copy with {flag} FILE.py:FUNCTION."
    )
