"""Robust aggregation: pre-aggregators that prepare the replies, and rules that combine them."""

from robfed_common.aggregation.pipeline import Pipeline, default_max_byzantine
from robfed_common.aggregation.points import Aggregate
from robfed_common.aggregation.preaggregators import AnyPreAggregator
from robfed_common.aggregation.rules import AnyRule

__all__ = ["Aggregate", "AnyPreAggregator", "AnyRule", "Pipeline", "default_max_byzantine"]
