"""One operand of a formula: a column, or a Python expression in columns."""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

from causalfx.errors import FormulaError, suggestion
from causalfx.formula.functions import KNOWN_NAMES, LOGARITHMS, inputs_of

BASES = ("bs", "cr", "cs", "cc", "ns", "poly", "hashed")
MOST_BASIS_COLUMNS = 100
R_SPELLINGS = {
    "ifelse": "np.where(condition, a, b)",
    "min": "pmin(a, b)",
    "max": "pmax(a, b)",
    "relevel": "C(column), or treat(column, control=...) for the treatment",
    "cut": "C(np.digitize(column, [10, 20]))",
    "interaction": "a:b",
    "s": "the bare column, which the default method already smooths",
}
CALLS = {  # that stand for several columns, with an example of each
    "Surv": "Surv(time, event, horizon=5) ~ ...",
    "rmst": "rmst(time, event, horizon=5) ~ ...",
    "cbind": "cbind(hits, misses) ~ ...",
    "offset": "count ~ treat(d) + offset(log(years))",
}
OUT_OF_SCOPE = {
    **dict.fromkeys(["i", "sunab"], "event studies. For those use pyfixest. For levels write C()"),
    **dict.fromkeys(["iv", "ivreg"], "instrumental variables. For those use pyfixest"),
}
_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|(%in%|[^\W\d][\w.]*)(\s*\()?""")
ARITHMETIC = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow


@dataclass(frozen=True)
class Variable:
    """A column, read as it is or as levels."""

    column: str
    as_levels: bool = False


@dataclass(frozen=True)
class Factor:
    """`code` names its variables by alias, so that no column can hide a function."""

    label: str
    code: str
    variables: tuple[Variable, ...]
    treated: bool = False
    control: Any = None
    call: str = ""  # one of CALLS, if it is that
    arguments: tuple[Factor, ...] = ()
    horizon: float | None = None

    @property
    def bare(self) -> bool:
        return self.code.isidentifier()

    @property
    def logged(self) -> bool:
        return not LOGARITHMS.isdisjoint(re.findall(r"(\w+)\(", self.code))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(variable.column for variable in self.variables))


def alias(variable: Variable) -> str:
    return f"{'c' if variable.as_levels else 'v'}_{variable.column.encode().hex()}"


def column_factor(column: str, as_levels: bool = False) -> Factor:
    variable = Variable(column, as_levels)
    return Factor(column, alias(variable), (variable,))


def no_such_column(name: str, columns: list[str]) -> str:
    remedy = "If it is in the index, use df.reset_index()."
    return f"The data has no column {name!r}. {suggestion(name, columns)} {remedy}"


def name_factor(name: str, columns: list[str]) -> Factor:
    """A bare name, which may carry Stata's prefix for levels or for numbers."""
    if name not in columns and name[:2] in ("i.", "c."):
        return column_factor(name_factor(name[2:], columns).label, as_levels=name[0] == "i")
    if name not in columns:
        hint = " For an interaction write a:b, or a*b." if "#" in name else ""
        if name in ("EntityEffects", "TimeEffects"):  # as linearmodels has them
            hint = " Write fixed effects after a bar, as in y ~ treat(d) + x | firm + year."
        raise FormulaError(no_such_column(name, columns) + hint)
    return column_factor(name)


def _is_column(name: str, columns: list[str]) -> bool:
    return name in columns or (name[:2] in ("i.", "c.") and name[2:] in columns)


def code_factor(text: str, columns: list[str]) -> Factor:
    """An expression such as log(x), C(g) or treat(w, control="placebo")."""
    found: dict[str, Variable] = {}

    def rename(match: re.Match) -> str:
        literal, quoted, name, call = match.groups()
        if literal:
            return literal
        if call and name in ("factor", "as.factor"):
            return "C("
        if call and name == "as.numeric":
            return "as_numeric("
        if name == "%in%":  # @ binds as tightly, and means nothing else between columns
            return "@" + (call or "")
        # Backticks and dotted names are not Python, so they are replaced before parsing.
        if quoted is not None or (not call and "." in name and _is_column(name, columns)):
            variable = name_factor(quoted if name is None else name, columns).variables[0]
            found[alias(variable)] = variable
            return alias(variable)
        return {"TRUE": "True", "FALSE": "False"}.get(name, name) + (call or "")

    try:
        tree = ast.parse(_QUOTED.sub(rename, text).strip(), mode="eval").body
    except SyntaxError:
        raise FormulaError(
            f"{text} is not a valid Python expression. Put backticks around a name that has "
            "spaces or symbols, as in log(`my income`)."
        ) from None
    if any(_is_call(tree, name) for name in CALLS):
        return _call_factor(text, tree, _Aliaser(columns, found))
    treated, control = _is_call(tree, "treat"), None
    if treated:
        tree, control = _treatment_arguments(tree)
        if _is_call(tree, "C") and len(tree.args + tree.keywords) > 1:  # type: ignore[attr-defined]
            raise FormulaError('Name the reference level with treat(column, control="label").')
    return replace(_Aliaser(columns, found).factor(text, tree), treated=treated, control=control)


def _call_factor(text: str, call: Any, aliaser: _Aliaser) -> Factor:
    name, given = call.func.id, {keyword.arg: keyword.value for keyword in call.keywords}
    horizon = (
        getattr(given.pop("horizon"), "value", 0)
        if name in ("Surv", "rmst") and "horizon" in given
        else None
    )
    valid = horizon is None or (isinstance(horizon, int | float) and horizon > 0)
    if given or not valid or len(call.args) != (1 if name == "offset" else 2):
        raise FormulaError(f"Write {name}() as in {CALLS[name]}")
    arguments = tuple(aliaser.factor(aliaser.written(each), each) for each in call.args)
    variables = tuple(dict.fromkeys(v for each in arguments for v in each.variables))
    code = f"{name}({', '.join(each.code for each in arguments)})"
    return Factor(text, code, variables, call=name, arguments=arguments, horizon=horizon)


def _is_call(node: Any, name: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) == name


def _call(name: str, *arguments: Any) -> ast.Call:
    return ast.Call(ast.Name(name), list(arguments), [])


def _check_no_output(call: ast.Call) -> None:
    """NumPy takes a surplus argument as the place to write its result."""
    name = ast.unparse(call.func)
    inputs = inputs_of(name.removeprefix("np."), from_numpy=name.startswith("np."))
    surplus = inputs is not None and len(call.args) > inputs
    if surplus or any(keyword.arg == "out" for keyword in call.keywords):
        raise FormulaError(
            f"{name}() would take its last argument as a column to overwrite. Leave it out. For "
            "several columns write pmax(a, b, c) or pmin(a, b, c), and for a base log(x, 10)."
        )


def _treatment_arguments(call: Any) -> tuple[Any, Any]:
    if len(call.args) != 1 or any(keyword.arg != "control" for keyword in call.keywords):
        raise FormulaError(
            'treat() takes one column, and perhaps control="label". For several doses write '
            "treat(a) + treat(b)."
        )
    try:
        return call.args[0], ast.literal_eval(call.keywords[0].value) if call.keywords else None
    except ValueError:
        raise FormulaError('Put the control in quotes: treat(w, control="placebo").') from None


def _check_basis_size(name: str, call: ast.Call) -> None:
    sizes = [k.value for k in call.keywords if k.arg in ("df", "degree", "levels")] + call.args[1:2]
    for size in (getattr(node, "value", None) for node in sizes):
        if isinstance(size, int) and size > MOST_BASIS_COLUMNS:
            raise FormulaError(
                f"{name}() would make {size:,} columns, and the limit is {MOST_BASIS_COLUMNS}. Ask "
                "for fewer, or give the bare column, which the default method smooths."
            )


class _Aliaser(ast.NodeTransformer):
    """Replaces columns by their aliases, and refuses what would be silently misread."""

    def __init__(self, columns: list[str], found: dict[str, Variable]) -> None:
        self.columns, self.found = columns, found

    def factor(self, text: str, tree: Any) -> Factor:
        tree, found = self.visit(tree), self.found
        used = [found[n.id] for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id in found]
        if not used:
            raise FormulaError(
                f"{text} uses no column. Name one without quotes, as in treat(dose)."
            )
        return Factor(text, ast.unparse(tree), tuple(dict.fromkeys(used)))

    def written(self, tree: Any) -> str:
        """Part of an expression, in the user's names."""
        names = {name: variable.column for name, variable in self.found.items()}
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), ast.unparse(tree))

    def _name(self, variable: Variable) -> ast.Name:
        self.found[alias(variable)] = variable
        return ast.Name(alias(variable))

    def visit_Name(self, node: ast.Name) -> ast.Name:
        as_value = node.id in ("np", "contr", "float", "int", "str", "bool")
        if node.id in self.found or (as_value and node.id not in self.columns):
            return node
        return self._name(name_factor(node.id, self.columns).variables[0])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        module = getattr(node.value, "id", None) in ("np", "contr")
        return node if module else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitXor):
            raise FormulaError("In Python ^ is not a power. Write **, as in I(age**2).")
        if isinstance(node.op, ast.BitAnd | ast.BitOr) and isinstance(node.left, ast.Constant):
            raise FormulaError("Put each comparison in brackets, as in I((k > 1) & (k < 4)).")
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return _call("_among", node.left, node.right)
        if isinstance(node.op, ARITHMETIC):
            node.left, node.right = _call("_counted", node.left), _call("_counted", node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _call("_counted", node.operand)
        return node

    def visit_Call(self, node: Any) -> ast.AST:
        name = getattr(node.func, "id", None)
        if name == "treat":
            raise FormulaError("treat() must be outermost: treat(log(dose)), not log(treat(dose)).")
        if name == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return self._name(name_factor(str(node.args[0].value), self.columns).variables[0])
        if name is None:
            node.func = self.visit(node.func)
        elif name in CALLS:
            raise FormulaError(f"{name}() must be outermost, as in {CALLS[name]}")
        elif name in OUT_OF_SCOPE:
            raise FormulaError(f"causalfx has no {OUT_OF_SCOPE[name]}.")
        elif name not in KNOWN_NAMES:
            remedy = f"Write {R_SPELLINGS[name]}." if name in R_SPELLINGS else ""
            raise FormulaError(
                f"Formulas have no function {name}(). "
                + (remedy or "Use one of NumPy's, as np.name(), or add a column to the data.")
            )
        if name in BASES:
            _check_basis_size(name, node)
        _check_no_output(node)
        node.args = [self.visit(argument) for argument in node.args]
        if ast.unparse(node.func) in ("np.add", "np.subtract"):
            node.args = [_call("_counted", argument) for argument in node.args]
        if name == "lag":
            raise FormulaError(
                "lag() depends on the other rows. Add the lag to the data as a column."
            )
        if name == "C" and node.args and getattr(node.args[0], "id", None) in self.found:
            # No result depends on how levels are coded, so any contrast can be ignored.
            return self._name(replace(self.found[node.args[0].id], as_levels=True))
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node
