"""A coordinator that stays runs the plans in its queue, whatever befalls it or its sites."""

import asyncio
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pandas as pd
import pytest

import robfed
from robfed.deployment.console import Console
from robfed.queueing import jobs, submissions
from robfed.queueing.desk import MAX_STARTS, QueueDesk
from robfed.queueing.submissions import analysis_for
from robfed.web.coordinator import CoordinatorPage
from robfed_client.privacy.preview import preview
from robfed_client.site.admitting import Admission
from robfed_client.site.proposal import plan_code
from robfed_client.site.setup import SiteSetup
from robfed_common.protocol.messages import PlanOffer
from robfed_common.wire.identity import Identity
from robfed_common.wire.v1 import federation_pb2 as pb
from robfed_server.kit import read_settings
from robfed_server.transport.listener import Listener
from robfed_server.transport.service import Service
from support.federation import command, sites, until, weights
from support.harness import LOOPBACK, in_thread, lines
from support.lasting import STUDY, TRAINING, Lasting
from support.staying_sites import cohort, site_folder, study, toml


@contextmanager
def idle(federation):
    """A coordinator in this process, which takes plans and runs none."""
    home = federation.home
    listener = Listener(home, read_settings(home).plan.network, Identity.load(home), LOOPBACK)
    with jobs.opened(federation.out) as stored, listener:
        listener.service.desk = QueueDesk(home, stored, listener)
        yield listener.service.desk


def test_the_queue_is_kept_on_disk_and_answers_in_a_notebook_s_event_loop(provision, capsys):
    federation = provision(study("a", "b"))
    queue = robfed.connect(federation.home)

    async def cell():
        return queue.submit(STUDY)

    with idle(federation):
        assert federation.status()["phase"] == "idle"
        assert asyncio.run(cell()).folder == "0001-fever-and-dose"
        command("queue", "submit", federation.home)
        assert capsys.readouterr().out == "2\n"
        command("queue", "cancel", federation.home, 1)
        with pytest.raises(robfed.InputError, match="Another robfed process"):
            jobs.opened(federation.out).__enter__()
    with idle(federation):
        command("queue", "list", federation.home, "--json")
        first, second = json.loads(capsys.readouterr().out)["runs"]
        assert (first["state"], first["requester"]) == ("cancelled", "The pharmacy")
        assert second["state"] == "queued"
        with pytest.raises(robfed.RunError, match="Run 1: cancelled"):
            command("queue", "follow", federation.home, 1)
        for act, number, message in [
            (queue.fetch, 1, "no results: cancelled"),
            (queue.fetch, 2, "is queued"),
            (queue.cancel, 1, "ended already"),
            (queue.resume, 2, "nothing to resume"),
            (queue.cancel, 3, "no run 3"),
            (queue.cancel, 0, "numbered from 1"),
        ]:
            with pytest.raises(robfed.InputError, match=message):
                act(number)
        assert queue.resume(1).state == "queued"


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"format": 1}', b'{"format": 9}'])
def test_a_damaged_job_is_set_aside_by_name_and_nothing_is_lost(tmp_path, damage):
    with jobs.opened(tmp_path) as stored:
        first, second = (stored.add(None, jobs.Cover()) for _ in range(2))
    file = tmp_path / "queue/0002.json"
    whole = file.read_bytes()
    file.write_bytes(damage)
    (tmp_path / "queue/0002 (copy).json").write_bytes(whole)
    with jobs.opened(tmp_path) as stored:
        assert list(stored) == [first]
        assert stored.add(None, jobs.Cover()).number == 3
        with pytest.raises(robfed.InputError, match=r"run 2 is set aside.*0002\.json"):
            stored.update(2, state="cancelled")
    assert file.read_bytes() == damage
    file.write_bytes(whole)
    with jobs.opened(tmp_path) as stored:
        assert list(stored)[:2] == [first, second]


def test_the_list_and_the_page_name_a_damaged_job(provision):
    federation = provision(study("a", "b"))
    with idle(federation) as desk:
        desk.submit("")
    (federation.out / "queue/0001.json").write_text("{")
    with idle(federation) as desk:
        desk.submit("")
        damaged, queued = robfed.connect(federation.home).runs()
        app = CoordinatorPage(federation.home, None, desk).app
        page = app.test_client().get(f"/?secret={app.config['PAGE_SECRET']}")
    assert (damaged.state, queued.state, page.status_code) == ("failed", "queued", 200)
    assert "0001.json is damaged" in damaged.detail
    assert "0001.json is damaged" in page.text


