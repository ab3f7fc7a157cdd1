"""What a run says of itself: one line as it begins, and its model and summary as it ends."""

from robfed_common.saved_model.model_file import MODEL_FILE, ModelSpec, SavedModel, write_model
from robfed_common.saved_model.safetensors_file import write_safetensors
from robfed_common.version import VERSION
from robfed_server.privacy.spending import privacy_summary
from robfed_server.run.rounds import Rounds
from robfed_server.run.summary import ClientSummary, Summary


def describe_run(rounds: Rounds) -> str:
    registry = rounds.run.registry
    kinds = rounds.plan.task.kind, rounds.driver.method
    in_sample = ""
    if rounds.plan.clients.sample:
        size, unit = (
            rounds.plan.sample_size(len(registry.members)),
            " groups" * bool(registry.groups),
        )
        in_sample = f", {registry.cohort_byzantine} in a sample of {size}{unit}"
    return (
        f"{' by '.join(dict.fromkeys(kinds))}, "
        f"{len(registry.rows())} clients, withstanding {registry.remaining_byzantine} hostile"
        f"{in_sample} ({rounds.driver.defense})"
    )


def write_results(rounds: Rounds, status: str, failure: str, seconds: float) -> None:
    run, plan, state = rounds.run, rounds.plan, rounds.state
    kit, registry = run.kit, run.registry
    driver, context, model = rounds.driver, rounds.context, rounds.model
    spec = ModelSpec(seed=plan.seed, task=plan.task, tables=plan.data, agreed=context.schema)
    write_model(run.folder.path / MODEL_FILE, SavedModel(spec, model))
    write_safetensors(run.folder.path, context, model)
    fault = driver.fault(state) if state.converged else None
    summary = Summary(
        version=VERSION,
        status=status,
        error=failure or None,
        rounds=rounds.round,
        converged=state.converged and not fault,
        not_converged=fault,
        exchanges=run.collector.exchanges.count,
        short_exchanges=run.collector.screening.short,
        seconds=seconds,
        algorithm=driver.method,
        defense=driver.defense,
        budget_left=registry.remaining_byzantine,
        heterogeneity=None,
        metrics=dict(rounds.recorder.metrics),
        test_rows=None if kit.test is None else len(kit.test),
        tested_by_clients=kit.is_tested_by_clients,
        rounding=run.tallies.rounding,
        privacy=privacy_summary(run, context.schema, rounds.round),
        clients=[ClientSummary(**row) for row in registry.rows()],
        warnings=[*rounds.warnings, *run.folder.reset_warnings()],
    )
    if rounds.best:
        summary.best_round = rounds.best.round or None
    driver.report(state, summary)
    if rounds.site_scores:
        rounds.site_scores.report(summary, run.folder.path)
    for observer in rounds.observers:
        observer.conclude(summary, model)
    run.folder.write_summary(summary)
