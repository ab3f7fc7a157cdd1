"""Sites with real kits, and what a coordinator that cheats needs to question them."""

from dataclasses import replace

import numpy as np
import tomli_w

from robfed_client.site.joining import open_kit
from robfed_common.data.schema import CategoryColumn, NumberColumn, Schema
from robfed_common.protocol.allowance import ANY, Allowance
from robfed_common.protocol.briefing import Briefing
from robfed_common.protocol.messages import Call
from robfed_common.training.operations.first_order import LowerGradient
from robfed_common.wire.identity import Identity
from support.federation import sites

# The only patient on the ward "isolation".
AGE, DOSE = 1.25, -0.75

SCHEMA = Schema(
    classes=("ill", "well"),
    columns=(
        NumberColumn(name="age", mean=0, deviation=1, fill=0),
        NumberColumn(name="dose", mean=0, deviation=1, fill=0),
        CategoryColumn(name="ward", categories=("east", "isolation", "west")),
    ),
)
BRIEFING = Briefing("0123abcd", SCHEMA.model_dump_json(), 1000, ())
ZERO, ISOLATION = np.zeros(6), 3


def patients(path, rows=300, *, seed=0, more=(f"{AGE},{DOSE},isolation,ill",), first=None):
    """`first` is a further column: its name, and a function from a row's place to its cell."""
    age, dose = np.random.default_rng(seed).normal(size=(2, rows))
    lines = [
        f"{a:.3f},{d:.3f},{('east', 'west')[at % 2]},{'well' if d > a else 'ill'}"
        for at, (a, d) in enumerate(zip(age, dose, strict=True))
    ]
    header, lines = "age,dose,ward,outcome", [*more, *lines]
    if first:
        header = f"{first[0]},{header}"
        lines = [f"{first[1](at)},{line}" for at, line in enumerate(lines)]
    path.write_text("\n".join([header, *lines]) + "\n")
    return path


def study(*names, data=(), **privacy):
    config = sites(*names) | {"privacy": privacy, "task": {"kind": "classify", "l2": 1e-9}}
    config["data"] |= {"test_fraction": 0, **dict(data)}
    return config | ({"algorithm": {"kind": "auto"}} if "epsilon" in privacy else {})


def policy(folder, **limits):
    (folder / "policy.toml").write_text(tomli_w.dumps({"format": 1} | limits))
    return folder / "policy.toml"


def asking_anything(kit):
    """The kit as a provisioner who cheats would write it, so that only the later defences hold."""
    allowance = Allowance(requests={ANY: 10**6}, batch_sizes=(1, 10**6))
    return replace(kit, settings=kit.settings.model_copy(update={"allowance": allowance}))


def gate(federation, name, file, *, out=None, policy=None, briefing=BRIEFING, as_planned=False):
    home = federation.kit(name)
    kit, out = open_kit(home, data=file, policy=policy), out or home
    kit = kit if as_planned else asking_anything(kit)
    opened = kit.gate(out, Identity.load(home), kit.runtime(out))
    if briefing:
        opened.brief(briefing)
    return opened


def ask(site, request, exchange=2):
    return site.reply(Call(exchange, 0, request))


def gradient_at(model):
    return LowerGradient(model, np.zeros(0))
