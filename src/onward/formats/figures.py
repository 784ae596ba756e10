"""Numbers as people read them."""


def figure(value: float | None, digits: int = 5) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def compact(value: float, digits: int = 3) -> str:
    """Such as 12.5k."""
    if not 1e4 <= abs(value) < 1e12:
        return figure(value, digits) if abs(value) < 1e4 else f"{value:.{digits}g}"
    scale, unit = next(each for each in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(value) >= each[0] * 0.9995)
    return f"{figure(value / scale, digits)}{unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{figure(seconds, 2)} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"${amount:.2f}" if amount >= 1 else f"${amount:.4f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def joules(amount: float) -> str:
    scale, unit = (1e3, "kJ") if amount >= 1e3 else (1, "J") if amount >= 1 or not amount else (1e-3, "mJ")
    return f"{figure(amount / scale, 3)} {unit}"
