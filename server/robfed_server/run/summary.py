"""What a run says of itself: one line as it begins, and its model and summary as it ends."""

from typing import Any

from robfed_common.privacy.accounting import THRESHOLD_SHARE, cost_of, epsilon_of, profile_share
from robfed_common.saved_model.model_file import ModelSpec, write_model
from robfed_common.saved_model.safetensors_file import write_safetensors
from robfed_server.run.rounds import Training
from robfed_server.run.tables import write_tables


def describe_run(training: Training) -> str:
    registry = training.run.registry
    kinds = training.plan.task.kind, training.assembly.algorithm.settings.kind
    in_sample = ""
    if training.plan.clients.sample:
        size, unit = (
            training.plan.sample_size(len(registry.members)),
            " groups" * bool(registry.groups),
        )
        in_sample = f", {registry.cohort_byzantine} in a sample of {size}{unit}"
    return (
        f"{' by '.join(dict.fromkeys(kinds))}, "
        f"{len(registry.rows())} clients, withstanding {registry.remaining_byzantine} hostile"
        f"{in_sample} ({training.assembly.defense})"
    )


def _privacy(training: Training) -> dict[str, Any]:
    """The most that any site spent. A round that was cut short may have been paid for."""
    plan, privacy = training.plan, training.plan.privacy
    epsilon = privacy.epsilon  # private-sgd pays for all its rounds in the first
    if privacy.epsilon is not None and plan.algorithm.kind != "private-sgd":
        profile = profile_share(is_table=bool(training.context.schema.columns))
        share = profile + (1 - profile) * min((training.round + 1) / plan.rounds, 1)
        cost = share * cost_of(privacy.epsilon, privacy.delta)
        epsilon = min(epsilon_of(cost, (1 - THRESHOLD_SHARE) * privacy.delta), privacy.epsilon)
    groups = list(map(list, training.run.registry.groups.values()))
    return {"epsilon": epsilon, "delta": epsilon and privacy.delta, "groups": groups}


def write_results(training: Training, status: str, failure: str, seconds: float) -> None:
    run, plan, state = training.run, training.plan, training.state
    kit, registry = run.kit, run.registry
    schema = training.context.schema.with_notations(training.constants["notations"])
    spec = ModelSpec(seed=plan.seed, task=plan.task, tables=plan.data, agreed=schema)
    write_model(run.folder.path / "model.npz", spec, state.model, state.outer)
    write_safetensors(run.folder.path, training.context, state.model)
    fault = training.assembly.algorithm.fault(state) if state.converged else None
    summary = {
        "status": status,
        "error": failure or None,
        "rounds": training.round,
        "converged": state.converged and not fault,
        "not_converged": fault,
        "exchanges": run.collector.exchanges.count,
        "short_exchanges": run.collector.screening.short,
        "seconds": seconds,
        "algorithm": training.assembly.algorithm.settings.kind,
        "defense": training.assembly.defense,
        "budget_left": registry.remaining_byzantine,
        "heterogeneity": training.assembly.combination.heterogeneity.estimate,
        "metrics": dict(training.recorder.metrics),
        "test_rows": None if kit.test is None else len(kit.test),
        "tested_by_clients": kit.test is None and kit.settings.ask_clients,
        "privacy": _privacy(training),
        "clients": registry.rows(),
        "warnings": training.warnings,
    }
    if study := training.assembly.algorithm.results(state):
        write_tables(run.folder.path, study["tables"])
        summary["study"] = study
    if training.site_scores:
        summary |= training.site_scores.write(run.folder.path)
    for observer in training.observers:
        observer.conclude(summary, state)
    run.folder.write_summary(summary)
