"""What every part of the benchmark is given, and how it prints its figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    """`peers` is the Python that has Flower and ByzFL. `quick` only checks that the parts work."""

    scratch: Path
    peers: str
    quick: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    @cached_property
    def pems(self) -> Path:
        """The kind of certificate that robfed uses, for the contenders that bring none."""
        from robfed.deployment.authority import Authority

        Authority.create().issue_coordinator(["127.0.0.1"]).save(self.scratch)
        return self.scratch


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for docs/measurements.md."""
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 0}f}×"


def mib(size: float) -> str:
    return f"{size:,.0f} MiB"
