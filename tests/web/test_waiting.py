"""A run waits for a site's decision, and outlasts a pause and a cancellation unchanged."""

import re
import time
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from support.browsing import address_of, get
from support.federation import until, weights
from support.harness import lines
from support.lasting import TRAINING, Lasting
from support.staying_sites import cohort


@pytest.mark.slow
def test_a_slow_approval_a_pause_and_a_cancellation_change_no_bit(provision, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "profile"))
    clients = {"sites": [{"name": "a", "file": "a.csv"}], "jitter": 0.02}
    lasting = Lasting(provision, "a", network={"join_wait": 2, "quorum_wait": 0}, clients=clients)
    federation, queue = lasting.federation, lasting.queue
    lasting.serve()
    site = federation.join("a", "--data", cohort(tmp_path / "a.csv", 0), "--web", 0)
    address = address_of(site.log.read_text)
    lasting.until_presence("a", "connected")

    def post(path, **form):
        opener = build_opener(ProxyHandler({}))
        opener.open(address.replace("/?", f"/{path}?"), urlencode(form).encode()).close()

    def approve():
        page = address.replace("/?", "/plan?")
        fields = until(
            lambda: re.findall(r'name="(run|code)" value="(\w+)"', get(page)[1]), "asked"
        )
        post("decide", **dict(fields), answer="yes")

    def progress():
        done = len(lines(folder / "metrics.jsonl"))
        until(lambda: len(lines(folder / "metrics.jsonl")) > done + 2, "the run goes on")

    plan = TRAINING | {"rounds": 100}
    folder = federation.out / queue.submit(plan).folder
    lasting.until_presence("a", "awaiting approval")
    time.sleep(3)  # beyond join_wait
    approve()
    progress()
    post("pause")
    lasting.until_presence("a", "paused")
    assert queue.runs()[0].state == "running"
    post("connect")
    progress()
    queue.cancel(1)
    assert queue.fetch(1, out=tmp_path / "part").summary["rounds"] < 100
    queue.resume(1)
    assert [run.state for run in queue.follow(1)][-1] == "finished"

    whole = federation.out / queue.submit(plan).folder
    approve()
    assert [run.state for run in queue.follow(2)][-1] == "finished"
    assert weights(folder) == weights(whole)
