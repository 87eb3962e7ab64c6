"""Times and sizes in the words that people use."""


def duration(seconds: float) -> str:
    """Return a time in the unit that suits it.

    >>> [duration(seconds) for seconds in (0.24, 59, 400, 9000, 400_000)]
    ['0.2 s', '59 s', '6.7 min', '2.5 h', '4.6 days']
    """
    units = (1, "s", 100), (60, "min", 100), (3600, "h", 72), (86_400, "days", float("inf"))
    return next(
        _amount(seconds / size, name) for size, name, most in units if seconds < size * most
    )


def size(count: float) -> str:
    """Return a number of bytes in the unit that suits it.

    >>> [size(count) for count in (3000, 5e8, 2**31)]
    ['2.9 KiB', '477 MiB', '2.0 GiB']
    """
    units = (2**10, "KiB", 1000), (2**20, "MiB", 1000), (2**30, "GiB", float("inf"))
    return next(_amount(count / unit, name) for unit, name, most in units if count < unit * most)


def _amount(number: float, unit: str) -> str:
    decimals = 1 if number < 9.95 else 0
    return f"{number:,.{decimals}f} {unit}"
