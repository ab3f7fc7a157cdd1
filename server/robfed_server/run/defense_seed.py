"""The seed of a served run's defence. Each run has its own, which only its owner can read."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from robfed_common.data.digest import Digest, records_digest
from robfed_common.data.items import Items
from robfed_common.data.shard import Shard
from robfed_common.errors import InputError
from robfed_common.files.storage import replacing
from robfed_server.kit import CoordinatorKit
from robfed_server.plan import Plan
from robfed_server.run.folder import SEED_FILE, RunFolder, claim, read_json


@contextmanager
def claim_served(
    path: Path, kit: CoordinatorKit, *, resume: bool, rows: str, run: str = ""
) -> Iterator[tuple[RunFolder, CoordinatorKit]]:
    """Claims a run's folder, and yields it with the kit under that run's `defense.seed`.

    Clients know `seed`, so the defence must draw from another. One that the plan gives is used.
    """
    plan, file = kit.settings.plan, path / SEED_FILE
    recorded = _recorded_seed(path) if resume else None

    def with_files(of_shard: Digest) -> str:
        """Adds the hashes of the files of any data set that the kit only names."""
        own = [Shard(each) for each in (kit.test, kit.reference) if each]
        named = (each for each in own if isinstance(each.train.features, Items))
        return rows + "".join(of_shard(each).removeprefix(records_digest(each)) for each in named)

    with claim(path, _seeded(plan, recorded), resume=resume, rows=with_files, run=run) as folder:
        if not (file.exists() and folder.load()):
            given = plan.defense.seed if recorded is None else recorded
            with replacing(file, private=True) as secret:
                secret.write(b"%d" % (secrets.randbits(63) if given is None else given))
        if not (digits := file.read_bytes()).isdigit():
            raise InputError(f"{file} is damaged. Restore it, or delete it to draw a new seed.")
        settings = kit.settings.model_copy(update={"plan": _seeded(plan, int(digits))})
        yield folder, replace(kit, settings=settings)


def _recorded_seed(path: Path) -> int | None:
    """Returns the seed among a run's settings, where earlier releases kept it."""
    match read_json(path / "run.json") if (path / "run.json").exists() else None:
        case {"settings": {"defense": {"seed": int(seed)}}}:
            return seed
    return None


def _seeded(plan: Plan, seed: int | None) -> Plan:
    return plan.model_copy(update={"defense": plan.defense.model_copy(update={"seed": seed})})
