"""Exceptions and warnings, for use in every layer."""

from collections.abc import Iterable
from difflib import get_close_matches


class CausalfxError(ValueError):
    """A request that causalfx cannot answer. The message gives the cause and the remedy."""


class FormulaError(CausalfxError):
    """The formula is malformed, or does not describe a causal question."""


class DataError(CausalfxError):
    """The data cannot be used as it stands."""


class CausalfxWarning(UserWarning):
    """A reason to read a result with care. It appears in the summary too."""


def listing(items: Iterable[object], limit: int = 8, last: str = "and") -> str:
    """Join items as prose: "a, b and c", or "a, b and 7 more"."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words = [*words[: limit - 1], f"{len(words) - limit + 1:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def suggestion(name: object, known: Iterable[object]) -> str:
    """Point to the known name nearest to a misspelt one, or else list them."""
    plain = {str(item).strip().casefold(): item for item in known}
    nearest = get_close_matches(str(name).strip().casefold(), plain, n=1)
    if nearest:
        return f"Did you mean {plain[nearest[0]]!r}?"
    return f"Choose from {listing(map(repr, plain.values()), 12, 'or')}."


def check_option(name: str, value: object, options: Iterable[str]) -> None:
    """Refuse a value that is not one of the options."""
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise CausalfxError(f"Unknown {name} {value!r}. {suggestion(value, options)}")


def check_count(name: str, value: object, least: int) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not hasattr(value, "__index__") or value.__index__() < least:
        raise CausalfxError(f"{name} must be a whole number of at least {least}, not {value!r}.")
