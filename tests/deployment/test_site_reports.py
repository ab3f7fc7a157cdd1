"""Sites get the pooled tables and a report, and no figure of another site."""

import json

import pandas as pd
import pytest

import robfed
from robfed.site_report import contents
from robfed.site_report.showing import write_results
from robfed.web.site import site_app
from robfed_client.site import history
from robfed_client.site.station import Launch, Station
from robfed_common.protocol.messages import PlanOffer
from support.federation import PATIENCE, command, until
from support.harness import in_thread
from support.staying_sites import cohort, site_folder

NAMES = "east", "north", "south"  # a ward is called "east" too
COX = {"kind": "cox", "time": "days", "by": "ward", "covariates": ["dose", "ward"]}
GLM = {"kind": "glm", "covariates": ["dose", "ward"], "reference": {"ward": "west"}}


def config(folder, task):
    sites = []
    for seed, name in enumerate(NAMES):
        rows = pd.read_csv(cohort(file := folder / f"{name}.csv", seed))[1:]
        rows.assign(days=rows.index % 9 + 1).to_csv(file, index=False)
        sites.append({"name": name, "file": str(file)})
    table = {"data": {"label": "fever"}, "task": task | {"event": "yes"}, "title": "<b>Fever</b>"}
    return table | {"clients": {"sites": sites}, "network": {"join_wait": PATIENCE}}


def sent(run, folder):
    folder.mkdir(parents=True)
    (folder / "report.json").write_text(contents.report_for_sites(run))
    return folder


@pytest.fixture(scope="module")
def survival(tmp_path_factory):
    folder = tmp_path_factory.mktemp("survival")
    return robfed.run(config(folder, COX), out=folder / "run", transport="memory").folder


def test_the_tables_are_the_coordinator_s_less_those_of_single_sites(survival, tmp_path):
    write_results(site := sent(survival, tmp_path / "site"))
    for name in "estimates", "covariance", "survival", "log_rank":
        assert (site / f"{name}.csv").read_text() == (survival / f"{name}.csv").read_text()
    whole, own = (pd.read_csv(each / "cohort.csv") for each in (survival, site))
    assert (set(whole.by) - set(own.by), len(own)) == ({"site"}, sum(whole.by != "site"))
    assert not [path for path in site.iterdir() if path.stem in ("sites", "without_site")]
    page = (site / "report.html").read_text()
    for shown in (
        "Hazard ratio",
        "Kaplan–Meier curves",
        "Who is in the study",
        "Efron",
        "&lt;b&gt;Fever",
    ):
        assert shown in page


@pytest.mark.slow
def test_no_site_gets_another_s_intercept(tmp_path):
    task = GLM | {"site_effects": True, "exposure_of_interest": "dose", "subgroups": ["ward"]}
    run = robfed.run(config(tmp_path, task), out=tmp_path / "run", transport="memory").folder
    assert "site=north" in (run / "estimates.csv").read_text()
    write_results(site := sent(run, tmp_path / "site"))
    assert list(pd.read_csv(site / "estimates.csv").term) == ["dose", "ward=east"]
    assert "site=" not in (site / "report.json").read_text()
    assert [(each / "site_estimates.csv").exists() for each in (run, site)] == [True, False]
    assert "The effect of dose" in (site / "report.html").read_text()


def test_no_file_of_the_site_s_is_lost(survival, tmp_path):
    site = sent(survival, tmp_path / "site")
    for name in "cohort", "survival":
        (site / f"{name}.csv").write_text(f"our {name}")
    write_results(site, [site / "cohort.csv"])
    assert (site / "cohort.csv").read_text() == "our cohort"
    assert (site / "pooled-cohort.csv").exists()
    assert [each.read_text() for each in site.glob("survival-*.csv")] == ["our survival"]


def test_a_table_that_is_too_large_to_send_is_named(survival, monkeypatch):
    monkeypatch.setattr(contents, "MAX_BYTES", len(contents.report_for_sites(survival)) - 1)
    report = json.loads(contents.report_for_sites(survival))
    assert "is too large to send" in report["notes"][-1]
    assert report["study"]["tables"]["estimates"]


def test_a_bad_report_is_only_warned_of(survival, tmp_path, caplog):
    good = json.loads(contents.report_for_sites(survival))
    tables = good["study"]["tables"]
    unfit = good | {
        "study": good["study"] | {"tables": tables | {"log_rank": tables["log_rank"][:1]}}
    }
    for text in "[", '{"format": 1}', json.dumps(unfit):
        (tmp_path / "report.json").write_text(text)
        write_results(tmp_path)
    assert caplog.text.count("No report was written") == 3
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]


def test_the_site_s_page_shows_the_report_and_hands_out_its_files(survival, tmp_path):
    write_results(folder := sent(survival, tmp_path / "runs/cox-kit-0123abcd"))
    history.note(tmp_path, PlanOffer("0123abcd", "", ""), "finished")
    app = site_app(Station(tmp_path, Launch(tmp_path)))

    def get(path):
        return app.test_client().get(f"/runs/0123abcd{path}?secret={app.config['PAGE_SECRET']}")

    assert "Kaplan–Meier curves" in get("").text
    with get("/estimates.csv") as response:
        assert response.data == (folder / "estimates.csv").read_bytes()
    assert get("/..%2f..%2fhistory.jsonl").status_code == 404


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--stay",)])
def test_every_way_of_joining_gets_them(provision, tmp_path, options):
    federation = provision(config(tmp_path, GLM))
    server = federation.serve(*options)
    if options:
        until(federation.status, "it listens")
        robfed.connect(federation.home).submit()
        until(lambda: federation.status()["phase"] == "waiting", "the run is open")
    federation.join("east", "--stay", "--data", tmp_path / "east.csv")
    for plain in [
        in_thread(command, "join", federation.kit(name), "--data", tmp_path / f"{name}.csv")
        for name in NAMES[1:]
    ]:
        plain.result(PATIENCE)
    assert options or server.wait(PATIENCE) == 0
    (estimates,) = federation.out.rglob("estimates.csv")
    staying = site_folder(federation, "east", estimates.parent)
    for folder in staying, federation.kit("north"), federation.kit("south"):
        until((folder / "report.html").exists, "the site has its report")
        assert (folder / "estimates.csv").read_text() == estimates.read_text()
