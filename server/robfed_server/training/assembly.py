"""Puts a run's stages and its algorithm together, once the briefing is known."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from robfed_server.plan import Plan
from robfed_common.studies.settings import StudySettings
from robfed_common.tasks.context import RunContext
from robfed_common.errors import InputError
from robfed_common.privacy.fixed_point import RESOLUTION
from robfed_server.training.algorithms import ALGORITHMS, choose
from robfed_server.training.algorithms.base import Algorithm, State
from robfed_server.defense.audit import Audit
from robfed_server.defense.combiner import RuleCombiner
from robfed_server.defense.feature_clipping import FeatureClipping
from robfed_server.defense.linear import LinearCombiner, with_ridge
from robfed_server.defense.reference import ReferenceCombiner, ReferenceRows
from robfed_server.defense.reference_rule import ReferenceRuleCombiner
from robfed_server.defense.weighting import ClientWeights
from robfed_server.federation.combination import Combination
from robfed_server.federation.federation import Federation, Stage
from robfed_server.federation.auditing import Auditing
from robfed_server.federation.trusted_sites import TrustedSites
from robfed_server.run.resources import Resources
from robfed_server.stateful import Stateful
from robfed_server.studies.sites import Sites


@dataclass(frozen=True)
class Assembly:
    """`stateful` has everything that a checkpoint holds of the stages, by its stored key."""

    algorithm: Algorithm[Any, State]
    combination: Combination
    stateful: dict[str, Stateful]
    defense: str


def assemble(run: Resources, context: RunContext) -> Assembly:
    plan, registry, linear = run.plan, run.registry, context.linear
    stages: list[Stage] = []
    stateful: dict[str, Stateful] = {
        "ledger": registry,
        "exchanges": run.collector.exchanges,
        "short_exchanges": run.collector.screening,
    }
    is_default, is_audited = plan.defense.rule is None, _is_audited(plan, context)
    if linear and (is_default or is_audited):
        stages.append(partial(with_ridge, linear))
    if is_audited:
        resolution = RESOLUTION if plan.privacy.secure_sums else 0.0
        stateful["audit"] = audit = Audit(context.problem.convexity or 0.0, linear, resolution)
        stages.append(Auditing(audit, registry, run.folder.keep_evidence))

    clipping, combiner = None, RuleCombiner(plan, registry)
    if linear and is_default:
        stateful["feature_peaks"] = clipping = FeatureClipping(linear)
        combiner = LinearCombiner(plan, registry, linear)
    if reference := _reference(run, context):
        stages.append(reference)
        kind = ReferenceCombiner if is_default else ReferenceRuleCombiner
        combiner = kind(plan, registry, reference)
    combination = Combination(registry, combiner, clipping)
    stateful |= {"aggregator": combiner, "heterogeneity": combination.heterogeneity}

    federation = Federation(run.collector, stages, combination, context.dimensions, registry)
    if isinstance(plan.task, StudySettings):
        from robfed_server.studies.study import Study  # SciPy is slow to import

        sites = Sites(run.collector, registry, context.dimensions)
        study: Algorithm[Any, Any] = Study(plan.task, context, federation, plan.rounds, sites, plan)
        defense = "robust intervals" if registry.max_byzantine else "no trimming"
        return Assembly(study, combination, stateful, defense)
    suits_newton = reference is None and not plan.clients.sample
    settings = choose(plan.algorithm, context, suits_newton=suits_newton)
    algorithm = ALGORITHMS[type(settings)](settings, context, federation, plan.rounds)
    return Assembly(algorithm, combination, stateful, f"{'audit + ' * is_audited}{combiner}")


def _is_audited(plan: Plan, context: RunContext) -> bool:
    # Gradients that were rounded to bfloat16 would prove nothing.
    is_possible = context.problem.convexity is not None and not plan.network.bfloat16
    is_possible &= not (plan.privacy.epsilon or plan.algorithm.rows_per_batch)  # nor noisy ones
    if plan.defense.audit and not is_possible:
        raise InputError(
            "defense.audit needs a convex problem and exact gradients: no minibatches, no noise "
            "and no network.bfloat16."
        )
    return is_possible and (plan.defense.audit or plan.defense.rule is None)


def _reference(run: Resources, context: RunContext) -> ReferenceRows | TrustedSites | None:
    if trusted := run.plan.defense.trusted:
        return TrustedSites(
            trusted,
            run.collector.selection,
            ClientWeights(run.registry, run.plan.defense),
            lambda request, names: run.collector.collect(request, context.dimensions, names),
        )
    if run.kit.uses_reference and run.kit.reference is not None:
        return ReferenceRows(run.kit.reference, context, run.plan.algorithm.rows_per_batch)
    return None
