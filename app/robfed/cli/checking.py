"""`robfed check`."""

from pathlib import Path
from typing import Annotated

import typer

from robfed.cli.options import Overrides
from robfed_common.errors import InputError


def check(
    source: Annotated[str, typer.Argument(help="A configuration, or a client's kit.")],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's rows.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's validation rows.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With a kit: this site's own limits.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Look for data that would be misread, withheld or refused. Trains nothing, dials nobody."""
    from robfed.cli.logs import show_logs

    show_logs()
    if Path(source).is_dir():
        if data is None or overrides:
            raise InputError("To check a site's file against its kit, give --data and no --set.")
        _at_site(Path(source), data, validation, policy)
    elif data or validation or policy:
        raise InputError(
            f"--data, --validation and --policy go with a client's kit, and {source} is no folder."
        )
    else:
        _show(_across_sites(source, overrides or []))


def _show(findings: list[str]) -> None:
    for finding in findings:
        print(finding)
    print(f"{len(findings):,} finding{'s' * (len(findings) != 1)}.")


def _at_site(kit: Path, file: Path, validation: Path | None, policy_file: Path | None) -> None:
    """Checks a site's file against its kit.

    It fails as joining would, but writes nothing and loads no code.
    """
    from robfed_client.kit import read_settings
    from robfed_client.privacy.admission import check_run, check_settings, unlisted_columns
    from robfed_client.privacy.disclosure import withhold
    from robfed_client.privacy.own_reading import own_reading
    from robfed_client.privacy.policy import Policy, read_policy
    from robfed_client.reading.by_row.comparison import differences
    from robfed_client.reading.shards import read_shard
    from robfed_common.data.spelling import quote

    settings = read_settings(kit)
    if settings.task.reads_datasets:
        raise InputError("Only the problem's code can read this. Use `robfed join --preview`.")
    policy = Policy() if policy_file is None else read_policy(policy_file)
    check_settings(policy, settings)
    settings = settings.model_copy(update={"data": own_reading(policy, settings.data)})
    is_private = settings.privacy.epsilon is not None
    shard = read_shard(
        file,
        validation,
        tables=settings.data,
        task=settings.task,
        held_out_share=settings.held_out_share,
        seed=settings.seed,
        by_row=is_private,
    )
    files = filter(None, (shard.train, shard.validation if validation else None))
    findings = [finding for records in files for finding in records.inspection.findings]
    if is_private:
        findings += differences(file, settings.data, shard.train)
    if policy.columns is not None:
        unlisted = unlisted_columns(policy, settings, shard)
        findings += [f"The policy's `columns` does not list {quote(name)}." for name in unlisted]
    kept = shard
    if (min_count := max(settings.min_count, policy.min_count)) > 1:
        kept, notices = withhold(shard, min_count, by_name_only=is_private)
        findings += notices
    _show(findings)
    check_run(policy, settings, shard)
    if not is_private:
        kept.describe()


def _across_sites(source: str, overrides: list[str]) -> list[str]:
    from robfed.config.loading import load_config
    from robfed.simulation.dataset import build_dataset
    from robfed.simulation.roles import Roles

    config = load_config(source, overrides)
    dataset = build_dataset(config, Roles.of(config.clients, config.seed))
    return [*dataset.align(config).warnings, *dataset.unshared_findings()]
