"""A report as data: a title, tables and notes. The renderers know no statistics."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from esl_linear._report.numbers import Figure

Cell = str | Figure  # a str may be the user's own text, and is escaped
Fact = tuple[str, Figure]

DAGGER = "†"
HANGING = ")*" + DAGGER  # what follows a figure, outside the column of its digits

_WHOLE_PART = re.compile(r"[(\[<]?[-+]?\d+(?:,\d{3})*")
# Advice about code is a sentence that tells the reader what to call, perhaps on some condition.
_INSTRUCTION = re.compile(
    r"((If|To|For) .*?[, ]|Otherwise )?(use|see|give|pass|look|leave|cluster) ", re.IGNORECASE
)
_CODE = re.compile(r"\w=|\w\(['\")]|event_study")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


class Raw(str):
    """A label, title or note that goes into LaTeX, HTML or Markdown as it is, unescaped.

    Examples
    --------
    >>> from esl_linear import Raw, datasets, ols, summary_col
    >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
    >>> "$m/h^2$" in summary_col([fit], labels={"bmi": Raw("$m/h^2$")}).as_latex()
    True
    """


class _Joined(str):
    """Text that remembers its parts, so that the ``Raw`` ones among them are not escaped."""

    parts: Sequence[str]


def joined(*parts: str, between: str = "") -> str:
    """Text made of parts, of which those that are ``Raw`` stay so."""
    parts = tuple(piece for part in parts for piece in (between, part))[1:]
    if not any(isinstance(part, Raw | _Joined) for part in parts):
        return "".join(parts)
    text = _Joined("".join(parts))
    text.parts = parts
    return text


def label_text(value: object) -> str:
    """``str(value)``, which for ``Raw`` text stays raw."""
    return value if isinstance(value, Raw | _Joined) else str(value)


def escaping(escape: Callable[[str], str], cell: Cell) -> str:
    """A cell's text with all that is not ``Raw`` escaped."""
    if isinstance(cell, _Joined):
        return "".join(escaping(escape, part) for part in cell.parts)
    return str(cell) if isinstance(cell, Raw) else escape(text_of(cell))


@dataclass(frozen=True)
class Grid:
    """A table whose first column names its rows, or, with no headers, lists of facts."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    footer: int = 0  # this many last rows stand under a rule
    stubs: Sequence[str] | None = None  # the first column for CSV, where a blank says too little
    footnotes: Sequence[str] = ()  # they explain its marks, and join the notes of its document

    @classmethod
    def of_facts(cls, *groups: Sequence[Fact]) -> Grid:
        """Lists of labelled figures, side by side."""
        lines: Iterable[Sequence[Sequence[Cell]]]
        lines = itertools.zip_longest(*groups, fillvalue=("", ""))
        return cls((), [[cell for fact in line for cell in fact] for line in lines])

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds figures."""
        columns = zip(self.headers or self.rows[0], *self.rows)
        return [any(isinstance(cell, Figure) for cell in column) for column in columns]

    @property
    def pads(self) -> list[list[int]]:
        """By column, the spaces after each right-aligned cell that line up the decimal points."""
        columns = zip(*self.rows)
        return [_decimal_padding(cells) if self.headers else [0] * len(cells) for cells in columns]


@dataclass(frozen=True)
class Document:
    """Everything in a summary. The title and the notes may be empty."""

    title: str
    grids: Sequence[Grid]
    notes: Sequence[str]
    notes_are_users: bool = False  # the user wrote them, so they are exported word for word

    def __post_init__(self) -> None:
        footnotes = dict.fromkeys(note for grid in self.grids for note in grid.footnotes)
        if missing := [note for note in footnotes if note not in self.notes]:
            object.__setattr__(self, "notes", [*missing, *self.notes])

    def without_advice(self) -> Document:
        """Return the document for a paper, whose notes give no advice about code."""
        if self.notes_are_users:
            return self
        notes = (_drop_advice(note) if type(note) is str else note for note in self.notes)
        return replace(self, notes=[note for note in notes if note])


def _drop_advice(note: str) -> str:
    """Return a note without the sentences that tell the reader what code to write."""
    sentences = _SENTENCE_END.split(note)
    return " ".join(s for s in sentences if not (_INSTRUCTION.match(s) and _CODE.search(s)))


def text_of(cell: Cell) -> str:
    """A cell as it is printed, on one line."""
    if isinstance(cell, Figure):
        return cell.text
    if cell.isprintable():
        return cell
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in cell)


def tail_of(cell: Cell) -> str | None:
    """What follows the units digit of a figure. A word, or NaN, has none."""
    whole = _WHOLE_PART.match(cell.text) if isinstance(cell, Figure) else None
    return whole.string[whole.end() :] if whole else None


def _decimal_padding(cells: Sequence[Cell]) -> list[int]:
    """Return the number of spaces to put after each cell, so that decimal points line up."""
    tails = list(map(tail_of, cells))
    known = [tail for tail in tails if tail is not None]
    if not known:
        return [0] * len(cells)
    longest = max(map(len, known))
    hanging = longest - max(len(tail.rstrip(HANGING)) for tail in known)
    return [  # a word ends under the last digit
        hanging - text_of(cell).endswith(")") * bool(hanging)
        if tail is None
        else longest - len(tail)
        for cell, tail in zip(cells, tails)
    ]
