"""The runs behind Rob-FedBOB's figures. The paper gives no step sizes, so these are ours."""

from dataclasses import dataclass

from robfed.config.loading import load_config
from robfed.config.whole import Config

CLIENTS = 16

# The numbers of attackers in the paper's legends, by attack.
CLEANING_ATTACKS = dict.fromkeys(("bit-flip", "label-flip", "ipm", "alie"), (3, 6))
REGULARIZATION_ATTACKS = {"bit-flip": (2, 3), "ipm": (3, 5), "alie": (3, 5)}
MLP_ATTACKS = {"bit-flip": (3, 6)}

PENALTIES = (1, 10, 300)
INNER_STEPS = (1, 10)
OUTER_STEP_SIZES = (0.1, 1, 10)
SHARED_CASES = ("no attack", "bit-flip 3", "alie 3", "alie 6")

# From equal sites to very unequal ones. α is the concentration of a Dirichlet distribution.
PARTITIONS = {
    "i.i.d.": "iid",
    "α = 1": "{ kind = 'dirichlet-mix', alpha = 1 }",
    "α = 0.1": "{ kind = 'dirichlet-mix', alpha = 0.1 }",
}
HETEROGENEITY_CASES = ("plain mean", "no attack", "bit-flip 3")


@dataclass(frozen=True)
class FedBobPreset:
    """The size of the experiments.

    `images` and `messages` count training rows; there are as many validation rows again.
    """

    rounds: int
    measure_every: int
    images: int
    messages: int
    hash_features: int
    hidden: int


FULL = FedBobPreset(300, 20, images=1000, messages=2000, hash_features=1024, hidden=16)
QUICK = FedBobPreset(20, 10, images=260, messages=520, hash_features=1024, hidden=4)


def runs(preset: FedBobPreset) -> dict[str, Config]:
    """Returns the configuration of each run, by name.

    Some names stand for equal configurations, which figures share and which run only once.
    """
    plan = {}
    for case, settings in _cases(REGULARIZATION_ATTACKS).items():
        plan[f"regularization {case}"] = _regularization(preset, *settings)

    mlp = ["task.model=mlp", f"task.hidden={preset.hidden}", "output.measure_tolerance=5e-3"]
    for case, settings in _cases(MLP_ATTACKS).items():
        plan[f"mlp {case}"] = _cleaning(preset, *settings, *mlp)

    cases = _cases(CLEANING_ATTACKS)
    for case, settings in cases.items():
        plan[f"cleaning {case}"] = _cleaning(preset, *settings)
    for penalty in PENALTIES:
        # The theorem asks for steps under 1 / (Lf + λ Lg), so they shrink as λ grows.
        plan[f"penalty {penalty}"] = _cleaning(
            preset,
            *cases["bit-flip 3"],
            f"algorithm.penalty={penalty}",
            f"algorithm.model_step_size={0.5 / (1 + penalty)}",
            f"algorithm.outer_step_size={2 / (1 + penalty)}",
        )
    for steps in INNER_STEPS:
        inner = f"algorithm.inner_steps={steps}"
        plan[f"inner steps {steps}"] = _cleaning(preset, *cases["label-flip 3"], inner)
    for name, partition in PARTITIONS.items():
        for case in HETEROGENEITY_CASES:
            plan[f"heterogeneity {name} {case}"] = _cleaning(
                preset, *cases[case], f"data.partition={partition}", f"rounds={preset.rounds // 2}"
            )

    # The gradient of a shared x is a mean over all rows. This step size undoes that division, as a
    # private x does by itself.
    shared = ["task.outer=shared", f"algorithm.outer_step_size={preset.images}"]
    for case in SHARED_CASES:
        plan[f"shared {case}"] = _cleaning(preset, *cases[case], *shared, "output.measure_every=0")

    # A round of `implicit` has twice the exchanges, so it gets half the rounds.
    for kind, cost in (("rob-fedbob", 1), ("implicit", 2)):
        for step_size in OUTER_STEP_SIZES:
            plan[f"{kind} {step_size}"] = _cleaning(
                preset,
                *cases["bit-flip 3"],
                f"algorithm={{ kind = '{kind}', outer_step_size = {step_size} }}",
                f"rounds={preset.rounds // (2 * cost)}",
                f"output.evaluate_every={max(preset.rounds // (30 * cost), 1)}",
                "output.measure_every=0",
                f"output.baselines={'true' if step_size == 1 else 'false'}",
            )
    return plan


def _cases(attacks: dict[str, tuple[int, int]]) -> dict[str, list[str]]:
    calm = ["clients.byzantine=[]"]
    cases = {
        "plain mean": [*calm, "defense={ rule = 'mean', max_byzantine = 0 }"],
        "no attack": calm,
    }
    for attack, counts in attacks.items():
        for count in counts:
            cases[f"{attack} {count}"] = [
                f"clients.byzantine=[{{ count = {count}, attack = '{attack}' }}]",
                f"defense.max_byzantine={count}",
                f"defense.allow_breakdown={'true' if breaks_bucketing(count) else 'false'}",
            ]
    return cases


def breaks_bucketing(attackers: int) -> bool:
    """Returns whether this many attackers can spoil half of the buckets of two."""
    return 2 * attackers >= CLIENTS // 2


def _cleaning(preset: FedBobPreset, *overrides: str) -> Config:
    settings = [
        f"rounds={preset.rounds}",
        f"data.train={preset.images}",
        f"data.validation={preset.images}",
        f"output.evaluate_every={preset.measure_every}",
        f"output.measure_every={preset.measure_every}",
        "output.measure_tolerance=5e-4",
        "output.baselines=false",
        "output.report=false",
    ]
    return load_config("mnist-cleaning", [*settings, *overrides])


def _regularization(preset: FedBobPreset, *overrides: str) -> Config:
    return _cleaning(
        preset,
        "data.source=20news",
        "data.label_noise=0",
        f"data.train={preset.messages}",
        f"data.validation={preset.messages}",
        f"data.hash_features={preset.hash_features}",
        "task={ kind = 'learn-regularization', l2 = 1e-4 }",
        # Rows of unit length make the loss very flat, hence the long steps.
        "algorithm.inner_step_size=20",
        "algorithm.model_step_size=10",
        "algorithm.outer_step_size=1000",
        "output.measure_tolerance=1e-4",
        *overrides,
    )
