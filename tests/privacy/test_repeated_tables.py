"""A study's site, under a coordinator that asks again in another way."""

from dataclasses import replace

from robfed_common.protocol.messages import Answer
from robfed_common.studies.operations import Tabulate
from support.prying import BRIEFING, SCHEMA, ask, gate, patients, study


def test_a_second_briefing_cannot_regroup_the_categories(provision, tmp_path):
    """Each grouping would hide other cells."""
    federation = provision(study("a", "b") | {"task": "describe", "algorithm": "auto"})
    site = gate(federation, "a", patients(tmp_path / "a.csv"))
    assert isinstance(ask(site, Tabulate(11 * 3 * 4, 0)), Answer)
    *numbers, ward = SCHEMA.columns
    columns = *numbers, ward.model_copy(update={"categories": ("east",)})
    schema = SCHEMA.model_copy(update={"columns": columns}).model_dump_json()
    site.brief(replace(BRIEFING, schema=schema))
    assert ask(site, Tabulate(9 * 3 * 4, 0)).key == "min_count"
