"""Split a formula into its outcome, its treatments and the terms to adjust for."""

from collections.abc import Collection
from dataclasses import dataclass

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Token

from causalfx.errors import FormulaError, listing
from causalfx.formula.factors import (
    CALLS,
    Factor,
    Variable,
    code_factor,
    column_factor,
    name_factor,
)
from causalfx.formula.tokens import INSTRUMENTS, is_operand, pointing_at, split_at_bar

type Term = tuple[Factor, ...]  # a product of factors
MOST_TERMS = 2000
MOST_DOSES = 3
EXAMPLE = '"y ~ treat(dose) + age"'


@dataclass(frozen=True)
class Parsed:
    outcome: Factor
    treatments: tuple[Factor, ...]
    covariates: tuple[Term, ...]
    dose_terms: tuple[Term, ...]  # every term that contains a treatment, as written
    absorbed: tuple[Variable, ...]  # as fixed effects
    offset: Factor | None


def term_label(term: Term) -> str:
    return ":".join(factor.label for factor in term)


def parse(formula: str, columns: list[str], reserved: Collection[str]) -> Parsed:
    """The dot stands for every column that is not `reserved` and has no other role."""
    if not isinstance(formula, str):
        raise FormulaError(f"The first argument must be a formula such as {EXAMPLE}.")
    tokens, after_bar = split_at_bar(formula)
    absorbed = tuple(dict.fromkeys(_absorbed(formula, token, columns) for token in after_bar))
    fixed = {variable.column for variable in absorbed}
    factors = {i: _factor(formula, t, columns) for i, t in enumerate(tokens) if is_operand(t)}
    if len(tokens) < 3 or 0 not in factors or not tokens[1].token.startswith("~"):
        raise FormulaError(
            f"A formula has one outcome, then ~, then terms, as in {EXAMPLE}. For arithmetic "
            "on outcomes write I(after - before) or I(events / trials)."
        )
    outcome = factors[0]
    treatments = tuple({f.code: f for f in factors.values() if f.treated}.values())
    doses = [column for factor in treatments for column in factor.columns]
    exposures = [c for factor in factors.values() if factor.call for c in factor.columns]
    taken = {*reserved, *fixed, *outcome.columns, *doses, *exposures}
    dotted = [column for column in columns if column not in taken]
    _check_removals(formula, tokens, factors)
    terms = _expand(formula, tokens, factors, [column_factor(column) for column in dotted])
    offset = _offset(outcome, terms)
    terms = [term for term in terms if term != (offset,)]

    def has_dose(term: Term) -> bool:
        return any(column in doses for factor in term for column in factor.columns)

    used = {factor.code for term in terms for factor in term if factor.treated}
    treatments = tuple(factor for factor in treatments if factor.code in used)
    _check_roles(outcome, treatments, terms)
    covariates = tuple(term for term in terms if not has_dose(term))
    _check_absorbed(fixed, [*outcome.columns[: outcome.bare], *doses], covariates)
    return Parsed(outcome, treatments, covariates, tuple(filter(has_dose, terms)), absorbed, offset)


def _offset(outcome: Factor, terms: list[Term]) -> Factor | None:
    calls = [(factor, term) for term in terms for factor in term if factor.call]
    misplaced = [f for i, (f, term) in enumerate(calls) if i or len(term) > 1 or f.call != "offset"]
    for factor in misplaced + [outcome] * (outcome.call == "offset"):
        raise FormulaError(f"{factor.label} stands once and alone, as in {CALLS[factor.call]}")
    return calls[0][0] if calls else None


def _absorbed(formula: str, token: Token, columns: list[str]) -> Variable:
    factor = _factor(formula, token, columns)
    if factor.treated or not factor.bare:
        raise pointing_at(
            formula, token, "After | come plain columns. Add this to the data as one."
        )
    return Variable(factor.columns[0], as_levels=True)


def _check_absorbed(absorbed: set[str], own: list[str], covariates: tuple[Term, ...]) -> None:
    if both := absorbed & {*own}:
        raise FormulaError(
            f"{listing(both)} is the outcome or the treatment, so it cannot be a fixed effect. "
            "Remove it after the bar."
        )
    variables = {v for term in covariates if len(term) == 1 for v in term[0].variables}
    repeated = {variable.column for variable in variables if not variable.as_levels}
    if repeated and repeated < absorbed:
        raise FormulaError(
            f"{listing(sorted(repeated))} stands on both sides of |, as in R's ivreg. "
            f"{INSTRUMENTS} For fixed effects, name each column once."
        )


def _check_removals(formula: str, tokens: list[Token], factors: dict[int, Factor]) -> None:
    """To Stata's users x1-x9 is a range, and here it would silently be x1 alone."""
    for index, factor in factors.items():
        earlier = {column for i in factors if i < index for column in factors[i].columns}
        dotted = any(token.token == "." for token in tokens[:index])
        if (
            index
            and tokens[index - 1].token == "-"
            and not (dotted or earlier >= {*factor.columns})
        ):
            raise pointing_at(
                formula,
                tokens[index],
                f"- removes a term, and {factor.label} was never added. List each covariate with "
                "+, or write I(a - b) for a difference.",
            )


