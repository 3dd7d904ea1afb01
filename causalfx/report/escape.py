"""Keep users' text as text in LaTeX and Markdown."""

import re

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": "$<$",
    ">": "$>$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≠": r"$\neq$",
    "−": "$-$",
    # After a row's end, LaTeX would read these as options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
}
_GREEK = [
    "alpha",
    "beta",
    "gamma",
    "delta",
    "epsilon",
    "zeta",
    "eta",
    "theta",
    "iota",
    "kappa",
    "lambda",
    "mu",
    "nu",
    "xi",
]
_LATEX |= {chr(ord("α") + i): f"$\\{name}$" for i, name in enumerate(_GREEK)}
_LATEX |= {"π": r"$\pi$", "ρ": r"$\rho$", "σ": r"$\sigma$", "τ": r"$\tau$", "Δ": r"$\Delta$"}


def latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    escaped = escaped.replace("$<$=", r"$\leq$").replace("$>$=", r"$\geq$")
    escaped = re.sub(r"\bp (=|\$<\$) (?=\d)", r"p~\1~", escaped)
    return re.sub(r"(?<![\w)])-(?=\d)", "$-$", escaped).replace("--", "-{}-")


def markdown(text: str) -> str:
    return re.sub(r"([\\|*_`\[\]<>$&~#])", r"\\\1", " ".join(text.split()))
