"""The exception that stands for a user's mistake, and the checks that raise it."""

import math
from collections.abc import Sequence


class InputError(ValueError):
    """A model, image or setting that cannot be used. The message names the cause and the remedy."""


def require_integer(name: str, value: object, minimum: int, maximum: int | None = None) -> int:
    """Returns `value` as an int, or refuses it by name."""
    whole = hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())
    number = int(value) if whole and not isinstance(value, bool) else None  # type: ignore[call-overload]
    if number is None or number < minimum or (maximum is not None and number > maximum):
        allowed = f"of at least {minimum:,}" if maximum is None else f"from {minimum:,} to {maximum:,}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}.")
    return number


def float_or_nan(value: object) -> float:
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return math.nan


def require_number(name: str, value: object, minimum: float, maximum: float) -> float:
    """Returns `value` as a float, or refuses it by name."""
    number = math.nan if isinstance(value, bool) else float_or_nan(value)
    if not minimum <= number <= maximum:
        raise InputError(f"{name} must be a number from {minimum:g} to {maximum:g}, not {value!r}.")
    return number


def require_choice(name: str, value: object, choices: Sequence[str]) -> str:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return str(value)


def require_known_version(path: object, version: object, latest: int) -> None:
    if version not in range(1, latest + 1):
        raise InputError(
            f"{path} has format version {version!r}, and this release reads up to {latest}. Upgrade gandensity."
        )


def describe(error: BaseException) -> str:
    """One line for an exception that came out of the user's code or a third party's."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__
