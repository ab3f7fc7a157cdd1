"""Privacy accounts that 2bde1d8 wrote keep their meaning: nothing is paid twice, or forgotten.

In the cases named `unrecorded`, the sites have paid for a round that the coordinator asks again.
Noise follows the run's id, so these models are not compared with the uninterrupted ones.
"""

import json
import shutil

import pytest

from stored.machines import federate
from stored.runs import deployed, in_memory, lines, resume, summary

pytest.importorskip("dp_accounting")


def accounts(sites):
    files = sorted(sites.glob("*/*account.jsonl"))
    assert len(files) == 2
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def spent(account):
    """Sums the costs of profiles, the costs of rounds and the δ, and counts private-sgd's steps."""
    charges = [line for line in account if "cost" in line]
    return {
        "profile": sum(line["cost"] for line in charges if not line["run"]),
        "rounds": sum(line["cost"] for line in charges if line["run"]),
        "delta": sum(line["delta"] for line in charges),
        "steps": sum("sample" in line for line in account),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("private-gd", in_memory),
        ("private-gd-unrecorded", in_memory),
        ("private-sgd", in_memory),
        ("private-sgd-unrecorded", in_memory),
        ("deployed-private", deployed),
        ("deployed-private-unrecorded", deployed),
    ],
)
def test_resumed_site_spends_what_an_uninterrupted_one_does(unpack, name, how):
    case = unpack("2bde1d8", name)
    sites = case / ("at" if how is deployed else "interrupted/clients")
    stored, whole = accounts(sites), accounts(case / "uninterrupted/clients")
    assert all(spent(account)["profile"] and spent(account)["rounds"] for account in stored)

    run = resume(case, how)

    for before, after, wanted in zip(stored, accounts(sites), whole, strict=True):
        assert after[: len(before)] == before
        assert spent(after) == pytest.approx(spent(wanted), rel=1e-6)
    assert [client["status"] for client in summary(run)["clients"]] == ["ok", "ok"]
    assert summary(run)["metrics"]["accuracy"] > 0.7


@pytest.mark.slow
def test_spent_budget_lets_nothing_more_leave(unpack):
    case = unpack("2bde1d8", "deployed-private")
    shutil.rmtree(case / "at")
    sites = (case / "uninterrupted/clients").rename(case / "at")
    for site in sites.iterdir():
        (site / "sent.jsonl").unlink()
    stored = accounts(sites)

    federate(case, case / "new", status=1)

    assert accounts(sites) == stored
    for site in sites.iterdir():
        replies = lines(site, "sent")
        assert "epsilon" in json.dumps([line for line in replies if line["reply"] == "Refusal"])
        assert not any(line.get("numbers") for line in replies)
