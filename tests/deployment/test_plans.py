"""Several analyses on the same kits, and plans from a coordinator that cheats."""

import io
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import robfed
from robfed.deployment.plans import load_analysis
from robfed.queueing.submissions import analysis_for
from robfed_client.privacy.policy import RefusedError
from robfed_client.site.admitting import Admission
from robfed_client.site.proposal import plan_code
from robfed_client.site.setup import SiteSetup
from robfed_client.site.staying import StayingSite
from robfed_common.errors import InputError, RunError
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import PlanOffer
from robfed_common.wire import codec
from robfed_common.wire.channel import ADMITTED, SERVICE
from robfed_common.wire.v1 import federation_pb2 as pb
from support.federation import command, weights
from support.staying_sites import COLUMNS, cohort, reasons, serve, site_folder, stay, study, toml

FEVER = {"label": "fever", "ignore": ["outcome"]}
OPEN = {"tasks": ["classify", "custom"], "columns": COLUMNS}
RUN = "0123abcd"


@pytest.mark.slow
def test_the_same_kits_serve_one_plan_after_another(provision, tmp_path):
    federation = provision(study("a", "b"))
    policy = toml(tmp_path / "b.toml", {})
    a = stay(federation, "a", "--policy", toml(tmp_path / "a.toml", OPEN))
    b = stay(federation, "b", "--policy", policy)
    own = serve(federation, "own")

    plan = study("a", "b", data=FEVER, seed=5)
    assert "refuses, by `plans`" in reasons(serve(federation, "refused", plan))["b"]
    shown = b.log.read_text()
    assert "The class 'yes'" in shown
    assert len(list(federation.kit("b").glob("runs/*"))) == 1
    policy.write_text(re.search(r'plans = \["\w+"\]', shown)[0])
    fever = serve(federation, "fever", plan)
    assert not reasons(fever)
    assert weights(fever) != weights(own)
    for run in own, fever:
        assert weights(site_folder(federation, "a", run)) == weights(run)

    # A rehearsal withholds the one rare ward too, and so gives the same bits.
    pooled = robfed.run(fever.with_suffix(".toml"), out=tmp_path / "one", transport="memory")
    assert weights(pooled.folder) == weights(fever)

    sent = map(json.loads, (federation.kit("b") / "sent.jsonl").read_text().splitlines())
    replies = [line["reply"] for line in sent if line["reply"] not in ("Answer", "KeyOffer")]
    assert replies[:4] == ["Hello", "Profile", "Hello", "Refusal"]
    assert replies[-2:] == ["Hello", "Profile"]
    assert (a.poll(), b.poll()) == (None, None)


@pytest.mark.slow
def test_a_site_that_does_not_stay_is_told_to(provision, tmp_path):
    federation = provision(study("a", "b"))
    federation.serve("--plan", toml(tmp_path / "plan.toml", {"data": FEVER}))
    with pytest.raises(RunError, match="join with --stay"):
        command("join", federation.kit("a"), "--data", cohort(tmp_path / "a.csv", 0))


def proposal(**changes):
    plan = {"format": 1, "seed": 0, "held_out_share": 0.2, "epsilon": None, "delta": 1e-5}
    return json.dumps(plan | {"data": FEVER, "task": {"kind": "classify"}} | changes)


@pytest.fixture
def site(provision, tmp_path):
    def make(policy=OPEN, factory=None, **changes):
        home = provision(study("a", "b", **changes)).kit("a")
        limits = None if policy is None else toml(tmp_path / "policy.toml", policy)
        return Admission(
            SiteSetup(
                home, home, data=cohort(tmp_path / "a.csv", 0), policy=limits, factory=factory
            )
        )

    return make


def refusal(site, plan):
    """The key, or None if the site would take part."""
    try:
        site.admit(PlanOffer(RUN, plan, ""))
    except RefusedError as error:
        return error.key
    return None


