"""Escaping users' text, so that it stays text in CSV, Markdown and LaTeX."""

import re
import unicodedata

FORMULA_PREFIX = re.compile(r"[\t\r\n]|\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# An underscore within a word is literal.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")

LATEX_REPLACEMENTS = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # At the start of a row, these would be arguments of the preceding command.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "µ": r"$\mu$",
}
# pdfLaTeX rejects Greek characters, in which hyperparameters are often named.
LATEX_REPLACEMENTS |= {
    unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): rf"$\{name}$"
    for name in (
        *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa"),
        *("lambda", "mu", "nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi"),
        *("psi", "omega"),
    )
}


def escape_formula(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from evaluating the cell."""
    return f"'{cell}" if FORMULA_PREFIX.match(cell) and not NUMBER.fullmatch(cell) else cell


def escape_markdown(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)


def escape_latex(text: str) -> str:
    escaped = text.translate(str.maketrans(LATEX_REPLACEMENTS))
    escaped = re.sub(r"^-(?=\d)", "$-$", escaped)
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens are a ligature.
