"""What the operator of a staying site has given it: a kit, files, a policy and a folder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from robfed_client.kit import ClientKit, read_settings
from robfed_client.privacy import approval
from robfed_client.privacy.account import Account
from robfed_client.privacy.policy import Policy, RefusedError
from robfed_client.settings import ClientSettings
from robfed_client.site import joining
from robfed_client.site.folders import (
    ACCOUNT_FILE,
    keep_to_account,
    own_policy,
    prepare_folder,
    refuse_links,
)
from robfed_client.site.listing import offered_columns
from robfed_client.site.proposal import analysis_of, plan_code, propose
from robfed_common.errors import InputError, ToldError
from robfed_common.files.storage import write_text
from robfed_common.protocol.column_kinds import Kind
from robfed_common.protocol.messages import PlanOffer
from robfed_common.wire.addresses import checked_address

RUNS_FOLDER, PLAN_FILE = "runs", "plan.json"

Stamps = dict[Path, tuple[int, ...]]


class SiteSetup:
    """Reads the site's policy and its rows, afresh each time. `out` gets a folder for each run."""

    def __init__(
        self,
        home: Path,
        out: Path,
        *,
        data: Path | None = None,
        validation: Path | None = None,
        policy: Path | None = None,
        factory: str | None = None,
        coordinator: str | None = None,
    ) -> None:
        """Checks the operator's options, so that a slip fails now and not when a plan comes."""
        refuse_links(home, out, (data, validation, policy))
        kit = read_settings(home)
        if kit.attack is not None:
            raise InputError("This kit is set to attack, and a site that stays is honest.")
        if validation is not None and data is None:
            raise InputError("--validation goes with --data.")
        for file in filter(None, (data, validation)):
            if not file.exists():  # a data set may be a folder
                raise InputError(f"There is no file {file}.")
        if factory is not None:
            joining.load_factory({"factory": factory})
        where = checked_address(coordinator or kit.coordinator)
        self.kit = kit.model_copy(update={"coordinator": where})
        self._kit_rows = {} if data else joining.with_kit_rows(home, kit).shards
        self._home, self.out, self.data, self.validation = home, out, data, validation
        self._policy_file, self.factory = policy, factory
        prepare_folder(out)
        limits, _ = self.policy()
        if kit.is_private and limits.account is None:
            keep_to_account(home, out / ACCOUNT_FILE)

    def policy(self) -> tuple[Policy, Path]:
        """Returns the policy as it is now, and the one folder of the site's secret for all runs."""
        if self._policy_file is None:
            return Policy(), self.out
        policy, vault = own_policy(self._policy_file, self.kit.name, self.data)
        return policy, vault or self.out

    def budget(self) -> tuple[float, float] | None:
        """Returns the ε that the site has spent and its total, or None if it has no budget."""
        policy = approval.with_budget(self.policy()[0], self.kit)
        if policy.epsilon is None:
            return None
        return Account(policy.account or self.out / ACCOUNT_FILE, policy).epsilon(), policy.epsilon

    def stamps(self) -> Stamps:
        """Returns what changes when the policy or a data file does."""
        stamps: Stamps = {}
        for path in filter(None, (self._policy_file, self.data, self.validation)):
            with suppress(OSError):
                status = path.stat()
                stamps[path] = status.st_ino, status.st_mtime_ns, status.st_size
        return stamps

    def own_plan(self) -> ClientSettings:
        if self.kit.task.code is None:
            return self.kit
        task = joining.consented_task(self.kit.task, self.factory)
        return self.kit.model_copy(update={"task": task})

    def read(self, settings: ClientSettings, policy: Policy, vault: Path) -> ClientKit:
        if self.data is None:
            own = self._kit_rows[settings.name]
            lacks_part = settings.task.validation_share and own.validation is None
            if settings.data != self.kit.data or lacks_part:
                raise ToldError(
                    "The kit's rows were read for another plan. Name a file with --data.",
                    "it has only the rows in its kit, which were read for another plan",
                )
            kit = ClientKit(settings, self._kit_rows)
        elif not self.data.exists():
            raise ToldError(f"There is no file {self.data}.", "its file is missing")
        else:
            kit = ClientKit.with_files(settings, self.data, self.validation, policy)
        policy = approval.with_budget(policy, self.kit)
        kit = replace(kit, policy=policy, vault=vault, home=self._home)
        joining.explain_columns(kit)
        kit.runtime(self.out)  # the policy refuses here, ahead of any prompt or folder
        return kit

    def folder_of(self, offer: PlanOffer, settings: ClientSettings) -> Path:
        return (
            self.out / RUNS_FOLDER / f"{settings.task.kind}-{analysis_code(offer)[:8]}-{offer.run}"
        )

    def run_folder(self, offer: PlanOffer, settings: ClientSettings) -> Path:
        folder = self.folder_of(offer, settings)
        if folder.is_symlink() or folder.parent.is_symlink():
            raise InputError(f"{folder} is behind a link. Name a folder of your own with --out.")
        # Two codes can be made to start alike. Sharing a folder, their plans would show whether
        # they read the same rows.
        if offer.plan and (folder / PLAN_FILE).exists():
            earlier = (folder / PLAN_FILE).read_bytes().decode()
            if plan_code(analysis_of(earlier)) != analysis_code(offer):
                raise RefusedError("plans", "it has run another plan under this run's id")
        prepare_folder(folder)
        write_text(folder / PLAN_FILE, offer.plan or propose(settings))
        return folder

    def has_joined(self, run: str) -> bool:
        return any(self.out.glob(f"{RUNS_FOLDER}/*-{run}"))

    def offered_columns(self) -> dict[str, Kind]:
        rows = self.data or self._kit_rows[self.kit.name].train
        return offered_columns(self.kit, self.policy()[0], rows)


def analysis_code(offer: PlanOffer) -> str:
    return plan_code(analysis_of(offer.plan)) if offer.plan else "kit"
