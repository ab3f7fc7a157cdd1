"""Robust aggregation: steps that prepare the clients' vectors, and rules that combine them."""

from robfed_common.aggregation.cloud import Combined
from robfed_common.aggregation.pipeline import Pipeline, default_budget
from robfed_common.aggregation.rules import AnyRule
from robfed_common.aggregation.steps import AnyStep

__all__ = ["AnyRule", "AnyStep", "Combined", "Pipeline", "default_budget"]