def test_a_plan_sets_only_what_is_a_plan_s_to_set(site, tmp_path):
    (code := tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    cheats = {
        "format": [
            *("[", "[" * 10**5, "3", "{}", proposal(format=2), proposal(task={"kind": "new"})),
            *(proposal(min_count=1), proposal(group=[]), proposal(coordinator="localhost:1")),
            *(proposal(attack={"attack": "mimic"}), proposal(held_out_share=float("nan"))),
            proposal(data=FEVER | {"test": str(code)}),
        ],
        "factory": [proposal(task={"kind": "custom", "factory": f"{code}:build"})],
        "data": [
            proposal(data=FEVER | {"rename": {"age": "dose"}}),
            proposal(data=FEVER | {"skip_rows": 1}),
            proposal(data={"label": "ward"}),  # its classes would name the one rare ward
            proposal(data={"label": "ward"}, held_out_share=0.9),  # where it is held out, too
            proposal(held_out_share=1 / 80),
        ],
        "tasks": [proposal(task={"kind": "learn-regularization"})],
        "columns": [proposal(data={"label": "hiv"}), proposal(data=FEVER | {"group": "hiv"})],
        None: [proposal(), ""],
    }
    staying = site()
    for key, plans in cheats.items():
        assert [refusal(staying, plan) for plan in plans] == [key] * len(plans)
    assert not (tmp_path / "ran").exists()


def test_the_kit_s_amendments_and_least_count_hold_under_a_plan(site):
    staying = site({"tasks": ["classify"]}, data={"label": "outcome", "rename": {"age": "years"}})
    profile = staying.admit(PlanOffer(RUN, proposal(), "")).runtime(Path()).profile
    assert [column.name for column in profile.columns] == ["dose", "years", "ward"]
    assert "isolation" not in repr(profile)


def test_a_plan_cannot_turn_the_kit_s_label_into_rare_classes(site):
    merged = {"label": "ward", "labels": {"east": "out", "west": "in", "isolation": "in"}}
    assert refusal(site(data=merged), proposal(data={"label": "ward"})) == "data"
    number = {"label": "age", "label_type": "number"}
    staying = site({"tasks": ["classify", "regress"]}, data=number, task="regress")
    assert refusal(staying, proposal(data={"label": "age"})) == "data"
    assert (
        refusal(staying, proposal(data=number | {"label": "dose"}, task={"kind": "regress"}))
        is None
    )


def test_only_the_operator_lets_a_study_of_a_rare_event_run(site, tmp_path, caplog):
    policy = {"tasks": ["glm", "classify"], "columns": COLUMNS}
    staying, glm = site(policy), {"task": {"kind": "glm"}, "held_out_share": 0}
    rare = {"label": "ward", "labels": {"east": "no", "west": "no", "isolation": "yes"}}
    plans = [
        proposal(data=rare, **glm),
        proposal(data=rare),
        proposal(data={"label": "ward"}, **glm),
    ]
    assert [refusal(staying, plan) for plan in plans] == ["plans", "data", "data"]
    assert "Fewer than 3 rows hold one value of the label, 'ward'" in caplog.text
    policy["plans"] = list(map(plan_code, plans))
    toml(tmp_path / "policy.toml", policy)
    assert [refusal(staying, plan) for plan in plans] == [None, "data", "data"]
    toml(tmp_path / "policy.toml", policy | {"min_count": 3})
    assert refusal(staying, plans[0]) == "min_count"


def test_only_the_operator_s_own_code_runs(site, tmp_path):
    (code := tmp_path / "ridge.py").write_text("def build(setup): ...")
    staying, task = site(factory=f"{code}:build"), {"kind": "custom", "factory": "ridge:build"}
    assert (
        staying.admit(PlanOffer(RUN, proposal(task=task), "")).settings.task.code == f"{code}:build"
    )
    assert refusal(staying, proposal(task=task | {"factory": "lasso:build"})) == "factory"
    assert refusal(staying, proposal(task=task | {"options": {"load": "x"}})) == "plans"


@pytest.mark.parametrize(
    ("policy", "ignore", "key"),
    [
        (None, [], "plans"),
        ({"min_rows": 2}, [], "plans"),
        ({"plans": [plan_code(proposal(seed=1))]}, [], "plans"),
        ({"plans": [plan_code(proposal())]}, ["age"], None),
        ({"plans": [plan_code(proposal())], "min_rows": 500}, [], "min_rows"),
        ({"tasks": ["classify"]}, [], None),
        ({"tasks": ["classify"]}, ["age"], "plans"),
        ({"columns": COLUMNS}, ["age"], None),
        ({"columns": ["fever", "dose"]}, [], "columns"),
    ],
)
def test_with_no_terminal_the_policy_decides(site, policy, ignore, key):
    assert refusal(site(policy, data={"label": "outcome", "ignore": ignore}), proposal()) == key


def test_a_plan_that_is_not_allowed_learns_nothing_of_the_file(site):
    staying = site(None)
    plans = [proposal(data={"label": label}) for label in ("fever", "ward", "absent")]
    assert {refusal(staying, plan) for plan in plans} == {"plans"}


def test_an_answer_at_the_prompt_holds_for_one_run_of_one_plan(site, monkeypatch, caplog):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    staying = site(None)
    caplog.set_level("INFO", "robfed")
    monkeypatch.setattr("sys.stdin", Terminal("\ny\nn\n"))
    sly = proposal(data=FEVER | {"fills": {"\x1b[2J\x9b": 0}})
    keys = [refusal(staying, plan) for plan in (sly, proposal(), proposal(), proposal(seed=1))]
    assert keys == ["plans", None, None, "plans"]
    shown = "".join(caplog.messages)
    assert "[2J" in shown
    assert not {"\x1b", "\x9b"} & set(shown)
    with pytest.raises(RefusedError):
        staying.admit(PlanOffer("abcdabcd", proposal(), ""))


def test_a_plan_is_at_least_as_private_as_the_kit(site):
    data = {"label": "outcome", "group": "age"}
    staying = site(privacy={"epsilon": 1}, algorithm={"kind": "auto"}, data=data)
    grouped = FEVER | {"group": "age"}
    for privacy in {}, {"epsilon": 2}, {"epsilon": 1, "delta": 1e-3}:
        assert refusal(staying, proposal(data=grouped, **privacy)) == "epsilon"
    assert refusal(staying, proposal(epsilon=1)) == "group"


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"data": FEVER | {"delimiter": ";"}}, "changes data.delimiter"),
        ({"data": FEVER, "privacy": {"secure_sums": True}}, "changes privacy.secure_sums"),
        ({"task": {"l2": 1}}, "must name its data.label"),
        (study("a"), "all the members"),
        ({"data": {"source": "digits", "label": "outcome"}}, "reads its own file"),
        ({"data": FEVER | {"test": "gone.csv"}}, "gone.csv"),
        ({"data": 3}, "should be a table"),
    ],
)
def test_a_plan_that_does_not_fit_the_kits_is_not_served(provision, plan, message):
    with pytest.raises(InputError, match=message):
        serve(provision(study("a", "b")), "run", plan)