def _factor(formula: str, token: Token, columns: list[str]) -> Factor:
    try:
        read = name_factor if token.kind is Token.Kind.NAME else code_factor
        return read(token.token, columns)
    except FormulaError as error:
        raise pointing_at(formula, token, str(error)) from None


def _expand(
    formula: str, tokens: list[Token], factors: dict[int, Factor], dotted: list[Factor]
) -> list[Term]:
    """Let formulaic do the algebra of +, -, * and : on placeholders."""
    known: dict[tuple[str, bool], tuple[str, Factor]] = {}

    def placeholder(factor: Factor) -> str:
        return known.setdefault((factor.code, factor.treated), (f"f{len(known)}", factor))[0]

    words = [tokens[1].token[1:]]
    sizes = [1]  # how many operands each open bracket holds, to bound the expansion first
    bound = last = 1
    for index, token in list(enumerate(tokens))[2:]:
        word, size = token.token, 0
        if index in factors:
            word, size = placeholder(factors[index]), 1
        elif word == ".":
            word, size = f"({_balanced_sum([placeholder(f) for f in dotted])})", len(dotted)
        elif word == "in":
            word = ":"  # as in R, where formulaic would add the outer term too
        elif word == "(":
            sizes.append(0)
        elif word == ")" and len(sizes) > 1:
            size = sizes.pop()
        elif words[-1] in ("**", "^") and word.isdigit():
            if last == 1:
                raise pointing_at(
                    formula, token, "In a formula this is not a power. Write I(x**2)."
                )
            bound = max(bound, last ** min(int(word), 20) // 2 ** min(int(word), 3))
        if size and words[-1] in ("*", ":"):
            size = (last + 1) * (size + 1) - 1 if words[-1] == "*" else last * size
        last, sizes[-1], bound = size or last, sizes[-1] + size, max(bound, size)
        words.append(word)
    if max(bound, len(known)) > MOST_TERMS + MOST_DOSES:
        raise _too_many_terms()
    try:
        expanded = Formula(" ".join(words), _ordering="none")
        by_name = dict(known.values())
        terms = [tuple(by_name[f.expr] for f in t.factors) for t in expanded if t.degree]
    except RecursionError:
        raise _too_many_terms() from None
    except FormulaicError, AttributeError, KeyError, TypeError:
        raise FormulaError(
            f"Cannot read the formula {formula!r}. Look for a stray operator, number or bracket. "
            "Arithmetic goes inside I(), and a name with symbols inside backticks. Stata's a#b is "
            "a:b, and its a##b is a*b."
        ) from None
    if len(terms) > MOST_TERMS + MOST_DOSES:
        raise _too_many_terms()
    return terms


def _balanced_sum(names: list[str]) -> str:
    """A sum nested in halves, which formulaic parses in less than quadratic time."""
    if len(names) <= 16:
        return " + ".join(names) or "1"
    half = len(names) // 2
    return f"({_balanced_sum(names[:half])}) + ({_balanced_sum(names[half:])})"


def _too_many_terms() -> FormulaError:
    return FormulaError(
        f"The formula expands to more than {MOST_TERMS:,} terms, which is the limit. List the "
        "covariates alone: the flexible methods find interactions themselves."
    )


def _check_roles(outcome: Factor, treatments: tuple[Factor, ...], terms: list[Term]) -> None:
    if outcome.treated:
        raise FormulaError(f"treat() goes on the right of ~, as in {EXAMPLE}.")
    doses = [column for factor in treatments for column in factor.columns]
    if len(treatments) > MOST_DOSES or len(doses) != len(treatments):
        raise FormulaError(
            f"A formula takes up to {MOST_DOSES} treat() terms of one column each. To treat a "
            "combination of columns, add it to the data as a column first."
        )
    if len(set(doses)) < len(doses):
        raise FormulaError(
            f"{listing(f.label for f in treatments)} mark one column twice. Mark it once, and "
            "write further shapes without treat(), as in treat(dose) + I(dose**2)."
        )
    for term in terms:
        columns = {column for factor in term for column in factor.columns}
        # A change score may be adjusted for its baseline, but not for all that it is made of.
        if columns >= set(outcome.columns):
            raise FormulaError(
                f"The outcome {outcome.label} is also on the right of ~, in {term_label(term)}. "
                "Remove it there."
            )
        if len(term) == 1 and term[0].bare and not term[0].treated and columns <= set(doses):
            raise FormulaError(
                f"The treatment {term[0].columns[0]} is also among the covariates. Remove it "
                f"there, and write an interaction as treat({term[0].columns[0]}):other."
            )
