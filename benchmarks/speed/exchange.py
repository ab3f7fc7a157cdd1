"""One exchange with 16 client processes that have nothing to compute."""

from benchmarks.speed.bench import Bench, mib, ms, table, times
from benchmarks.speed.race import (
    CONTENDERS,
    CPU_HEADINGS,
    echo,
    federation,
    free_port,
    program,
    race,
)

ECHOES = {
    "tls": "bare echo, TLS",
    "mutual": "bare echo, mutual TLS",
    "tuned": "bare echo, mutual TLS, tuned as robfed is",
    "plain": "bare echo, plain text",
}


def measure(bench: Bench) -> None:
    _compare(bench, list(ECHOES), floats=7850, rounds=bench.size(50, 3), turns=bench.size(9, 1))
    large = bench.size(1_000_000, 10_000)
    _compare(bench, ["tls", "tuned"], floats=large, rounds=4, turns=bench.size(5, 1))


def measure_secure_sums(bench: Bench) -> None:
    _compare_secure(bench, floats=7850, rounds=bench.size(25, 3))
    _compare_secure(bench, floats=bench.size(1_000_000, 10_000), rounds=2)


def _compare(bench: Bench, echoes: list[str], floats: int, rounds: int, turns: int) -> None:
    clients = bench.size(16, 2)
    settings = f"clients.count={clients}", f"task.options.floats={floats}"
    commands = {
        "robfed, mutual TLS": federation(bench, CONTENDERS / "mirror.toml", *settings),
        **{ECHOES[each]: echo(bench, each, clients, floats) for each in echoes},
        "Flower, TLS": program(
            "flower", bench.pems, free_port(), clients, floats, python=bench.peers
        ),
    }
    lengths = dict.fromkeys(commands, rounds) | {"Flower, TLS": rounds // 4 + 1}
    records = race(commands, turns=turns, rounds=lengths)
    ours, bare = records["robfed, mutual TLS"], records[ECHOES["tls"]]
    table(
        f"One exchange of {floats:,} floats with {clients} clients",
        ["", "time", "of robfed's", "of TLS echo's", *CPU_HEADINGS, "start-up", "a client"],
        (
            [
                name,
                ms(record.time),
                times(record.over(ours)),
                times(record.over(bare)),
                *map(ms, record.cpu_times),
                ms(record.start_up),
                mib(record.client_mib),
            ]
            for name, record in records.items()
        ),
    )


def _compare_secure(bench: Bench, floats: int, rounds: int) -> None:
    clients = bench.size(16, 4)
    settings = f"clients.count={clients}", f"task.options.floats={floats}"
    groups = {"plain": "false", "in pairs": "2", "one group": "true"}
    commands = {
        f"robfed, {name}": federation(
            bench, CONTENDERS / "mirror.toml", *settings, f"privacy.secure_sums={size}"
        )
        for name, size in groups.items()
    }
    flower = {
        f"Flower's SecAgg+, {shares - 1} neighbours, no transport": program(
            "flower_secagg", clients, floats, shares, python=bench.peers
        )
        for shares in (3, clients)
    }
    lengths = dict.fromkeys(commands, rounds) | dict.fromkeys(flower, 1)
    records = race(commands | flower, turns=bench.size(3, 1), rounds=lengths)
    plain = records["robfed, plain"]
    table(
        f"One exchange of {floats:,} floats with {clients} clients, under secure sums",
        ["", "time", "of plain's", *CPU_HEADINGS, "all CPU, of plain's"],
        (
            [
                name,
                ms(record.time),
                times(record.over(plain)),
                *map(ms, record.cpu_times),
                times(sum(record.cpu_times) / sum(plain.cpu_times)),
            ]
            for name, record in records.items()
        ),
    )
