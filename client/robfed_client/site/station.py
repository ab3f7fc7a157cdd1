"""A site that is run from a page: what its operator has chosen, kept across restarts."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from robfed_client.kit import ROWS_FOLDER, SETTINGS_FILE, read_settings
from robfed_client.privacy.policy import Policy, read_policy
from robfed_client.privacy.policy_file import amend_policy
from robfed_client.site.folders import ACCOUNT_FILE, refuse_links
from robfed_client.site.invitation import is_invitation, make_request
from robfed_client.site.results import OnReport
from robfed_client.site.review import Review
from robfed_client.site.setup import SiteSetup
from robfed_client.site.staying import StayingSite
from robfed_client.site.steward import Steward
from robfed_common.errors import InputError, explain
from robfed_common.files.storage import write_text
from robfed_common.settings import files
from robfed_common.settings.base import Settings
from robfed_common.text import printable
from robfed_common.wire.identity import Identity, load_identity

log = logging.getLogger("robfed")

CHOICES_FILE, POLICY_FILE = "site.toml", "policy.toml"
RETRY_SECONDS = 30  # after a failure, such as a drive that is not there yet
KEPT_APPROVALS = 1000


@dataclass(frozen=True)
class Launch:
    """What only the command line can say. `out` gets the results and the private state."""

    out: Path
    factory: str | None = None
    coordinator: str | None = None
    threads: int = 1
    insecure: bool = False
    on_report: OnReport | None = None


class Choices(Settings):
    """The contents of `site.toml`. Each approval is a run's id with its plan's code.

    In the mode "setup", the site dials nobody.
    """

    format: Literal[1] = 1
    mode: Literal["setup", "active", "paused"] = "setup"
    kit: Path | None = None
    data: Path | None = None
    validation: Path | None = None
    policy: Path | None = None
    approved: tuple[tuple[str, str], ...] = ()


@dataclass
class Question:
    """A plan that waits for the operator, with the lines that say what would leave."""

    review: Review
    preview: list[str]
    answer: bool | None = None


class Station(Steward):
    """Runs a staying site as its operator has chosen, and starts it afresh at each change.

    One thread calls `run`, and any may call the rest. `folder` must not be in a kit, since whoever
    wrote the kit could then make these choices. `failure` says why the site has stopped, and
    `contact` is "unknown", "made", or the reason why the coordinator cannot be reached.
    """

    def __init__(self, folder: Path, launch: Launch) -> None:
        super().__init__()
        if any((each / SETTINGS_FILE).exists() for each in (folder, *folder.resolve().parents)):
            raise InputError(f"{folder} is a kit, or is in one. Name a folder of your own.")
        self.folder, self.launch = folder.absolute(), launch
        self.question: Question | None = None
        self.site: StayingSite | None = None
        self.failure, self.contact = "", "unknown"
        self._lock, self._changed = threading.RLock(), threading.Event()
        file = folder / CHOICES_FILE
        self.is_new = not file.exists()
        self.choices = Choices() if self.is_new else files.load_versioned(Choices, file)

    @property
    def policy_file(self) -> Path | None:
        own = self.folder / POLICY_FILE
        return self.choices.policy or (own if own.exists() else None)

    def policy(self) -> Policy:
        return read_policy(self.policy_file) if self.policy_file else Policy()

    def identity(self) -> Identity | None:
        assert self.choices.kit is not None
        return None if self.launch.insecure else load_identity(self.choices.kit)

    @property
    def has_certificate(self) -> bool:
        return self.choices.kit is not None and not is_invitation(self.choices.kit)

    @property
    def has_rows(self) -> bool:
        kit = self.choices.kit
        return bool(self.choices.data or (kit and any(kit.glob(f"{ROWS_FOLDER}/*/"))))

    @property
    def has_permissions(self) -> bool:
        """Returns whether the operator has said which analyses may run."""
        with suppress(InputError):
            return self.policy().tasks is not None
        return False

    def choose(self, **changes: Any) -> None:
        """Records the operator's choices, and starts the site afresh under them."""
        self._save(**changes)
        self._changed.set()

    def open_kit(self, kit: Path, **changes: Any) -> None:
        """Takes up a kit. If it is an invitation, the site makes its key and its request.

        A kit that is open already keeps the request that it has made.
        """
        kit = kit.resolve()
        read_settings(kit)
        refuse_links(kit, self.launch.out)
        if kit != self.choices.kit:
            if is_invitation(kit):
                make_request(kit)
            changes = {"mode": "setup", "approved": ()} | changes
        self.choose(kit=kit, **changes)

    def choose_file(self, role: Literal["data", "validation"], file: Path) -> None:
        if not file.exists():
            raise InputError(f"There is no file {file}.")
        self.choose(**{role: file.resolve()})

    def amend_policy(self, changes: Mapping[str, Any]) -> None:
        with self._lock:
            # A first policy must not move the account and the secret from where they have been.
            first = {"account": str(self.launch.out.absolute() / ACCOUNT_FILE)}
            file = self.policy_file
            amend_policy(
                file or self.folder / POLICY_FILE, changes if file else first | {**changes}
            )
        self._changed.set()

    def connect(self) -> None:
        if not (self.has_certificate and self.has_rows):
            raise InputError("The site needs its kit, its certificate and its data file first.")
        self.choose(mode="active")

    def leave(self) -> None:
        """Stops, and forgets the kit. The policy, the account and the records stay."""
        self.choose(mode="setup", kit=None, approved=())

    def answer(self, run: str, code: str, *, approves: bool) -> None:
        """Decides on the plan that waits, if that is the one which the operator has read."""
        with self._lock:
            question = self.question
            if question is None or (question.review.run, question.review.code) != (run, code):
                raise InputError("That plan is no longer waiting, so nothing was decided.")
            if approves:
                self._save(approved=(*self.choices.approved, (run, code))[-KEPT_APPROVALS:])
            question.answer, self.question = approves, None

    def run(self) -> NoReturn:
        """Takes part, pauses or idles, as the operator has chosen, until it is interrupted."""
        while True:
            self._changed.clear()
            self.failure, self.contact = "", "unknown"
            try:
                self._attend(self.choices)
            except Exception as error:
                failure = explain(error) or f"Unexpected {type(error).__name__}: {error}"
                self.failure = printable(str(failure), 2000)
                log.warning("%s", self.failure)
            retry_at = time.monotonic() + RETRY_SECONDS
            # On Windows, Ctrl-C cannot end a long wait.
            while not self._changed.wait(0.5) and time.monotonic() < retry_at:
                pass

    def has_approved(self, run: str, code: str) -> bool:
        return (run, code) in self.choices.approved

    def decide(self, review: Review, is_withdrawn: Callable[[], bool]) -> bool | None:
        self.question = question = Question(review, review.preview())
        log.info("A plan waits for approval on the page.")
        while question.answer is None and not is_withdrawn() and not self._changed.wait(0.05):
            pass
        with self._lock:
            self.question = None
            return question.answer

    def wants_stop(self) -> bool:
        return self._changed.is_set()

    def note_contact(self, problem: str | None) -> None:
        self.contact = problem or "made"

    def _attend(self, choices: Choices) -> None:
        self.site = None
        if choices.mode == "setup" or choices.kit is None or not self.has_certificate:
            return
        setup = SiteSetup(
            choices.kit,
            self.launch.out,
            data=choices.data,
            validation=choices.validation,
            policy=self.policy_file,
            factory=self.launch.factory,
            coordinator=self.launch.coordinator,
        )
        self.site = site = StayingSite(
            setup, threads=self.launch.threads, steward=self, on_report=self.launch.on_report
        )
        (site.stay if choices.mode == "active" else site.pause)(self.identity())

    def _save(self, **changes: Any) -> None:
        with self._lock:
            choices = self.choices.model_copy(update=changes)
            write_text(self.folder / CHOICES_FILE, files.to_toml(choices))
            self.choices = choices
