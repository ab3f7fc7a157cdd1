"""A study's site, under a coordinator that asks again in another way."""

from dataclasses import replace

from robfed_common.protocol.messages import Answer
from robfed_common.protocol.pooled import Seating
from robfed_common.studies.operations import Opening, Tabulate
from support.prying import BRIEFING, SCHEMA, ask, gate, patients, study


def test_a_second_briefing_cannot_regroup_the_categories(provision, tmp_path):
    """Each grouping would hide other cells."""
    federation = provision(study("a", "b") | {"task": "describe", "algorithm": "auto"})
    site = gate(federation, "a", patients(tmp_path / "a.csv"))
    request = Tabulate((Opening((0,)),), False, seating=Seating(alone=("a",)))
    assert isinstance(ask(site, request), Answer)
    *numbers, ward = SCHEMA.columns
    columns = *numbers, ward.model_copy(update={"categories": ("east",)})
    schema = SCHEMA.model_copy(update={"columns": columns}).model_dump_json()
    site.brief(replace(BRIEFING, schema=schema))
    assert ask(site, request).key == "min_count"
