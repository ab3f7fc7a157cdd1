"""Puts a run's stages and its algorithm together, once the briefing is known."""

from dataclasses import dataclass
from typing import Any

from robfed_common.context import RunContext
from robfed_server.algorithms import ALGORITHMS, choose
from robfed_server.algorithms.base import Algorithm, State
from robfed_server.defense.anomalies import AnomalyMonitor
from robfed_server.defense.audit import Audit
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.reference import ReferenceCombiner, ReferenceRows
from robfed_server.federation.combination import Combination
from robfed_server.federation.federation import Federation, Stage
from robfed_server.federation.inspection import Inspection
from robfed_server.run.resources import Resources
from robfed_server.stateful import Stateful


@dataclass(frozen=True)
class Assembly:
    """`stateful` has everything that a checkpoint holds of the stages, by its stored key."""

    algorithm: Algorithm[Any, State]
    combination: Combination
    stateful: dict[str, Stateful]
    defense: str


def assemble(run: Resources, context: RunContext) -> Assembly:
    kit, plan, registry, collector = run.kit, run.plan, run.registry, run.collector
    stages: list[Stage] = []
    combiner = RuleCombiner(plan, registry)
    if kit.uses_reference and kit.reference is not None:
        stages.append(reference := ReferenceRows(kit.reference, context))
        combiner = ReferenceCombiner(plan, registry, reference)
    defense = str(combiner)
    stateful: dict[str, Stateful] = {
        "ledger": registry,
        "exchanges": collector.exchanges,
        "short_exchanges": collector.validation,
        "aggregator": combiner,
    }
    # Gradients that were rounded to bfloat16 would prove nothing.
    convexity = context.problem.convexity
    if plan.defense.rule is None and convexity is not None and not plan.network.bfloat16:
        stateful["audit"] = audit = Audit(convexity)
        stages.append(Inspection(audit, registry, run.folder.keep_evidence))
        defense = f"audit + {defense}"

    combination = Combination(combiner, AnomalyMonitor(registry))
    federation = Federation(collector, stages, combination, context.dimensions, registry)
    settings = choose(plan.algorithm, context, uses_reference=kit.uses_reference)
    algorithm = ALGORITHMS[type(settings)](settings, context, federation)
    return Assembly(algorithm, combination, stateful, defense)
