"""Puts the stages of a run's defence together, once the briefing is known."""

from dataclasses import dataclass
from functools import partial
from typing import cast

from robfed_common.privacy.fixed_point import RESOLUTION
from robfed_common.settings.features import first_conflict
from robfed_common.tasks.context import RunContext
from robfed_common.training.context import TrainingContext, linear_structure
from robfed_server.defense.audit import Audit
from robfed_server.defense.combination import Combination
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.default import DefaultCombiner, with_ridge, with_whole_gradients
from robfed_server.defense.reference import Reference, ReferenceRows, RowsAndSites
from robfed_server.defense.settings import AUDIT
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.federation import Federation, Stage
from robfed_server.federation.trusted_sites import TrustedSites
from robfed_server.run.resources import Resources
from robfed_server.stateful import Stateful
from robfed_server.training.auditing import Auditing


@dataclass(frozen=True)
class Assembly:
    """The defended path of a reply. `stateful` and `memory` are as a `Driver` has them."""

    federation: Federation
    combination: Combination
    stateful: dict[str, Stateful]
    memory: dict[str, Stateful]
    has_reference: bool
    description: str


def assemble(run: Resources, context: RunContext) -> Assembly:
    plan, registry, linear = run.plan, run.registry, linear_structure(context)
    stages: list[Stage] = [with_whole_gradients]
    memory: dict[str, Stateful] = {}
    is_default = plan.defense.rule is None
    may_audit = not first_conflict([AUDIT, *plan.features(), *context.features()])
    is_audited = plan.defense.audit or (is_default and may_audit)
    if linear and (is_default or is_audited):
        stages.append(partial(with_ridge, linear))
    if is_audited:
        resolution = RESOLUTION if plan.privacy.secure_sums else 0.0
        convexity = cast(TrainingContext, context).problem.convexity  # an audit needs training
        memory["audit"] = audit = Audit(convexity or 0.0, linear, resolution)
        stages.append(Auditing(audit, registry, run.folder.keep_evidence))
    if reference := _reference(run, context):
        stages.append(reference)
    combiner = RuleCombiner(plan, registry)
    if is_default:
        combiner = DefaultCombiner(plan, registry, context, reference)
    combination = Combination(registry, combiner)
    federation = Federation(run.collector, stages, combination, context.dimensions, registry)
    description = f"audit + {combiner}" if is_audited else str(combiner)
    stateful: dict[str, Stateful] = {"combiner": combiner}
    return Assembly(federation, combination, stateful, memory, reference is not None, description)


def _reference(run: Resources, context: RunContext) -> Reference | None:
    rows = sites = None
    if run.kit.uses_reference and run.kit.reference is not None:
        rows = ReferenceRows(
            run.kit.reference, context, run.plan.task, run.plan.algorithm.rows_per_batch
        )
    if trusted := run.plan.defense.trusted:
        sites = TrustedSites(
            trusted,
            run.collector.selection,
            ClientWeights(run.registry, run.plan.defense).of,
            lambda request, names: run.collector.collect(request, context.dimensions, names),
        )
    return RowsAndSites(rows, sites, run.registry) if rows and sites else rows or sites
