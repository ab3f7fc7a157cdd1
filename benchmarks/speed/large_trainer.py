"""A round of a user's own trainer with a large model, on four sites."""

from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import CONTENDERS, CPU_HEADINGS, federation, free_port, program, race

SITES, TENSORS = 4, 100


def measure(bench: Bench) -> None:
    _compare(bench, bench.size(25_000_000, 10_000), with_flower=True)
    _compare(bench, bench.size(100_000_000, 10_000), with_flower=False)  # four times 9 GiB


def _compare(bench: Bench, floats: int, *, with_flower: bool) -> None:
    ours = CONTENDERS / "drift.toml", f"task.options.floats={floats}"
    commands = {"robfed": federation(bench, *ours)}
    if with_flower:
        theirs = bench.pems, free_port(), SITES, floats, TENSORS
        commands["Flower"] = program("flower", *theirs, python=bench.peers)
    else:
        defended = federation(bench, *ours, "defense.max_byzantine=1")
        commands["robfed, withstanding a hostile site"] = defended
    # One after another, since they would not fit into memory together.
    records = {
        name: race({name: command}, turns=bench.size(2, 1), rounds=1)[name]
        for name, command in commands.items()
    }
    plain = records["robfed"]
    table(
        f"A trainer of {floats:,} floats on {SITES} sites",
        ["", "a round", "of robfed's", *CPU_HEADINGS, "coordinator", "of robfed's", "a site"],
        (
            [
                name,
                ms(record.time),
                times(record.time / plain.time),
                *map(ms, record.cpu_times),
                mib(record.server_mib),
                times(record.server_mib / plain.server_mib),
                mib(record.client_mib),
            ]
            for name, record in records.items()
        ),
    )