def test_a_plan_cannot_deal_out_other_rows_than_the_kits_hold(provision, tmp_path):
    data = {"source": str(cohort(tmp_path / "all.csv", 0)), "label": "outcome", "train": 40}
    home = provision({"data": data, "clients": {"count": 2}}).home
    assert analysis_for(home, {"data": data | {"source": "all.csv"}}).kit.test
    for change in {"source": "other.csv"}, {"train": 50}, {"partition": "sorted"}:
        with pytest.raises(InputError, match=f"changes data.{min(change)}"):
            analysis_for(home, {"data": data | change})


def test_the_coordinator_s_rows_are_read_under_the_plan(provision, tmp_path):
    test = cohort(tmp_path / "test.csv", 9)
    federation = provision(study("a", "b", data={"label": "outcome", "test": str(test)}))
    plan = toml(tmp_path / "plan.toml", {"data": FEVER | {"test": "test.csv"}})
    kit = load_analysis(federation.home, plan).kit
    assert set(kit.test.labels.values) == {"yes", "no"}
    assert not kit.settings.ask_clients
    kit = load_analysis(federation.home, toml(plan, {"data": FEVER})).kit
    assert (kit.test, kit.settings.ask_clients) == (None, True)
    kit = load_analysis(federation.home, toml(plan, {"data": FEVER, "clients": {"sample": 1}})).kit
    assert kit.settings.plan.clients.sample == 1


def test_a_site_outlasts_a_coordinator_that_cheats(tmp_path, monkeypatch, caplog):
    """The kit is one that the first release wrote."""
    monkeypatch.setattr("robfed_client.site.offers.POLL_SECONDS", 0)
    kit = Path(__file__).parents[1] / "stored/format_1/federation/clients/client-01"
    home = shutil.copytree(kit, tmp_path / "kit")
    offers = [
        b"\xff\xff",
        pb.PlanOffer(run="../../up", plan=proposal()).SerializeToString(),
        pb.PlanOffer(run=RUN, plan=" " * 2**21 + proposal()).SerializeToString(),
        pb.PlanOffer(run=RUN, plan="[").SerializeToString(),
        pb.PlanOffer(run=RUN, plan=proposal()).SerializeToString(),
    ]
    hellos = []

    def get_plan(request, context):
        return offers.pop(0) if offers else context.abort(grpc.StatusCode.PERMISSION_DENIED, "bye")

    def join(requests, context):
        hellos.append(codec.decode_from_client(next(requests)))
        context.send_initial_metadata([(ADMITTED, "client-01")])
        yield codec.encode_for_client(Briefing("ffffffff", "{}", 1, ()))

    methods = {
        "GetPlan": grpc.unary_unary_rpc_method_handler(get_plan),
        "Join": grpc.stream_stream_rpc_method_handler(join),
    }
    server = grpc.server(ThreadPoolExecutor(2))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, methods)])
    where = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    data, policy = cohort(tmp_path / "a.csv", 0), toml(tmp_path / "policy.toml", OPEN)
    server.start()
    try:
        with caplog.at_level("INFO", "robfed"), pytest.raises(RunError, match="bye"):
            StayingSite(SiteSetup(home, home, data=data, policy=policy, coordinator=where)).stay(
                None
            )
    finally:
        server.stop(0)
    assert [(hello.run, hello.refuses) for hello in hellos] == [(RUN, True), (RUN, False)]
    for text in "not a plan", "not hexadecimal", "over 1 MiB", "another run than it offered":
        assert text in caplog.text
    assert [path.name for path in home.glob("runs/*/*")] == ["plan.json"]
