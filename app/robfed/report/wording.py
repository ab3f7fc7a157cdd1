"""Numbers as a paper prints them. None grows long, however large it is."""

import math
from decimal import Decimal


def whole(count: int) -> str:
    return f"{count:,}" if abs(count) < 10**12 else f"{Decimal(count):.1e}"


def counted(count: int, noun: str) -> str:
    return f"{whole(count)} {noun}{'' if count == 1 else 's'}"


def significant(value: float | None, digits: int = 3) -> str:
    """Formats a number to `digits` significant digits, or a dash for None."""
    if value is None:
        return "–"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.0f}".replace("-", "−")
    return f"{value:#.{digits}g}".rstrip(".").replace("-", "−") if value else "0"


def p_value(value: float | None) -> str:
    if value is None:
        return "–"
    if value > 0.999:
        return "> 0.999"
    return "< 0.001" if value < 0.001 else f"{value:.3f}"


def share(count: int, total: int | None) -> str:
    """Formats a count, with its percentage where that is known and possible."""
    return (
        f"{whole(count)} ({count / total:.1%})" if total and 0 <= count <= total else whole(count)
    )


def ratio_text(logarithm: float | None) -> str:
    """Formats the ratio that has this logarithm."""
    if logarithm is None:
        return significant(None)
    if abs(logarithm) > math.log(1e9):
        return "> 1e9" if logarithm > 0 else "< 1e−9"
    if (size := abs(logarithm)) >= 0.095:
        return significant(math.exp(logarithm))
    # A ratio for one unit of a number is often close to 1, and must not read as 1.000.
    decimals = 3 if size >= 1e-3 else 1 - math.floor(math.log10(max(size, 1e-14)))
    return f"{math.exp(logarithm):.{decimals}f}"
