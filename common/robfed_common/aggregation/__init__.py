"""Robust aggregation: pre-aggregators that prepare the replies, and rules that combine them."""

from robfed_common.aggregation.pipeline import AnyRule, Pipeline, default_max_byzantine
from robfed_common.aggregation.points import Aggregate
from robfed_common.aggregation.preaggregators import AnyPreAggregator

__all__ = ["Aggregate", "AnyPreAggregator", "AnyRule", "Pipeline", "default_max_byzantine"]