def test_only_the_coordinator_s_kit_reaches_the_queue(provision):
    federation = provision(study("a", "b"))
    with pytest.raises(robfed.InputError, match="client's kit"):
        robfed.connect(federation.kit("a"))
    member = Console.open(federation.kit("a"), None, insecure=False)
    with idle(federation) as desk:
        desk.submit("")
        for method in "SubmitPlan", "ListRuns", "CancelRun", "ResumeRun", "FetchRun":
            with pytest.raises(robfed.RunError, match="needs the coordinator's kit"):
                member.call(method, pb.RunNumber(number=1))
        assert [run.state for run in desk.runs()] == ["queued"]


def test_a_plan_that_cannot_run_or_names_outside_files_is_not_queued(provision, tmp_path):
    federation = provision(study("a", "b"))
    queue, outside = robfed.connect(federation.home), cohort(tmp_path / "test.csv", 9)
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    custom = {"kind": "custom", "function": f"{tmp_path / 'mine.py'}:rule"}
    data = TRAINING["data"]
    with idle(federation):
        for changes, message in [
            ({"ronds": 3}, "Did you mean rounds"),
            ({"title": "x" * 201}, "title"),
            ({"data": data | {"test": str(outside)}}, "only files in the coordinator's kit"),
            ({"data": data | {"reference": "../../../test.csv"}}, "only files in"),
            ({"data": data | {"test": "key.pem"}}, "only files in"),
            ({"defense": {"rule": custom}}, "only files in"),
            ({"task": {"kind": "custom", "factory": "json:loads"}}, "only files in"),
        ]:
            with pytest.raises(robfed.InputError, match=message):
                queue.submit(TRAINING | changes)
        assert (queue.runs(), (tmp_path / "ran").exists()) == ([], False)
        shutil.copy(outside, federation.home)
        assert queue.submit(TRAINING | {"data": data | {"test": "test.csv"}}).number == 1


def test_a_federation_that_has_only_invited_takes_no_plan_yet(provision):
    federation = provision(study("a", "b"), "--invite")
    with idle(federation), pytest.raises(robfed.InputError, match="no members yet"):
        robfed.connect(federation.home).submit(STUDY)


def test_a_cover_changes_a_plan_s_code_only_where_it_is_given(provision):
    home = provision(study("a", "b")).home
    bare = {key: STUDY[key] for key in ("data", "task")}
    without, covered = (submissions.analysis_for(home, plan).proposal for plan in (bare, STUDY))
    assert plan_code(without) != plan_code(covered)
    assert not {"title", "purpose", "requester"} & json.loads(without).keys()
    assert json.loads(covered) == json.loads(without) | {k: STUDY[k] for k in STUDY.keys() - bare}


def test_a_plan_that_keeps_killing_the_coordinator_is_given_up(provision, monkeypatch):
    federation = provision(study("a", "b"))
    with jobs.opened(federation.out) as stored:
        stored.update(stored.add(None, jobs.Cover()).number, state="running", starts=MAX_STARTS)
    with idle(federation) as desk:
        takes = iter([desk._take])
        monkeypatch.setattr(desk, "_take", lambda: next(takes)())
        in_thread(desk.work).exception(60)
        (run,) = desk.runs()
    assert run.state == "failed"
    assert "died 10 times" in run.detail
    assert "robfed queue resume KIT 1" in run.detail


