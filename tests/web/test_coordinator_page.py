"""The coordinator's page shows a run as its logs have it, at any number of clients."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from robfed.web.coordinator import CoordinatorPage
from robfed.web.roll import PAGE_SIZE
from robfed.web.watch import LiveRun
from robfed_common.wire.v1 import federation_pb2 as pb
from support.harness import FEDSGD, hostile, in_memory, lines, tiny


def fetch(page, query=""):
    return page.app.test_client().get(f"/?secret={page.app.config['PAGE_SECRET']}&{query}").text


def listed(html):
    return re.findall(r'<td class="name">(.*?)</td>', html)


def test_a_long_run_s_influence_is_thinned_evenly(tmp_path):
    page = CoordinatorPage()
    config = tiny(tmp_path, *FEDSGD, "rounds=230", hostile("nan"))
    in_memory(config, tmp_path / "run", observers=[page.watch])
    logged = [line["shares"] for line in lines(tmp_path / "run/influence.jsonl")]
    html = fetch(page)
    names = listed(html)
    assert "not finite" in html.partition(names[1])[0]
    for name, shares in page.watch.run.influence(names).items():
        assert shares == pytest.approx([each.get(name, 0) for each in logged[::4]])


def test_ten_thousand_clients_make_a_small_page_with_the_odd_ones_first(tmp_path):
    names = [f"client-{at:05}" for at in range(10_000)]
    status = pb.Status(clients=[pb.MemberStatus(name=name, status="ok") for name in names])
    status.clients[9876].status, status.clients[9876].reason = "excluded", "<b>lied</b>"
    admin = SimpleNamespace(
        status=lambda: status, progress=pb.Status, plan=SimpleNamespace(title="")
    )
    shares = {"round": 1, "shares": dict(zip(names, np.full(10_000, 1e-4).tolist(), strict=True))}
    (tmp_path / "influence.jsonl").write_text(json.dumps(shares) + '\n{"round": 2, "sha')
    (tmp_path / "metrics.jsonl").touch()
    page = CoordinatorPage()
    page.watch.run = LiveRun(tmp_path, admin)
    page.watch.run.description = "begun"

    html = fetch(page)
    assert listed(html) == [names[9876], *names[: PAGE_SIZE - 1]]
    assert len(html) < 100_000
    assert "9,999 ok" in html
    assert "&lt;b&gt;lied" in html
    assert listed(fetch(page, "search=client-0777")) == names[7770:7780]
    assert listed(fetch(page, "page=999"))[-1] == names[-1]
