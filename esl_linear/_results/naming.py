"""Which coefficients a table or a plot shows, and under what names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pandas.api.types import is_list_like

from esl_linear._checks import listing, quoted, suggestion
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import suffixes
from esl_linear._formula.expressions.clock import with_explicit_lags
from esl_linear._formula.expressions.compute import part_for_new_rows
from esl_linear._formula.hypotheses import name_key
from esl_linear._formula.syntax import free_names, quoted_name
from esl_linear._report.document import joined, label_text
from esl_linear.errors import EslLinearError

Names = str | Iterable[str]

_BOOLEAN = ("True", "False")  # a level and its reference


class Piece(NamedTuple):
    """One variable's share of a coefficient: ``C(g)[T.b]`` in ``x:C(g)[T.b]``."""

    variable: str
    column: str  # g for C(g); the variable itself if it transforms its data
    reads: tuple[str, ...] = ()  # the names within the variable
    factor: bool = False
    suffix: str = ""
    level: str | None = None  # of a dummy
    reference: str | None = None  # the level that the dummy is compared with

    @property
    def name(self) -> str:
        """The piece as it stands in the coefficient's name."""
        return self.variable + self.suffix


@dataclass(frozen=True)
class Coefficient:
    """A coefficient, as the pieces that its column multiplies."""

    pieces: tuple[Piece, ...]
    term: tuple[Piece, ...]  # its term's variables, which may be more than its own

    @property
    def name(self) -> str:
        """Its name in ``params``."""
        return ":".join(piece.name for piece in self.pieces)

    @property
    def key(self) -> frozenset[str]:
        """Equal for ``x:z`` and ``z:x``, and for ``lag(x)`` and ``lag(x, 1)``."""
        return frozenset(with_explicit_lags(p.variable) + p.suffix for p in self.pieces)

    @property
    def spellings(self) -> list[str]:
        """Its own name, its term's, and its term's with g for C(g)."""
        return [self.name, *_term_spellings(self.term)]


def _term_spellings(term: Sequence[Piece]) -> list[str]:
    """Return a term's name as it was written, and with each column in place of its ``C(...)``."""
    return [":".join(p.variable for p in term), ":".join(p.column for p in term)]


def coefficients_of(design: Design) -> list[Coefficient]:
    """The coefficients, in the order of ``params``."""
    intercept = (Piece("Intercept", "Intercept"),)
    found = [Coefficient(intercept, intercept)] if 0 in design.columns else []
    for subterm in design.subterms:
        term = tuple(_piece_of_variable(design, name) for name in subterm.term)
        choices = [
            list(_pieces_by_column(design, name, full))
            for name, full in reversed(subterm.variables)
        ]
        found += [Coefficient(pieces[::-1], term) for pieces in itertools.product(*choices)]
    return found


def response_of(design: Design) -> Piece:
    """The response, for ``DisplayNames.of_term``."""
    response = design.formula.response
    reads = () if response.column else tuple(free_names(response.tree)[0])
    return Piece(response.name, response.column or response.name, reads)


def absorbed_terms(design: Design) -> list[tuple[Piece, ...]]:
    """The absorbed factors, each as the term that its dummies would be."""
    return [tuple(Piece(c, c, factor=True) for c in factor.columns) for factor in design.absorbed]


def _piece_of_variable(design: Design, name: str) -> Piece:
    """Return the record for labelling a variable: its name, its data column and its kind."""
    variable = design.formula.variables[name]
    factor = design.encodings[name].kind == "factor"
    if variable.column is not None:
        return Piece(name, variable.column, (), factor)
    data = part_for_new_rows(variable.tree, design.recipe.scope)
    column = quoted_name(data) or getattr(data, "id", name)
    return Piece(name, column, tuple(free_names(data)[0]), factor)


def _pieces_by_column(design: Design, name: str, full: bool) -> Iterator[Piece]:
    """Yield a piece for each column that codes a variable, such as one for each dummy.

    ``full`` says that a factor has a column for every level, and so no reference level.
    """
    whole = _piece_of_variable(design, name)
    encoding = design.encodings[name]
    coding = encoding.coding(full)
    if coding is None or coding.matrix is not None or encoding.full is None:
        yield from (whole._replace(suffix=suffix) for suffix in suffixes(encoding, full))
        return
    levels = [suffix[1:-1] for suffix in encoding.full.suffixes]
    reference = None if coding.reference is None else levels[coding.reference]
    for suffix, j in zip(coding.suffixes, coding.indicated()):
        yield whole._replace(suffix=suffix, level=levels[j], reference=reference)


def names_in(option: str, given: Names) -> list[str]:
    """Return an option that is one name, or several, as a list of names."""
    names: list[Any] = list(given) if is_list_like(given) else [given]
    if not all(isinstance(name, str) for name in names):
        raise EslLinearError(f"{option} must be a list of names, not {quoted(given)}.")
    return names


def named_by(name: str, coefficients: Sequence[Coefficient]) -> list[Coefficient]:
    """The coefficients that the name of a term or of a coefficient stands for."""
    keys = {c.key for c in coefficients if c.name == name}  # "a b" and "ab" have one loose key
    if keys:
        return [c for c in coefficients if c.key in keys or name in c.spellings]
    return [c for c in coefficients if name_key(name) in map(name_key, c.spellings)]


