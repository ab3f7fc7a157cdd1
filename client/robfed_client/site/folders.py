"""Where a site writes: its results, and the files that guard its rows."""

import json
import logging
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import Field

from robfed_client.kit import ROWS_FOLDER, SETTINGS_FILE
from robfed_client.privacy.partners import PARTNERS_FOLDER
from robfed_client.privacy.policy import Policy, read_policy
from robfed_client.state_store import keep_newest_state
from robfed_client.trainer.replies import forget_replies
from robfed_common.errors import InputError
from robfed_common.files.storage import replacing, write_text
from robfed_common.settings import files
from robfed_common.settings.base import ClientName, Natural, Settings
from robfed_common.text import printable
from robfed_common.wire.identity import Identity

log = logging.getLogger("robfed")

ACCOUNT_FILE, SITES_FILE, NOTE_FILE = "account.jsonl", "robfed-sites.toml", "account-place.json"


def prepare_folder(out: Path) -> None:
    """Creates a site's output folder, and refuses one that is read-only or a coordinator's."""
    out.mkdir(parents=True, exist_ok=True)
    if (out / "run.json").exists() or not os.access(out, os.W_OK):
        raise InputError(f"{out} is read-only, or is a coordinator's. Name another with --out.")


def forget_secrets(out: Path, *, keeps_state: bool = False) -> None:
    """Deletes what a simulated site needed only until its run had finished.

    With `keeps_state` its last private state stays, from which more rounds can go on.
    """
    forget_replies(out)
    has_state = keeps_state and any(map(keep_newest_state, out.glob("state/*/")))
    for name in [PARTNERS_FOLDER] if has_state else ["state", PARTNERS_FOLDER]:
        shutil.rmtree(out / name, ignore_errors=True)
    for name in "site.secret", "masks.jsonl":
        (out / name).unlink(missing_ok=True)
    if not any(out.iterdir()):
        out.rmdir()


def refuse_links(home: Path, out: Path, named: Iterable[Path | None] = ()) -> None:
    """Refuses a kit that could lead the site to write, or to take its rows, outside that kit.

    `named` are the files that the operator gave, which may be links wherever they lie.
    """
    root = home.resolve()
    is_written = out.resolve().is_relative_to(root) or out.absolute().is_relative_to(
        home.absolute()
    )
    is_written &= os.access(root, os.W_OK)
    only_read = {root / name for name in (SETTINGS_FILE, *Identity.FILES)}
    only_read |= {path.parent.resolve() / path.name for path in named if path}
    for path in _entries(root):
        status, is_rows = path.lstat(), path.is_relative_to(root / ROWS_FOLDER)
        if is_rows:  # Kubernetes mounts a kit as links within it
            is_safe = path.resolve().is_relative_to(root)
        elif stat.S_ISREG(status.st_mode):  # only a log is written in place
            is_safe = not is_written or status.st_nlink == 1 or path.suffix != ".jsonl"
        else:
            is_safe = not is_written or stat.S_ISDIR(status.st_mode) or path in only_read
        if not is_safe:
            raise InputError(
                f"{printable(str(path), 500)} is a link or a device, and could lead outside the "
                "kit. `robfed provision` writes none. Delete it, or ask for the kit again."
            )


def _entries(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        yield from (Path(parent, name) for name in (*folders, *names))


class _Site(Settings):
    names: tuple[ClientName, ...]  # the first becomes part of a folder's name
    files: tuple[str, ...] = ()


class _Owner(Settings):
    """The site that an account belongs to. Its first `shared_bytes` are of unknown sites."""

    site: Natural
    shared_bytes: Natural


class _Sites(Settings):
    """The sites that keep their files in one folder, in the order in which they came."""

    format: Literal[1] = 1
    sites: tuple[_Site, ...] = ()
    accounts: dict[str, _Owner] = Field(default_factory=dict)


def own_policy(path: Path, name: str, data: Path | None) -> tuple[Policy, Path | None]:
    """Reads a policy, and returns it with this site's own account, and the folder of its secret.

    The first site has its files beside the policy, and each later one a folder there. A site is
    known by its file or else by its name, so a kit with a new name gains no new account. An account
    that the policy names is shared on purpose. There is no folder if that place is read-only.
    """
    policy = read_policy(path)
    account = policy.account or path.resolve().with_suffix(".account.jsonl")
    folder, file = account.parent, str(data.resolve()) if data else None
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        return policy.model_copy(update={"account": account}), None
    with FileLock(folder / f".{SITES_FILE}.lock"):
        record = folder / SITES_FILE
        known = files.load_versioned(_Sites, record) if record.exists() else _Sites()
        sites, place = _with_site(known.sites, name, file)
        size = account.stat().st_size if account.exists() else 0
        owner = known.accounts.get(account.name) or _Owner(site=place, shared_bytes=size)
        if (now := _Sites(sites=sites, accounts=known.accounts | {account.name: owner})) != known:
            write_text(record, files.to_toml(now))
        own = folder / f"site-{place + 1}-{sites[place].names[0]}"
        if policy.account is None and owner.site != place:
            account = _branch(account, own, owner.shared_bytes)
    return policy.model_copy(update={"account": account}), own if place else folder


def _with_site(
    sites: tuple[_Site, ...], name: str, file: str | None
) -> tuple[tuple[_Site, ...], int]:
    by_file = [at for at, site in enumerate(sites) if file in site.files]
    by_name = [at for at, site in enumerate(sites) if name in site.names]
    place = [*by_file, *by_name, len(sites)][0]
    before = sites[place] if place < len(sites) else _Site(names=())
    if sites and not before.names:
        log.info("%s is taken for a new site, with an account and a secret of its own.", name)
    names, paths = (*before.names, name), filter(None, (*before.files, file))
    site = _Site(names=tuple(dict.fromkeys(names)), files=tuple(dict.fromkeys(paths)))
    return (*sites[:place], site, *sites[place + 1 :]), place


def _branch(account: Path, folder: Path, shared_bytes: int) -> Path:
    """Returns a site's own account, which starts with whatever may have been spent on its rows."""
    own = folder / account.name
    folder.mkdir(exist_ok=True)
    if shared_bytes and not own.exists():
        with replacing(own) as file:
            file.write(account.read_bytes()[:shared_bytes])
    return own


def keep_to_account(home: Path, account: Path) -> None:
    """Notes where a kit with no policy has its account, and refuses an empty one elsewhere.

    The note is only ever compared, since a kit must not choose where a site writes.
    """
    note, place = home / NOTE_FILE, str(account.resolve())
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        earlier = Path(json.loads(note.read_bytes())["account"])
        if earlier.exists() and not account.exists():
            raise InputError(
                f"What this kit has spent is in {printable(str(earlier), 500)}. Join with the "
                f"--out that you used then, or copy that file to {account}."
            )
    with suppress(OSError):  # a kit may be read-only
        write_text(note, json.dumps({"format": 1, "account": place}))
