"""Earlier formats of the coordinator's checkpoint."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from robfed_common.migrations.models import add_notations

Table = dict[str, Any]

_STATE_KEYS = {
    "runner": "nesterov",
    "caution": "step_scale",
    "milestone": "last_checked_model",
}
_NESTEROV_KEYS = {"position": "iterate", "ahead": "lookahead", "streak": "steps"}
_RECORD_KEYS = {"is_misfit": "is_excused", "signs": "anomalies"}


def has_checksum(version: int) -> bool:
    return version > 1


def from_format_1(checkpoint: Table, path: Path) -> Table:
    """Lists the audit's one observation of each level, and adds what format 1 did not keep."""
    audit = checkpoint.get("audit", {})
    for level in ("lower", "upper"):
        if seen := audit.get(level):
            audit[level] = {"0": {"gradients": {}, "loss_bounds": {}} | seen}
    for record in checkpoint["ledger"].values():
        record["members_rows"] = {}
    for trust in checkpoint.get("aggregator", {}).get("trust", {}).values():
        trust |= {"logs": {}, "shortest": np.inf} | trust
    added = {"notations": {}, "observers": {}, "heterogeneity": {"estimate": None, "warning": None}}
    return added | checkpoint


def from_format_2(checkpoint: Table, path: Path) -> Table:
    """Names each key after its field, and writes out the empty memory of a finished defence."""
    state = _renamed(checkpoint.pop("state"), _STATE_KEYS)
    for key in state.keys() & {"nesterov", "proxy"}:
        state[key] = _renamed(state[key], _NESTEROV_KEYS)
        state[key] |= {"last_point": np.zeros(0), "last_gradient": np.zeros(0)}
        state["axes"] = np.zeros((0, 0))  # the preconditioner stays diagonal
    if "moves" in state:  # of `newton`, which goes on without units
        state |= {"scales": np.zeros(0), "axes": np.zeros((0, 0))}
    state["adam"] = {}  # only `sgd` reads it
    if "first_moment" in state:  # of `single-loop`
        state["outer_sensitivity"] = 1.0
    if "results" in state:  # a study's
        state |= {"coefficients": state.pop("model"), "baseline": 0.0}
    if notations := checkpoint.pop("notations"):
        add_notations(schema := json.loads(checkpoint["briefing"]["schema"]), notations)
        checkpoint["briefing"]["schema"] = json.dumps(schema)
    records = checkpoint.pop("ledger").items()
    combiner = _combiner(checkpoint.pop("aggregator", {}), checkpoint.pop("feature_peaks", {}))
    return checkpoint | {
        "state": state,
        "registry": {name: _renamed(record, _RECORD_KEYS) for name, record in records},
        "combiner": combiner,
        "tallies": {"exposure": None, "rounding": None},
        "audit": {"peaks": {}, "lower": {}, "upper": {}} | checkpoint.get("audit", {}),
    }


def _combiner(aggregator: Table, peaks: Table) -> Table:
    """Hands trust and the features' peaks to the chain of steps. No step reads the old credits."""
    steps = {part: {"peaks": each} for part, each in peaks.items()}
    for part, trust in aggregator.get("trust", {}).items():
        steps[part] = steps.get(part, {}) | {"logs": {}} | trust
    return {"rule_states": aggregator.get("previous", {}), "steps": steps}


def _renamed(table: Table, names: dict[str, str]) -> Table:
    return {names.get(key, key): value for key, value in table.items()}
