"""A formula's tokens, on either side of its bar, and refusals of other packages' syntax."""

from itertools import pairwise

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Token

from causalfx.errors import FormulaError

INSTRUMENTS = "causalfx has no instrumental variables. For those use pyfixest or linearmodels."


def split_at_bar(formula: str) -> tuple[list[Token], list[Token]]:
    """The tokens of the outcome and the terms, and one for each set of fixed effects."""
    try:
        tokens = list(tokenize(formula))
    except FormulaicError:
        raise FormulaError(f"A bracket, quote or backtick is left open in: {formula}") from None
    tildes, bars = (
        [i for i, token in enumerate(tokens) if _is_operator(token) and sign in token.token]
        for sign in "~|"
    )
    if len(tildes) > 1:
        raise pointing_at(formula, tokens[tildes[1]], f"A formula has one ~. {INSTRUMENTS}")
    if not bars:
        return _checked_terms(formula, tokens), []
    before, after = tokens[: bars[0]], tokens[bars[0] :]
    if sum((token.token == "(") - (token.token == ")") for token in before):
        raise pointing_at(
            formula,
            after[0],
            "causalfx has no random effects. For those use statsmodels' mixedlm. Here, write fixed "
            "effects last, as in y ~ treat(d) + x | group, or pass cluster= or by=.",
        )
    if len(bars) > 1:
        raise pointing_at(
            formula,
            tokens[bars[1]],
            f"A formula has one |. Pass clusters as cluster=. {INSTRUMENTS}",
        )
    return _checked_terms(formula, before), _checked_effects(formula, after)


def _checked_terms(formula: str, tokens: list[Token]) -> list[Token]:
    for (before, token), after in zip(pairwise(tokens), [*tokens[2:], None]):
        if _is_operator(token) and token.token in ("^", "**") and after:
            if before.token != ")":
                power = f"I({before.token}**{after.token})".replace("treat(", "(")
                raise pointing_at(
                    formula, token, f"In a formula this is not a power. Write {power}."
                )
        elif is_operand(before) and is_operand(token):
            raise pointing_at(
                formula,
                token,
                "Join terms with +, and put backticks around a name that has spaces or symbols, "
                "as in `my income`. For an interaction write a:b, or a*b.",
            )
    return tokens


def _checked_effects(formula: str, tokens: list[Token]) -> list[Token]:
    """`tokens` starts with the bar."""
    for place, token in enumerate(tokens):
        if "[" in token.token and token.kind is not Token.Kind.NAME:
            raise pointing_at(
                formula,
                token,
                "causalfx absorbs no slopes that vary by level. For those use R's fixest. With "
                "few levels, write C(firm):year before the bar.",
            )
        expected = is_operand(token) if place % 2 else token.token == ("+" if place else "|")
        if not expected or (place == len(tokens) - 1 and not place % 2):
            raise pointing_at(
                formula,
                token,
                "After | come columns of fixed effects, joined by +. For each combination of "
                "two, add a column first: df.groupby(['state', 'year']).ngroup().",
            )
    return tokens[1::2]


def _is_operator(token: Token) -> bool:
    return token.kind is Token.Kind.OPERATOR


def is_operand(token: Token) -> bool:
    return token.kind in (Token.Kind.NAME, Token.Kind.PYTHON)


def pointing_at(formula: str, token: Token, message: str) -> FormulaError:
    """An error that points at its place in the formula."""
    start, end = token.source_start or 0, (token.source_end or 0) + 1
    left = max(start - 50, 0)
    shown = formula[left : end + 20].replace("\n", " ")
    return FormulaError(
        f"{message}\n\n    {shown}\n    {' ' * (start - left)}{'^' * (end - start)}"
    )
