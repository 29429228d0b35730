"""A fitted model on one page, as text and as HTML."""

from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any
from unicodedata import combining, east_asian_width


@dataclass(repr=False)
class Summary:
    """What an estimator's ``summary()`` returns. It prints as text, and a notebook shows it as tables.

    Everything in it is text, rounded for reading. The numbers are in the estimator's attributes.

    Attributes
    ----------
    title : str
    facts : dict of str to str
        The penalty, the held-out error, the degrees of freedom and the certificate.
    header : list of str
    rows : list of list of str
        The intercept and then the non-zero coefficients, from the largest to the least.
    notes : list of str
        What the table leaves out.
    """

    __module__ = "proxfit"

    title: str
    facts: dict[str, str]
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def __repr__(self) -> str:
        indent = max(map(len, self.facts)) + 2
        lines = [self.title, *(f"  {name:<{indent}}{printable(fact)}" for name, fact in self.facts.items())]
        table = [list(map(printable, row)) for row in (self.header, *self.rows)]
        widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
        table.insert(1, ["-" * width for width in widths])
        if self.rows:
            lines.append("")
        for row in table if self.rows else ():
            gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, row, strict=True)]
            cells = [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
            lines.append("  " + "  ".join(cells))
        return "\n".join([*lines, *(f"  {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<tr>{_cell('th', name, 'left')}{_cell('td', fact, 'left')}</tr>"
            for name, fact in self.facts.items()
        )
        rows = "".join(_row("td", row) for row in self.rows)
        # The two classes stop MathJax, old and new, from reading dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.title)}</b><table>{facts}</table>'
            f"<table><thead>{_row('th', self.header)}</thead><tbody>{rows}</tbody></table>"
            f"<p>{escape(' '.join(self.notes))}</p></div>"
        )


def _cell(tag: str, text: str, align: str) -> str:
    return f'<{tag} style="text-align:{align}">{escape(printable(text))}</{tag}>'


def _row(tag: str, cells: list[str]) -> str:
    return (
        f"<tr>{_cell(tag, cells[0], 'left')}{''.join(_cell(tag, cell, 'right') for cell in cells[1:])}</tr>"
    )


def _width(text: str) -> int:
    """In a terminal's cells."""
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def number(value: float, digits: int = 5) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value + 0:,.{digits}g}"


def printable(text: str) -> str:
    """Spell out line breaks and control codes, which would act on the display."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def column_labels(names: Any, count: int) -> Callable[[int], str]:
    """What gives a column's name: one of `names`, or else x0, x1, … as in scikit-learn."""
    if names is None:
        return "x{}".format
    labels = list(names)
    if len(labels) != count:
        raise ValueError(f"names has {len(labels)} entries, but the fit has {count} columns.")
    return lambda j: str(labels[j])
