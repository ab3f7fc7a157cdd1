"""Checks a site's file against its kit and its policy. It writes nothing and loads no code."""

from dataclasses import dataclass
from pathlib import Path

from robfed_client.kit import ClientKit, read_files, read_settings, refuse_attack, under_policy
from robfed_client.privacy.admission import check_run, unlisted_columns
from robfed_client.privacy.policy import Policy, read_policy
from robfed_client.reading.by_row.comparison import differences
from robfed_common.data.spelling import quote
from robfed_common.errors import InputError, RobfedError


@dataclass(frozen=True)
class FileCheck:
    """The doubts about a file that could be read, and the error with which joining would fail."""

    findings: list[str]
    failure: RobfedError | None = None


def check_file(
    kit: Path, file: Path, validation: Path | None, policy_file: Path | None
) -> FileCheck:
    """Reads a file as joining would. Raises if it cannot, or if the policy rules out the kit."""
    settings = read_settings(kit)
    refuse_attack(settings)
    if settings.task.reads_datasets:
        raise InputError("Only the problem's code can read this. Use `robfed join --preview`.")
    policy = Policy() if policy_file is None else read_policy(policy_file)
    settings = under_policy(settings, policy)
    shard = read_files(settings, file, validation)
    files = filter(None, (shard.train, shard.validation if validation else None))
    findings = [finding for records in files for finding in records.inspection.findings]
    if settings.is_private:
        findings += differences(file, settings.data, shard.train)
    if policy.columns is not None:
        unlisted = unlisted_columns(policy, settings, shard)
        findings += [f"The policy's `columns` does not list {quote(name)}." for name in unlisted]
    try:
        kept, notices = ClientKit(settings, {}, policy).withhold(shard)
        findings += notices
        check_run(policy, settings, shard)
        if not settings.is_private and len(kept.train):
            kept.describe()
    except RobfedError as error:
        return FileCheck(findings, error)
    return FileCheck(findings)