@pytest.mark.slow
def test_a_study_comes_back_to_another_machine_and_its_sites_get_the_estimates(provision, tmp_path):
    lasting = Lasting(provision)
    federation = lasting.federation
    lasting.serve()
    lasting.join("a")
    laptop = shutil.copytree(federation.home, tmp_path / "laptop")
    queue = robfed.connect(laptop, coordinator=f"localhost:{federation.port}")

    stuck = queue.submit(STUDY).number
    until(lambda: queue.runs()[0].detail == "waiting for b (offline)", "b is missed")
    queue.cancel(stuck)
    lasting.join("b")
    result = queue.run(toml(tmp_path / "plan.toml", STUDY), out=tmp_path / "fetched")

    rows = pd.concat(pd.read_csv(federation.folder / f"{name}.csv") for name in "ab")
    smf = pytest.importorskip("statsmodels.formula.api")
    pooled = smf.logit("ill ~ dose + age", rows.assign(ill=1 * (rows.fever == "yes"))).fit(disp=0)
    estimates = {row["term"]: row["estimate"] for row in result.tables["estimates"]}
    assert estimates["dose"] == pytest.approx(pooled.params["dose"], rel=1e-5)
    assert "Fever and dose" in (result.folder / "report.html").read_text()
    assert [run.state for run in queue.runs()] == ["cancelled", "finished"]
    plan = PlanOffer("0123abcd", submissions.analysis_for(federation.home, STUDY).proposal, "")
    files = {"data": federation.folder / "a.csv", "policy": federation.folder / "a.toml"}
    kit = Admission(SiteSetup(federation.kit("a"), tmp_path / "out", **files)).admit(plan)
    promised = " ".join(preview(kit, tmp_path / "out")).lower()
    sent = lines(federation.kit("a") / "sent.jsonl")
    revealed = {line["reveals"].lower() for line in sent if line.get("numbers")}
    assert len(revealed) > 2
    assert [each for each in revealed if each not in promised] == []
    report = site_folder(federation, "a", result.folder) / "report.json"
    until(report.exists, "the site has its report")
    told = json.loads(report.read_text())["study"]["tables"]["estimates"]
    assert {row["term"]: row["estimate"] for row in told} == estimates


@pytest.mark.slow
def test_a_killed_coordinator_resumes_and_a_site_that_missed_the_end_gets_the_model(provision):
    network = {"join_wait": 120, "deadline": 3, "quorum": 1}
    lasting = Lasting(provision, network=network, defense={"rule": "mean", "max_byzantine": 0})
    federation, queue = lasting.federation, lasting.queue
    coordinator = lasting.serve()
    plan = TRAINING | {"rounds": 150, "defense": {"rule": "mean", "max_byzantine": 0}}
    folders = [federation.out / queue.submit(plan).folder for _ in range(3)]
    _, site = lasting.join("a"), lasting.join("b")

    def kill_during(folder, process):
        until(lambda: len(lines(folder / "metrics.jsonl")) > 5, "the run is under way")
        process.kill()
        process.wait()
        assert not (folder / "summary.json").exists()

    kill_during(folders[0], coordinator)
    coordinator = lasting.serve()
    kill_during(folders[2], site)
    *_, last = queue.follow(3)
    assert (last.state, last.detail) == ("finished", "b will get the results on next connecting")
    assert weights(folders[0]) == weights(folders[1])
    assert "resumed" in (folders[0] / "events.jsonl").read_text()

    coordinator.kill()
    coordinator.wait()
    lasting.serve()
    lasting.join("b")
    until(lambda: not queue.runs()[2].detail, "b has fetched")
    assert weights(site_folder(federation, "b", folders[2])) == weights(folders[2])


def test_a_plan_cannot_call_what_a_kit_s_file_only_imports(provision):
    home = provision(sites("north", "south")).home
    (home / "model.py").write_text("from subprocess import run\n")
    with pytest.raises(robfed.InputError, match="no file of the kit defines"):
        analysis_for(home, {"task": {"kind": "custom", "factory": "model.py:run"}})


def test_a_site_that_hangs_up_on_its_farewell_has_fetched_though_every_thread_is_busy():
    desk, is_free = Mock(), threading.Event()
    session = desk.closing.return_value
    session.connections.exchange.replies = {"b": None}

    async def hang_up(*_):
        loop = asyncio.get_running_loop()
        loop.run_in_executor(None, is_free.wait)
        loop.call_soon(asyncio.current_task().cancel)

    async def join():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        hello = SimpleNamespace(name="b", run="r")
        late = Service(Mock(), None, Mock())._join_late(desk, hello, "", Mock())
        await asyncio.wait([asyncio.create_task(late)])
        is_free.set()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    session.converse = hang_up
    asyncio.run(join())
    desk.note_fetched.assert_called_once_with("r", "b")
