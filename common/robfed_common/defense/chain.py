"""The default defence: one table of steps, each from replies and state to replies and state."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from robfed_common.aggregation import Pipeline
from robfed_common.aggregation.rules import SpectralTrim
from robfed_common.defense.claims import believe_trusted, cap_counts, limit_lengths
from robfed_common.defense.class_shares import vote_on_shares
from robfed_common.defense.confinement import (
    can_confine,
    confine_narrow_classes,
    limit_narrow_sides,
    must_take_sides,
)
from robfed_common.defense.contest import contest
from robfed_common.defense.feature_clipping import clip_features
from robfed_common.defense.filtering import filter_residuals
from robfed_common.defense.narrow_classes import limit_narrow_classes
from robfed_common.defense.panel import Panel, State
from robfed_common.defense.trust import weigh_by_trust
from robfed_common.protocol.operation import Operation, Part
from robfed_common.training.problems.linear import LinearStructure


class ChainStep(NamedTuple):
    name: str
    apply: Callable[[Panel, State], tuple[Panel, State]]
    suits: Callable[[Panel], bool]


def trim_axes(panel: Panel, state: State) -> tuple[Panel, State]:
    """Gives the shares of the rule `spectral-trim` to replies that no other step has judged."""
    pipeline = Pipeline(rule=SpectralTrim())
    shares = pipeline.combine(panel.vectors, panel.max_byzantine, None, panel.shares).shares
    assert shares is not None
    return replace(panel, shares=shares), state


def suits_filter(request: Operation, part: Part, linear: LinearStructure | None) -> bool:
    """Returns whether a reply that is not split by class goes to the filter, as one class.

    The others, such as Newton directions and a network's momenta, are better served by a trim.
    """
    return request.is_local_update(part) or bool(linear and part.gradient_at)


def _is_compared(panel: Panel) -> bool:
    return panel.by_class is not None


def _classes(panel: Panel) -> int:
    return panel.by_class.mixes.shape[1] if panel.by_class else 0


def _has_trusted_sites(panel: Panel) -> bool:
    return bool(panel.trusted and panel.by_class and panel.by_class.reference)


CHAIN = (
    ChainStep("limit-lengths", limit_lengths, _is_compared),
    ChainStep("cap-counts", cap_counts, lambda panel: True),
    ChainStep("vote-on-shares", vote_on_shares, lambda panel: _classes(panel) > 1),
    ChainStep("filter", filter_residuals, _is_compared),
    ChainStep("limit-narrow-classes", limit_narrow_classes, lambda panel: _classes(panel) > 2),
    ChainStep("vote-again", vote_on_shares, lambda panel: _classes(panel) > 1),
    ChainStep("believe-trusted", believe_trusted, _has_trusted_sites),
    ChainStep("contest", contest, lambda panel: _classes(panel) > 1 and panel.anchor is None),
    ChainStep("confine-narrow-classes", confine_narrow_classes, can_confine),
    ChainStep("limit-narrow-sides", limit_narrow_sides, must_take_sides),
    ChainStep("clip-features", clip_features, lambda panel: panel.linear is not None),
    ChainStep("trust", weigh_by_trust, lambda panel: panel.anchor is not None),
    ChainStep("spectral-trim", trim_axes, lambda panel: not (panel.by_class or panel.anchor)),
)


def defend(panel: Panel, state: State) -> tuple[Panel, State]:
    """Applies each step that suits the panel. The last panel's `result` is the aggregate."""
    for step in CHAIN:
        if step.suits(panel):
            panel, state = step.apply(panel, state)
    return panel, state
