"""What a site's page changes, and what a kit cannot make it do."""

import json
import tomllib

import pytest

from robfed.queueing.submissions import analysis_for
from robfed.web.site import site_app
from robfed_client.privacy.policy import RefusedError, read_policy
from robfed_client.site.admitting import Admission
from robfed_client.site.proposal import plan_code
from robfed_client.site.setup import SiteSetup
from robfed_client.site.station import Launch, Station
from robfed_common.errors import InputError
from robfed_common.protocol.messages import PlanOffer
from support.federation import command
from support.harness import in_thread, wait_for
from support.lasting import STUDY
from support.staying_sites import COLUMNS, cohort, study, toml

RUN = "0123abcd"


@pytest.fixture
def federation(provision):
    return provision(study("a", "b", data={"label": "outcome", "factors": {"age": 2}}))


@pytest.fixture
def station(federation, tmp_path):
    (folder := tmp_path / "site").mkdir()
    station = Station(folder, Launch(folder))
    station.open_kit(federation.kit("a"), data=cohort(tmp_path / "a.csv", 0))
    return station


def post(station, path, **form):
    app = site_app(station)
    return app.test_client().post(f"{path}?secret={app.config['PAGE_SECRET']}", data=form)


def test_the_page_and_the_command_write_one_policy_and_keep_what_was_there(station, tmp_path):
    by_hand = (
        '# Agreed by the board.\nsecure_group = 2  # see the minutes\n\n[data]\ndecimal = "."\n'
    )
    files = [tmp_path / "page.toml", tmp_path / "command.toml"]
    for file in files:
        file.write_text(by_hand)
    station.choose(policy=files[0])
    limits = {"min_rows": "20", "min_count": "", "epsilon": ""}
    ticks = {"lists": ["columns", "tasks"], "columns": ["age", "dose"], "tasks": ["glm"]}
    assert post(station, "/permit", **ticks, **limits, ask_first="on").status_code == 303
    changes = "ask_first=true", 'columns=["age", "dose"]', 'tasks=["glm"]', "min_rows=20"
    command("policy", files[1], *(f"--set={each}" for each in changes))

    written = files[0].read_text()
    assert written == files[1].read_text()
    assert set(by_hand.splitlines()) <= set(written.splitlines())
    policy = read_policy(files[0])
    assert (policy.columns, policy.secure_group, policy.data.decimal) == (("age", "dose"), 2, ".")
    for bad in "many", "-1":
        assert post(station, "/permit", **limits | {"min_rows": bad}).status_code == 400
    assert files[0].read_text() == written


def test_a_site_with_its_own_training_loop_is_set_up_with_no_columns(provision, tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit('no page may load this')")
    task = {"kind": "trainer", "factory": f"{tmp_path / 'mine.py'}:Mine"}
    federation = provision({"task": task, "clients": study("a")["clients"]})
    (folder := tmp_path / "site").mkdir()
    station = Station(folder, Launch(folder))
    station.open_kit(federation.kit("a"), data=tmp_path)
    app = site_app(station)
    for path in "/data", "/permissions":
        assert (
            "no columns" in app.test_client().get(f"{path}?secret={app.config['PAGE_SECRET']}").text
        )


def test_no_tick_allows_nothing(station):
    post(station, "/permit", lists=["columns", "tasks"], min_rows="", min_count="", epsilon="")
    assert (station.policy().columns, station.policy().tasks) == ((), ())


def test_the_page_names_the_column_of_persons_that_a_kit_groups_by(provision, station):
    kit = provision(study("a", "b", data={"label": "outcome", "group": "ward"})).kit("a")
    station.open_kit(kit)
    form = {"lists": "columns", "columns": ["age", "dose", "fever", "outcome"]}
    form |= {"min_rows": "", "min_count": "", "epsilon": ""}

    def admit():
        site = Admission(SiteSetup(kit, kit, data=station.choices.data, policy=station.policy_file))
        return site.admit(PlanOffer(RUN, "", ""))

    post(station, "/permit", **form, group="")
    with pytest.raises(RefusedError, match="by `group`"):
        admit()
    post(station, "/permit", **form, group="ward")
    assert admit().settings.data.group == "ward"
    app = site_app(station)
    page = app.test_client().get(f"/permissions?secret={app.config['PAGE_SECRET']}").text
    assert 'autocomplete="off" value="ward"' in page


def test_a_mend_keeps_the_kit_s_factors_for_other_columns(station):
    post(station, "/mend", column="dose", missing="-1; 999", factor="10", offset="")
    data = tomllib.loads(station.policy_file.read_text())["data"]
    assert data == {"factors": {"age": 2, "dose": 10}, "missing_in": {"dose": ["-1", "999"]}}


def test_an_approval_is_of_the_plan_that_was_read_and_outlasts_a_restart(federation, station):
    offer = PlanOffer(RUN, analysis_for(federation.home, STUDY).proposal, "")
    choices, code = station.choices, plan_code(offer.plan)
    site = Admission(SiteSetup(choices.kit, station.folder, data=choices.data), station)
    station._changed.clear()
    admitting = in_thread(site.admit, offer)
    wait_for(lambda: station.question)
    for run, other in ("ffffffff", code), (RUN, code[::-1]):
        assert post(station, "/decide", run=run, code=other, answer="yes").status_code == 400
    assert not admitting.done()
    assert post(station, "/decide", run=RUN, code=code, answer="yes").status_code == 303
    assert admitting.result(60).settings.task.kind == "glm"
    again = Station(station.folder, station.launch)
    assert (again.has_approved(RUN, code), again.has_approved("ffffffff", code)) == (True, False)


def test_ask_first_holds_for_covered_plans_and_for_the_kit_s_own(federation, tmp_path):
    policy = {"columns": COLUMNS, "tasks": ["classify", "glm"], "data": {"factors": {"age": 2}}}
    file, kit = toml(tmp_path / "policy.toml", policy), federation.kit("a")
    site = Admission(SiteSetup(kit, kit, data=cohort(tmp_path / "a.csv", 0), policy=file))
    offers = [
        PlanOffer(RUN, text, "") for text in ("", analysis_for(federation.home, STUDY).proposal)
    ]
    assert [site.admit(offer).settings.task.kind for offer in offers] == ["classify", "glm"]
    toml(file, policy | {"ask_first": True})
    for offer in offers:
        with pytest.raises(RefusedError, match="has not approved"):
            site.admit(offer)


def test_a_kit_cannot_bring_its_own_approvals(federation, tmp_path):
    kit, text = federation.kit("a"), analysis_for(federation.home, STUDY).proposal
    line = {"format": 1, "run": RUN, "plan": plan_code(text), "step": "approved"}
    (kit / "history.jsonl").write_text(json.dumps(line) + "\n")
    with pytest.raises(RefusedError, match="has not approved"):
        Admission(SiteSetup(kit, kit, data=cohort(tmp_path / "a.csv", 0))).admit(
            PlanOffer(RUN, text, "")
        )
    toml(kit / "site.toml", {"format": 1, "mode": "active", "kit": str(kit)})
    with pytest.raises(InputError, match="is a kit"):
        Station(kit, Launch(kit))
