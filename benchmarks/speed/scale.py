"""How a defended round's time and memory grow with the clients, the rows and the model."""

from collections.abc import Mapping, Sequence

from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import CONTENDERS, CPU_HEADINGS, federation, race

ROWS_PER_CLIENT = 5
PROCESSES = 8


def measure(bench: Bench) -> None:
    rows = (100,) if bench.quick else (5000, 50_000)
    _series(bench, "rows", {f"{count:,}": [f"data.train={count}"] for count in rows}, rounds=8)
    hidden = (2,) if bench.quick else (126, 1258, 12_580)
    _series(bench, "floats", {_floats(units): _with_model(units) for units in hidden}, rounds=1)
    largest = {_floats(hidden[-1]): [*_with_model(hidden[-1]), "algorithm="]}
    _series(bench, "floats, under the default algorithm", largest, rounds=1)


def measure_clients(bench: Bench) -> None:
    few, more, most = (8, 12, 16) if bench.quick else (100, 1000, 10_000)
    settings = {f"{count:,}": _with_clients(count) for count in (more, most)}
    _series(bench, "clients", settings, rounds=1, turns=2)
    # Defended, but with no attacker: a simulated one works on all clients' rows in every round.
    whole, sampled = ([*_with_clients(count), "clients.byzantine=[]"] for count in (few, most))
    sampled.append(f"clients.sample={few}")
    settings = {f"all of {few}": whole, f"{few} of {most:,}": sampled}
    _series(bench, "sample", settings, rounds=bench.size(8, 1))


def _with_clients(count: int) -> list[str]:
    hostile = count // 8
    return [
        f"clients.count={count}",
        f"clients.per_process={-(-(count - hostile) // PROCESSES)}",
        f"clients.byzantine=[{{count={hostile}, attack='label-flip'}}]",
        f"data.train={ROWS_PER_CLIENT * (count - hostile)}",
        f"defense.max_byzantine={hostile}",
        "network={deadline=600, join_wait=600}",
    ]


def _floats(hidden: int) -> str:
    return f"{795 * hidden + 10:,}"


def _with_model(hidden: int) -> list[str]:
    """Few rows and no test scores, so that the model's size is what costs."""
    model = ["task.model=mlp", f"task.hidden={hidden}", "network.deadline=600"]
    return [*model, "data.train=160", "output.evaluate_every=1000000"]


def _series(
    bench: Bench, what: str, settings: Mapping[str, Sequence[str]], rounds: int, turns: int = 3
) -> None:
    fewer = ["clients.count=5"] if bench.quick else []
    commands = {
        size: federation(bench, CONTENDERS / "defended.toml", *fewer, *overrides)
        for size, overrides in settings.items()
    }
    records = race(commands, turns=bench.size(turns, 1), rounds=rounds)
    first = next(iter(records.values()))
    table(
        f"A defended round, by {what}",
        [what, "round", "of the first", *CPU_HEADINGS, "the server", "a client process"],
        (
            [
                size,
                ms(record.time),
                times(record.over(first)),
                *map(ms, record.cpu_times),
                mib(record.server_mib),
                mib(record.client_mib),
            ]
            for size, record in records.items()
        ),
    )
