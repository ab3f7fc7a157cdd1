"""What both ends say when a site cannot go on, and that it goes on once it can."""

import shutil
import stat
from datetime import timedelta

import pytest

from robfed.config.loading import load_config
from robfed.deployment import authority
from robfed_client.site.setup import SiteSetup
from robfed_client.site.staying import StayingSite
from robfed_common.errors import RunError
from robfed_server.kit import CoordinatorKit
from robfed_server.run.defense_seed import claim_served
from support.federation import sites, until, write_table
from support.harness import PATIENCE, AtRound, Federation, events, finish


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["other rows", "no file"])
def test_a_staying_site_says_what_is_wrong_and_tries_again(provision, tmp_path, wrong):
    federation = provision(sites("a") | {"rounds": 3000, "output": {"checkpoint_seconds": 0.001}})
    rows = write_table(tmp_path / "a.csv", 0)
    site, coordinator = federation.join("a", "--stay", "--data", rows), federation.serve()
    until(lambda: len(federation.lines("metrics")) > 5, "it trains")
    coordinator.terminate()
    coordinator.wait()
    site.kill()
    site.wait()
    for state in federation.kit("a").glob("runs/*/state"):
        shutil.rmtree(state)
    site = federation.join("a", "--stay", "--data", write_table(rows, 1))
    until(lambda: "waits for a plan" in site.log.read_text(), "it has started")
    if wrong == "no file":
        rows.unlink()

    federation.serve("--resume")
    cause = {"other rows": "it has other rows", "no file": "its file is missing"}[wrong]
    until(lambda: cause in str(federation.lines("events")), "the coordinator hears why")
    write_table(rows, 0)
    until(lambda: "'resumed'" in str(federation.lines("events")), "the run goes on")
    assert "excluded" not in str(federation.lines("events"))


def test_a_run_that_lacks_a_site_with_other_rows_says_so(tmp_path):
    config = sites("a") | {"rounds": 4, "network": {"reconnect_wait": 1, "quorum_wait": 0.1}}
    federation, rows = Federation(load_config(config), tmp_path), write_table(tmp_path / "a.csv", 0)
    coordinator = federation.serve(observers=[AtRound({3: interrupt})])
    for ending in (federation.join("a", data=rows), coordinator):
        assert ending.exception(PATIENCE)
    endings = federation.serve(resume=True), federation.join("a", data=write_table(rows, 1))
    assert all("other rows" in str(ending.exception(PATIENCE)) for ending in endings)
    assert "other rows" in (federation.out / "summary.json").read_text()


@pytest.mark.parametrize("is_lost", [False, True])
def test_lost_momentum_reaches_the_summary(tmp_path, is_lost):
    config = sites("a") | {"rounds": 4, "algorithm": "sgd", "network": {"reconnect_wait": 1}}
    federation, rows = Federation(load_config(config), tmp_path), write_table(tmp_path / "a.csv", 0)
    coordinator = federation.serve(observers=[AtRound({3: interrupt})])
    for ending in (federation.join("a", data=rows), coordinator):
        assert ending.exception(PATIENCE)
    if is_lost:
        shutil.rmtree(federation.kit("a") / "state")
    finish(federation.serve(resume=True), federation.join("a", data=rows))
    assert len(events(federation.out, "reset")) == is_lost
    assert ("a went on without" in (federation.out / "summary.json").read_text()) == is_lost


def test_a_staying_site_names_its_certificate_once_that_has_expired(
    provision, tmp_path, monkeypatch
):
    federation = provision(sites("a"))
    monkeypatch.setattr(authority, "VALIDITY", timedelta(hours=-1))
    expired = authority.Authority.load(federation.kits / "authority").issue_client("a")
    kit = federation.kit("a")
    with pytest.raises(RunError, match=r"cert\.pem expired"):
        StayingSite(SiteSetup(kit, kit, data=write_table(tmp_path / "a.csv", 0))).stay(expired)


def test_each_served_run_has_a_seed_that_only_its_owner_can_read(provision, tmp_path):
    kit, seeds = CoordinatorKit.load(provision(sites("a")).home), set()
    for run in tmp_path / "one", tmp_path / "two":
        with claim_served(run, kit, resume=False, rows="") as (_, seeded):
            seeds.add(seed := seeded.settings.plan.defense.seed)
            (holder,) = (file for file in run.iterdir() if str(seed) in file.read_text())
            assert stat.S_IMODE(holder.stat().st_mode) == 0o600
    assert len(seeds) == 2
