"""For files that differ in one person, a private site does the same but for its noisy figures.

Each case draws a kit, a policy, a plan, a schema and requests. The second site is given the first
one's noisy profile, since whatever follows from that is paid for. The two must then refuse, fail,
pay and compute alike, and the sums behind their answers may differ by one clipped person.
"""

import json
import logging
import random
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

from robfed_client import kit as kits
from robfed_client.privacy import private_behavior
from robfed_client.privacy.policy import RefusedError
from robfed_client.site.admitting import Admission
from robfed_client.site.proposal import propose
from robfed_client.site.setup import SiteSetup
from robfed_common.data import schema as schemas
from robfed_common.data.profile import Profile
from robfed_common.errors import RobfedError
from robfed_common.privacy.operations import PrivateGradient
from robfed_common.protocol.messages import Answer, Call, PlanOffer
from robfed_common.protocol.named_arrays import pack
from robfed_common.settings import files
from robfed_common.tasks.operations import Describe, Evaluate
from support.federation import Federation
from support.prying import BRIEFING, gradient_at, policy, study

pytest.importorskip("dp_accounting")

ROWS, NAMES = 60, ["who", "age", "dose", "ward", "outcome"]
ODD = [
    *(b"", b"?", b'"40,5"', b"1e29", b"-1e29", b"1e999", b"word", b"13/01/2024", b"Total", b"age"),
    *(b"ILL", b"East", b"rare", b'"open', b"\x81\xff", "Genève".encode("cp1252"), b"x" * 600),
]
KITS = [
    *({}, {"group": "who"}, {"decimal": ","}, {"missing": ["40"]}, {"factors": {"dose": 1e30}}),
    *({"date_format": "%d/%m/%Y"}, {"recode": {"ward": {"rare": "7"}}}, {"encoding": "ascii"}),
]
POLICIES = [{}, {}, {"min_rows": ROWS + 1}, {"min_count": ROWS + 1}, {"columns": NAMES[1:]}]
QUESTIONS = [
    *({}, {}, {"classes": ["ill", "well"]}, {"categorical": ["dose"]}, {"ignore": ["dose"]}),
    *({"scales": {"ward": [0, 1]}}, {"categories": {"age": ["word"]}}, {"label": "ward"}),
    # Each dose is one person's. These make the label just short of all different, or just that.
    *({"label": "dose", "labels": dict.fromkeys(map(str, range(n)), "x")} for n in (6, 7, 8)),
    *({"label": "who"}, {"label": "hiv"}, {"group": "ward"}, {"label_type": "number"}),
]
TASKS = [*[{"kind": "classify"}] * 8, {"kind": "classify", "model": "mlp", "hidden": 2}]
TASKS += [{"kind": "learn-regularization"}, {"kind": "glm"}]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Federation(tmp_path_factory.mktemp("kit"), study("a", epsilon=30)).kit("a")