def unknown(option: str, name: str, coefficients: Sequence[Coefficient]) -> str:
    """The message for a name that stands for no coefficient."""
    known = [spelling for c in coefficients for spelling in c.spellings]
    terms = dict.fromkeys(_term_spellings(c.term)[0] for c in coefficients)
    return (
        f"{option} has {name!r}, which is no term or coefficient.{suggestion(name, known)} "
        f"The terms are {listing(terms, 12)}."
    )


def chosen(
    coefficients: Sequence[Coefficient],
    keep: Names | None,
    drop: Names | None,
    option: str = "keep",
) -> list[Coefficient]:
    """Return the coefficients that ``keep`` names, or else all, except those in ``drop``."""
    kept = set(coefficients) if keep is None else _coefficients_named(option, keep, coefficients)
    dropped = set() if drop is None else _coefficients_named("drop", drop, coefficients)
    return [c for c in coefficients if c in kept and c not in dropped]


def _coefficients_named(
    option: str, given: Names, coefficients: Sequence[Coefficient]
) -> set[Coefficient]:
    """Return the coefficients that some names stand for. An unknown name is an error."""
    named: set[Coefficient] = set()
    for name in names_in(option, given):
        if not (found := named_by(name, coefficients)):
            raise EslLinearError(unknown(option, name, coefficients))
        named.update(found)
    return named


class DisplayNames:
    """The names to show in a table or a plot, from the user's ``labels``.

    A coefficient's own label is used first, then its term's, and then its columns'.
    """

    def __init__(
        self,
        given: Mapping[str, str] | None,
        coefficients: Sequence[Coefficient],
        others: Iterable[str] = (),
    ) -> None:
        """``others`` are the names that may be labelled besides those of the coefficients."""
        if not isinstance(given, Mapping | None):
            raise EslLinearError("labels must be a dict, such as {'educ': 'Education'}.")
        self._exact = {str(name): label_text(label) for name, label in (given or {}).items()}
        known = set(others)
        for coefficient in coefficients:
            known.update(coefficient.spellings)
            for piece in coefficient.pieces:
                known.update([piece.name, piece.variable, piece.column, *piece.reads])
        keys = set(map(name_key, known)) if self._exact else set()
        for name in self._exact:
            if name_key(name) not in keys:
                raise EslLinearError(
                    f"labels has {name!r}, which is no column, term or coefficient of these "
                    f"models.{suggestion(name, sorted(known))}"
                )
        # The columns "a b" and "ab" have one key, so an exact name labels only itself.
        self._loose = {
            name_key(name): label
            for name, label in self._exact.items()
            if name not in known or ":" in name
        }

    def get(self, *names: str) -> str | None:
        """The label of the first of these names that has one."""
        found = (self._exact.get(name, self._loose.get(name_key(name))) for name in names)
        return next((label for label in found if label is not None), None) if self._exact else None

    def of(self, coefficient: Coefficient) -> str:
        """What to call a coefficient."""
        pieces = coefficient.pieces
        if (label := self.get(coefficient.name)) is not None:
            return label
        if (label := self.get(*_term_spellings(coefficient.term))) is not None:
            return _append_levels(label, pieces)
        return _interaction_label(
            [self._piece_label(piece) for piece in pieces], [piece.name for piece in pieces]
        )

    def of_term(self, term: Sequence[Piece]) -> str:
        """What to call a whole term."""
        if (label := self.get(*_term_spellings(term))) is not None:
            return label
        return _interaction_label(
            [self._variable_label(p) for p in term], [p.variable for p in term]
        )

    def _piece_label(self, piece: Piece) -> str:
        """Return the label to show for one variable's part of a coefficient, with its level."""
        if (label := self.get(piece.name)) is not None:
            return label
        label = self._variable_label(piece)
        return piece.name if label == piece.variable else _append_levels(label, [piece])

    def _variable_label(self, piece: Piece) -> str:
        """Return the label to show for a variable, with the user's labels for the columns in it."""
        if (label := self.get(piece.variable, piece.column)) is not None:
            return label
        if not (inner := [name for name in piece.reads if name in self._exact]):
            return piece.variable
        pattern = rf"(?<![\w.])(?:{'|'.join(map(re.escape, inner))})(?![\w(=])"
        return re.sub(pattern, lambda match: self._exact[match[0]], piece.variable)


def _interaction_label(labels: list[str], names: list[str]) -> str:
    """Return the labels joined by " × ", or the original names joined by ":" if none changed."""
    return ":".join(names) if labels == names else joined(*labels, between=" × ")


def _append_levels(label: str, pieces: Sequence[Piece]) -> str:
    """Return a label followed by its dummies' levels, as in "Species: Gentoo".

    A boolean needs no level, and contrasts other than dummies keep their suffixes.
    """
    levels = [p.level for p in pieces if p.level is not None and (p.level, p.reference) != _BOOLEAN]
    label = joined(label, *(p.suffix for p in pieces if p.level is None))
    return joined(label, ": ", ", ".join(levels)) if levels else label
