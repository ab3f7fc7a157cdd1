"""Both pages in Chromium, against real processes."""

import math
import tomllib

import pandas as pd
import pytest

from support.browsing import address_of, chromium, look, press
from support.federation import command
from support.harness import free_port, hostile, saved, tiny
from support.lasting import STUDY, TRAINING, Lasting
from support.staying_sites import cohort

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="window.injected=1"><script>window.injected=1</script>'


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium(), args=["--no-proxy-server"])


@pytest.fixture
def open_page(browser):
    """Opens addresses at a laptop's width. None may load from elsewhere, or raise an error."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(60_000)
    context.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    context.on("weberror", lambda error: faults.append(error.error))

    def opened(address):
        page = context.new_page()
        page.goto(address)
        return page

    yield opened
    context.close()
    assert not faults


def shows(page, text, state=None):
    expect(page.get_by_text(text).filter(visible=True).first).to_be_visible()
    if state:
        look(page, state)


def download(page, name, to):
    with page.expect_download() as pending:
        page.get_by_role("link", name=name).click()
    pending.value.save_as(to)
    return to


def test_from_an_invitation_to_a_report_with_a_restart_of_each_side(provision, open_page, tmp_path):
    lasting = Lasting(provision, ("north", "south"))
    federation, queue = lasting.federation, lasting.queue
    command("member", "revoke", federation.kits, "north")
    command("member", "add", federation.kits, "north", "--invite")
    kit = federation.hand_over("north", tmp_path / "inbox/north")
    # North writes doses in thousandths, and 999 for an age that it does not know.
    truth = pd.read_csv(cohort(tmp_path / "truth.csv", 1, rows=200))
    truth.loc[:5, "age"] = None
    messy = truth.assign(dose=(truth.dose * 1000).round(), age=truth.age.fillna(999))
    messy.assign(**{MARKUP: 1}).to_csv(tmp_path / "inbox/patients.csv", index=False)

    serving, siting = (
        ("--web", free_port()),
        ("site", "--web", free_port(), "--out", tmp_path / "n"),
    )
    coordinator, site = lasting.serve(*serving), federation.start(*siting)
    lasting.join("south")
    analyst = open_page(address_of(coordinator.log.read_text))
    shows(analyst, "No plan has been submitted yet", "coordinator-empty")
    steward = open_page(address_of(site.log.read_text))
    look(steward, "site-empty")

    press(steward, "Find the kit")
    steward.get_by_label("Or paste its place").fill(str(tmp_path))
    press(steward, "Use it")
    shows(steward, "is not a client's kit", "site-wrong-kit")
    steward.go_back()
    steward.get_by_label("Or paste its place").fill(f'"{kit}"')
    press(steward, "Use it")
    look(steward, "site-invitation")
    request = download(steward, "Download its request", tmp_path / "request.pem")
    analyst.get_by_label("request.pem").set_input_files(request)
    analyst.get_by_label("Its fingerprint").fill(steward.locator(".fingerprint").inner_text())
    press(analyst, "Approve")
    look(analyst, "coordinator-approved")
    certificate = download(analyst, "Download its certificate", tmp_path / "cert.pem")
    steward.get_by_label("cert.pem").set_input_files(certificate)
    press(steward, "Install it")
    assert not (federation.kit("north") / "key.pem").exists()

    press(steward, "Find the file")
    look(steward, "site-browse")
    press(steward, "patients.csv")
    shows(steward, "999", "site-data")
    steward.get_by_label("Codes for missing in age").fill("999")
    steward.get_by_label("Multiply dose by").fill("0.001")
    press(steward, "Save and read again")
    look(steward, "site-data-mended")
    press(steward, "Next: say what may be used")
    for name in "ward", MARKUP:
        steward.get_by_label(name, exact=True).uncheck()
    look(steward, "site-permissions")
    press(steward, "Save")
    policy = tomllib.loads((tmp_path / "n/policy.toml").read_text())
    assert sorted(policy["columns"]) == ["age", "dose", "fever", "outcome"]
    assert policy["data"] == {"factors": {"dose": 0.001}, "missing_in": {"age": ["999"]}}
    assert federation.client("north")["presence"] == "offline"
    look(steward, "site-ready")
    press(steward, "Connect to the coordinator")
    shows(steward, "The site waits for a plan", "site-connected")

    number = queue.submit(STUDY).number
    shows(analyst, "waiting for north (awaiting approval)", "coordinator-awaiting")
    shows(steward, "A plan waits for your decision", "site-awaiting")
    coordinator.kill()
    shows(analyst, "The coordinator does not answer", "coordinator-gone")
    shows(steward, "No coordinator is serving", "site-offline")
    site.kill()
    shows(steward, "robfed is not running", "site-gone")
    coordinator.wait(), site.wait()
    lasting.serve(*serving), federation.start(*siting)
    expect(steward.locator("#silent")).to_be_hidden()
    shows(steward, "Nothing of your data leaves until you approve")
    assert not (tmp_path / "n/sent.jsonl").exists()
    press(steward, "Read it")
    shows(steward, STUDY["purpose"], "site-plan")
    press(steward, "Approve")

    press(steward, "Results")
    rows = pd.concat([truth, pd.read_csv(federation.folder / "south.csv")])
    smf = pytest.importorskip("statsmodels.formula.api")
    pooled = smf.logit("ill ~ dose + age", rows.assign(ill=1 * (rows.fever == "yes"))).fit(disp=0)
    ratio = math.exp(pooled.params["dose"])
    expect(steward.get_by_role("row", name="dose Odds ratio")).to_contain_text(f"{ratio:#.3g}")
    look(steward, "site-results")
    press(steward, "What was sent")
    shows(steward, "A summary of its columns", "site-sent")
    press(analyst, f"Report of run {number}")
    expect(analyst.get_by_role("heading", level=1)).to_contain_text(STUDY["title"])
    analyst.go_back()

    press(steward, "Overview")
    queue.submit(STUDY | {"title": MARKUP, "purpose": MARKUP, "requester": MARKUP})
    press(steward, "Read it")
    shows(steward, MARKUP, "site-plan-markup")
    press(steward, "Decline")
    shows(analyst, "its operator has not approved this plan")
    shows(analyst, "without north", "coordinator-declined")
    queue.submit(TRAINING | {"title": "Wards", "data": {"label": "fever", "use": ["ward"]}})
    shows(steward, "a column that its policy does not list", "site-history")

    press(steward, "Pause")
    shows(analyst, "1 paused", "coordinator-paused")
    look(steward, "site-paused")
    number = queue.submit(STUDY).number
    press(analyst, f"Cancel run {number}")
    assert queue.runs()[-1].state == "cancelled"
    press(steward, "Resume")
    press(analyst, "Revoke north")
    look(analyst, "coordinator-revoke")
    press(analyst, "Revoke")
    shows(steward, "its certificate is revoked", "site-revoked")
    press(steward, "Leave the federation")
    press(steward, "Leave")
    shows(steward, "Find the kit", "site-left")


def test_a_newcomer_watches_the_defence_and_ends_at_the_report(robfed, open_page, tmp_path):
    settings = "rounds=300", "clients.count=9", "clients.jitter=0.05", "output.report=true"
    config = tiny(tmp_path, "algorithm=fedsgd", *settings, hostile("nan", "bit-flip"))
    run = robfed("run", saved(config, tmp_path), "--out", tmp_path / "run", "--web", 0)
    page = open_page(address_of(run.said))
    look(page, "run-starting")
    excluded = page.get_by_role("row").filter(has_text="excluded").first
    expect(excluded).to_contain_text("not finite")
    expect(page.get_by_role("img", name="Accuracy by round")).to_be_visible()
    expect(excluded.get_by_role("img", name="Influence by round")).to_be_visible()
    look(page, "run-live")
    press(page, "Readmit")
    shows(page, "robfed report", "run-report")
    assert run.wait(60) == 0
    assert '"readmitted"' in (tmp_path / "run/events.jsonl").read_text()


def test_a_private_site_joins_with_a_page_and_sees_its_budget(
    provision, open_page, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "profile"))
    data = {"label": "outcome", "use": ["dose", "age"], "classes": ["ill", "well"]}
    lasting = Lasting(provision, "a", data=data, privacy={"epsilon": 3}, algorithm={"kind": "auto"})
    federation = lasting.federation
    lasting.serve()
    file = cohort(tmp_path / "a.csv", 0, rows=3000)
    site = federation.join("a", "--data", file, "--web", 0)
    page = open_page(address_of(site.log.read_text))
    shows(page, "ε = 0 of 3 is spent")
    assert lasting.queue.run(out=tmp_path / "run").summary["status"] == "finished"
    shows(page, "ε = 3.00 of 3 is spent", "site-budget")
    press(page, "Results")
    look(page, "site-results-training")
    press(page, "Your data")
    file.write_text(file.read_text().replace("outcome", "Ergebnis"))
    page.reload()
    shows(page, "The file cannot be read", "site-unreadable")
    page.get_by_label("Columns that the federation calls otherwise").fill("Ergebnis = outcome")
    press(page, "Save how it is written")
    shows(page, "Ergebnis in the file")
    press(page, "Overview")
    shows(page, "ε = 3.00 of 3 is spent")  # its first policy has not begun a new account