class Case:
    def __init__(self, seed):
        self.seed, draw = seed, random.Random(seed)
        self.reading, self.limits = draw.choice(KITS), draw.choice(POLICIES)
        self.question, self.task = draw.choice(QUESTIONS), draw.choice(TASKS)
        rows = (
            (
                f"p{at}",
                draw.randint(20, 80),
                at,
                ("east", "west")[at % 2],
                draw.choice(["ill", "well"]),
            )
            for at in range(ROWS)
        )
        lines = [",".join(map(str, row)).encode() for row in rows]
        more = list(lines)
        for _ in range(3 if "group" in self.reading else 1):
            cells = [b"40", b"0.5", b"east", b"ill"]
            cells = [draw.choice(ODD) if draw.random() < 0.4 else cell for cell in cells]
            cells += [b"1"] * (draw.random() < 0.1)
            more.insert(draw.choice([0, ROWS // 2, ROWS]), b",".join([b"new", *cells]))
        self.files = [b"\n".join([",".join(NAMES).encode(), *each]) for each in (lines, more)]

    def site(self, template, folder, content):
        home = shutil.copytree(template, folder / "kit")
        own = kits.read_settings(home)
        ignored = {} if "group" in self.reading else {"ignore": ["who"]}
        data = own.data.model_validate({"label": "outcome"} | ignored | self.reading)
        own = own.model_copy(update={"data": data})
        (home / "client.toml").write_text(files.to_kit_file(own))
        (folder / "a.csv").write_bytes(content)
        limits = {"tasks": [task["kind"] for task in TASKS], "data": self.reading} | self.limits
        plan = json.loads(propose(own))
        plan["data"] |= self.question
        plan["data"]["ignore"] = [*self.question.get("ignore", []), *ignored.get("ignore", [])]
        site = Admission(
            SiteSetup(home, home, data=folder / "a.csv", policy=policy(folder, **limits))
        )
        return site, PlanOffer(BRIEFING.run, json.dumps(plan | {"task": self.task}), "")

    def briefing(self, profile):
        """Kinds, scales and categories are the coordinator's to choose, whatever it was told."""
        draw, columns = random.Random(self.seed), []
        for name in (column.name for column in profile.columns):
            scale, words = draw.choice([1, 1e-30]), ("east", "word", *map(str, range(40)))
            number = schemas.NumberColumn(name=name, mean=0, deviation=scale, fill=0)
            columns.append(
                draw.choice([number, schemas.CategoryColumn(name=name, categories=words)])
            )
        schema = schemas.Schema(classes=("ill", "well", "x"), columns=tuple(columns))
        return replace(BRIEFING, schema=schema.model_dump_json())

    def requests(self, size):
        draw = np.random.default_rng(self.seed)
        models = [draw.normal(size=size) * scale for scale in (0, 1, 1e28)]
        asked = [PrivateGradient(model, 1, draw.choice([0.01, 0.1, 0.3])) for model in models]
        others = [gradient_at(models[0]), Evaluate(pack({"parameters": models[0]})), asked[0]]
        return [*asked, others[draw.integers(3)]]


def traced(function, *arguments):
    """Returns the result, and the names of robfed's functions that ran, in order."""
    called = []

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("robfed"):
            called.append(frame.f_code.co_name)

    sys.setprofile(note)
    try:
        return function(*arguments), called
    finally:
        sys.setprofile(None)


def conduct(case, site, offer, folder):
    """Returns all that a coordinator could see but the noise, and what was charged."""
    seen = []
    try:
        kit = site.admit(offer)
        gate = kit.gate(folder, None, kit.runtime(folder))
        seen += [kit.rows_digest("", None), profile := gate.reply(Call(1, 0, Describe()))]
        if isinstance(profile, Profile):
            gate.brief(briefing := case.briefing(profile))
            size = kit.settings.task.context(briefing, 0).dimensions.model
            for exchange, request in enumerate(case.requests(size), 2):
                reply, path = traced(gate.reply, Call(exchange, 0, request))
                seen += [path, "answer" if isinstance(reply, Answer) else reply]
    except RefusedError as refusal:
        seen.append((refusal.key, refusal.reason))
    except RobfedError as error:
        seen.append(type(error))
    for account in folder.glob("*.account.jsonl"):
        seen += [line["cost"] for line in map(json.loads, account.read_text().splitlines())]
    return seen


def compare(case, template, folder, monkeypatch):
    """Returns whether the two sites did the same, and whether they answered."""
    first, describe = [], private_behavior.private_profile
    clipped_sum, layouts, totals = private_behavior.clipped_sum, [], []

    def same_profile(*arguments):
        first.append(own := describe(*arguments))
        layouts.append([column.name for column in own.columns])
        return first[0]

    def noted_sum(problem, model, rows, *rest):
        totals[-1].append((type(rows.features), total := clipped_sum(problem, model, rows, *rest)))
        return total

    outcomes = []
    with monkeypatch.context() as patch:
        patch.setattr(private_behavior, "private_profile", same_profile)
        patch.setattr(private_behavior, "clipped_sum", noted_sum)
        patch.setattr(private_behavior, "site_secret", lambda folder: bytes(32))
        for at, content in enumerate(case.files):
            totals.append([])
            (own := folder / f"{case.seed}-{at}").mkdir()
            outcomes.append(conduct(case, *case.site(template, own, content), own))
    (seen, other_seen), (sums, other_sums) = outcomes, totals
    is_same = seen == other_seen and all(layout == layouts[0] for layout in layouts)
    is_bounded = all(
        kind is other_kind and np.linalg.norm(one - other) <= 1 + 1e-9
        for (kind, one), (other_kind, other) in zip(sums, other_sums, strict=False)
    )
    return is_same and is_bounded, bool(sums)


@pytest.fixture(autouse=True)
def edge_of_sparse(monkeypatch, caplog):
    """With two columns of categories and one of numbers, one more row is over the limit."""
    monkeypatch.setattr(schemas, "_DENSE_CELLS", ROWS * (2 * 42 + 1))
    caplog.set_level(logging.CRITICAL, "robfed")


@pytest.mark.parametrize(
    "seeds", [range(15), pytest.param(range(15, 300), marks=pytest.mark.slow)], ids=str
)
def test_one_person_changes_only_the_noisy_figures(template, tmp_path, monkeypatch, seeds):
    results = {seed: compare(Case(seed), template, tmp_path, monkeypatch) for seed in seeds}
    assert [seed for seed, (is_same, _) in results.items() if not is_same] == []
    assert 0.15 < np.mean([answered for _, answered in results.values()]) < 0.85


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["usual reading", "true count refuses", "true count is dense"])
def test_the_comparison_finds_a_leak(template, tmp_path, monkeypatch, fault):
    read, check, encode = kits.read_shard, kits.check_run, schemas.Schema.encode_features

    def check_exactly(limits, settings, shard):
        if len(shard.train) < limits.min_rows:
            raise RefusedError("min_rows", "too few")
        check(limits, settings, shard)

    faults = {
        "usual reading": (kits, "read_shard", lambda *a, **k: read(*a, **k | {"by_row": False})),
        "true count refuses": (kits, "check_run", check_exactly),
        "true count is dense": (schemas.Schema, "encode_features", lambda *a: encode(*a[:3])),
    }
    monkeypatch.setattr(*faults[fault])
    assert not all(compare(Case(seed), template, tmp_path, monkeypatch)[0] for seed in range(200))
