"""How variables and terms become columns: widths, levels and contrasts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, filterfalse, groupby
from typing import Any, NamedTuple

import numpy as np
import patsy
from patsy.redundancy import pick_contrasts_for_term

from esl_linear._checks import listing, quoted, suggestion
from esl_linear._formula.design.statistics import VariableStatistics, too_many_levels
from esl_linear._formula.expressions.levels import (
    MAX_LEVELS,
    Contrast,
    Label,
    describe_labels,
    level_key,
    misread_text,
    rebuild_contrast,
    sorted_labels,
)
from esl_linear._formula.formula import Formula, Term
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# How one variable becomes columns: its width, or its levels and their contrasts.

# patsy's polynomial contrasts are off by 5e-11 at 20 levels, and by 0.6 at 50.
_MOST_POLY_LEVELS = 20


@dataclass(frozen=True)
class Coding:
    """Columns for the levels of a factor. Indicators need no levels × levels matrix."""

    suffixes: tuple[str, ...]
    matrix: Array | None = None
    reference: int | None = None  # the level that has no indicator

    def indicated(self) -> Array:
        """The level that each indicator column marks."""
        columns = np.arange(len(self.suffixes))
        return columns if self.reference is None else columns + (columns >= self.reference)

    def average(self, shares: Array) -> Array:
        """The mean of the coded columns, if the levels have these shares."""
        return shares[self.indicated()] if self.matrix is None else shares @ self.matrix

    def columns(self, codes: Array) -> Array:
        """The coded columns for rows with these level codes."""
        if self.matrix is not None:
            return self.matrix[codes]
        return (self.indicated()[:, None] == codes).T


@dataclass(frozen=True)
class Encoding:
    """A variable as it was fitted."""

    kind: str  # "number", "date", "duration" or "factor"
    width: int = 1
    levels: tuple[Any, ...] = ()
    reduced: Coding | None = None  # beside a term that spans the constant
    full: Coding | None = None
    reads: dict[str, str] = field(default_factory=dict)
    portable: bool = True
    shares: Array | None = None  # of the levels, if an unseen one stands for their average

    def coding(self, full: bool) -> Coding | None:
        """The coding of a factor; None for numbers."""
        return self.full if full else self.reduced

    def sum_coded(self) -> Encoding:
        """Return the same variable with sum-to-zero contrasts."""
        if self.kind != "factor":
            return self
        return replace(self, reduced=_build_coding(patsy.Sum(), list(self.levels), full=False))


PLAIN_ENCODING = Encoding("number")


def special_encodings(encodings: dict[str, Encoding]) -> dict[str, Encoding]:
    """Return the encodings that may be more than one column of numbers: few, even in wide data."""
    return {name: each for name, each in encodings.items() if each is not PLAIN_ENCODING}


def encode(name: str, source: str, found: VariableStatistics) -> Encoding:
    """The encoding of a variable, written as ``source``. Text that may be misread is refused."""
    if found.counts is None:
        return Encoding(found.kind, found.width, reads=found.reads, portable=found.portable)
    levels = _checked_levels(name, source, found, found.counts)
    try:
        reduced, full = (_build_coding(found.contrast, levels, full) for full in (False, True))
    except (patsy.PatsyError, ValueError, TypeError, AttributeError, IndexError) as error:
        problem = str(getattr(error, "message", error))
        problem += "" if problem.endswith((".", "?")) else "."
        raise EslLinearError(
            f"The contrast of {name} does not fit its levels, {listing(levels)}: {problem} "
            "Use Treatment(level), Sum, Helmert, Diff, Poly, or a matrix with a row for each level."
        ) from None
    keys = tuple(map(level_key, levels))
    return Encoding("factor", 1, keys, reduced, full, found.reads, found.portable)


def least_width(found: VariableStatistics) -> int:
    """The fewest columns that a variable can take, known before its contrasts are built."""
    if found.counts is None:
        return found.width
    kind = found.contrast.kind if isinstance(found.contrast, Contrast) else found.contrast
    usual = (patsy.Treatment, patsy.Sum, patsy.Helmert, patsy.Diff, patsy.Poly, None)
    known = any(kind is other for other in usual) and len(found.counts) <= MAX_LEVELS
    return len(found.counts) - 1 if known else 1


def _checked_levels(
    name: str, source: str, found: VariableStatistics, counts: Counter[Label]
) -> list[Label]:
    """Return a factor's levels in order, or raise an error if they look like a mistake."""
    if len(counts) > MAX_LEVELS:
        raise too_many_levels(name, counts)
    if found.kind == "text" and len(counts) > max(20, 0.8 * counts.total()):
        raise EslLinearError(
            f"{name} has {len(counts):,} different values in {counts.total():,} rows, like an "
            f"identifier or a measurement. {describe_labels(name, found.seen)} "
            "If it only names the rows, remove it from the formula. If its values are groups, "
            "wrap it in C()."
        )
    if found.kind == "text" and (problem := misread_text(name, found.seen)):
        raise EslLinearError(f"{problem} If these levels are correct, write C({source}).")
    if found.kind == "boolean":  # if it is constant, it is treated as a constant 0/1 column is
        return [False, True]
    if found.levels is not None:
        levels = _declared_levels(name, found.levels, counts)
    elif found.order is not None:
        levels = [label for label in found.order if label in counts]
    else:
        levels = sorted_labels(counts)
    if len(counts) < 2:
        raise EslLinearError(
            f"{name} has the one level {listing(counts)} in the rows used, so its effect cannot "
            "be estimated. Remove it from the formula."
        )
    if len({_level_as_text(level) for level in levels}) < len(levels):
        raise EslLinearError(
            f"{name} mixes numbers with the same numbers as text. If they mean the same, "
            "convert it with .map(str, na_action='ignore'), which keeps missing values missing."
        )
    return levels


def _declared_levels(name: str, levels: object, counts: Counter[Label]) -> list[Label]:
    """Return the user's ``levels=``, or raise an error unless it lists each label once."""
    if not isinstance(levels, list):
        raise EslLinearError(f"In {name}, levels= must be a list of labels.")
    listed = Counter(map(level_key, levels))
    if len(levels) > MAX_LEVELS or len(listed) < len(levels):
        raise EslLinearError(f"In {name}, levels= must be at most {MAX_LEVELS:,} distinct labels.")
    if unlisted := [label for label in counts if level_key(label) not in listed]:
        raise EslLinearError(f"{name} has {listing(unlisted)}. Add them to levels=.")
    return levels


def _level_as_text(level: Label) -> str:
    """Return a level as it is written in the name of a coefficient."""
    return level if isinstance(level, str) else repr(level)


def _build_coding(contrast: Any, levels: list[Label], full: bool) -> Coding:
    """Return the columns that a contrast gives to the levels.

    ``contrast`` is None for dummies, one of patsy's contrasts, or a matrix. A ``full`` coding also
    spans the constant, and so has a column for every level.
    """
    contrast = patsy.Treatment() if contrast is None else rebuild_contrast(contrast)
    contrast = rebuild_contrast(contrast()) if callable(contrast) else contrast
    if type(contrast) is patsy.Treatment:
        if full:
            return Coding(tuple(f"[{_level_as_text(level)}]" for level in levels))
        reference = _reference_position(contrast.reference, levels)
        others = levels[:reference] + levels[reference + 1 :]
        return Coding(
            tuple(f"[T.{_level_as_text(level)}]" for level in others), reference=reference
        )
    if isinstance(contrast, patsy.Sum) and contrast.omit is not None:
        _reference_position(contrast.omit, levels)
    if isinstance(contrast, patsy.Treatment):
        _reference_position(contrast.reference, levels)
    if type(contrast) is patsy.Poly and len(levels) > _MOST_POLY_LEVELS:
        raise ValueError(
            f"Poly is inaccurate past {_MOST_POLY_LEVELS} levels, but poly(x, 3) is not"
        )
    if hasattr(contrast, "code_with_intercept"):
        code = contrast.code_with_intercept if full else contrast.code_without_intercept
        contrast = rebuild_contrast(code(levels))
    if isinstance(contrast, patsy.ContrastMatrix):
        matrix = np.array(contrast.matrix, float)
        suffixes = tuple(contrast.column_suffixes)
    else:
        matrix = np.array(contrast, float)
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        suffixes = tuple(f"[custom{j}]" for j in range(matrix.shape[1]))
    if len(matrix) != len(levels) or not np.isfinite(matrix).all():
        raise ValueError(f"it needs {len(levels)} rows of finite numbers")
    return Coding(suffixes, matrix)


def _reference_position(reference: Label, levels: list[Label]) -> int:
    """Return the position among the levels of the reference that the user named."""
    if reference is None:
        return 0
    if reference in levels:
        return levels.index(reference)
    # patsy reads an integer as a position. Among numeric labels that would pick a wrong level.
    numeric = all(isinstance(level, int | float) for level in levels)
    if isinstance(reference, int) and -len(levels) <= reference < (0 if numeric else len(levels)):
        return reference % len(levels)
    hint = suggestion(str(reference), map(str, levels))
    raise ValueError(f"no row used has the reference level {quoted(reference)}.{hint}")


# Which columns each term gets. patsy decides which factors are coded in full.

# patsy's planning time grows fourfold with each factor in an interaction.
MAX_CROSSED_FACTORS = 8


class Subterm(NamedTuple):
    """Adjacent columns of one term: the products of its variables' columns."""

    term: Term
    variables: tuple[tuple[str, bool], ...]  # each variable, and whether a factor is coded in full
    width: int


class NumberRun(NamedTuple):
    """Adjacent columns that are each a term of one numeric variable."""

    names: list[str]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.names)


class Plan(Sequence[Subterm]):
    """A design's subterms, held as ``pieces``. Those of a run are made when they are asked for."""

    def __init__(self, pieces: list[Subterm | NumberRun]) -> None:
        self.pieces = pieces

    @cached_property
    def _subterms(self) -> list[Subterm]:
        """Every subterm, with each run of plain numeric columns split into single columns."""
        subterms = []
        for piece in self.pieces:
            if isinstance(piece, NumberRun):
                subterms += [Subterm((name,), ((name, True),), 1) for name in piece.names]
            else:
                subterms.append(piece)
        return subterms

    def __getitem__(self, index: Any) -> Any:
        return self._subterms[index]

    def __iter__(self) -> Iterator[Subterm]:
        return iter(self._subterms)

    def __len__(self) -> int:
        return len(self._subterms)


def plan(formula: Formula, encodings: dict[str, Encoding], given: tuple[Term, ...] = ()) -> Plan:
    """Return the subterms in patsy's order, without the intercept or the ``given`` terms."""
    if instruments := formula.instruments:  # they stand in for the endogenous terms
        fitted = replace(formula, terms=formula.terms[: -len(instruments)], instruments=())
        controls = tuple(term for term in fitted.terms if term not in formula.endogenous)
        excluded = plan(replace(fitted, terms=instruments), encodings, (*controls, *given))
        return Plan(plan(fitted, encodings, given).pieces + excluded.pieces)
    special = special_encodings(encodings)
    factors = {name for name, encoding in special.items() if encoding.kind == "factor"}
    # A numeric variable has a column to itself, unless it has several or a factor multiplies it.
    tied = {name for name, encoding in special.items() if encoding.width != 1} | factors
    terms = (*given, *formula.terms)
    interactions = {term for term in terms if len(term) != 1}
    tied.update(*given, *filterfalse(factors.isdisjoint, interactions))
    planned_apart = interactions | {(name,) for name in tied}

    # patsy groups terms by their numeric variables, and plans each group apart from the rest.
    groups: dict[frozenset[str], list[Term]] = {frozenset(): []}
    order: list[frozenset[str] | NumberRun] = [frozenset()]
    for is_apart, adjacent in groupby(terms, planned_apart.__contains__):
        if not is_apart:
            order.append(NumberRun(list(chain.from_iterable(adjacent))))
            continue
        for term in adjacent:
            numeric = frozenset(term) - factors
            if numeric not in groups:
                order.append(numeric)
            groups.setdefault(numeric, []).append(term)
    pieces: list[Subterm | NumberRun] = []
    for key in order:
        if isinstance(key, NumberRun):
            pieces.append(key)
        else:
            subterms = _plan_group(groups[key], key, formula.intercept, encodings)
            pieces += [subterm for subterm in subterms if subterm.term not in given]
    return Plan(pieces)


def _plan_group(
    terms: list[Term], numeric: frozenset[str], intercept: bool, encodings: dict[str, Encoding]
) -> list[Subterm]:
    """Return the subterms of terms that multiply the same ``numeric`` variables by any factors."""
    if all(len(term) == len(numeric) for term in terms):
        return [_numeric_subterm(term, encodings) for term in terms]
    spanned: set[object] = set()  # by the group's earlier terms; patsy adds to it
    if intercept and not numeric:
        pick_contrasts_for_term(patsy.INTERCEPT, numeric, spanned)
    subterms = []
    for term in sorted(terms, key=len):
        if len(term) - len(numeric) > MAX_CROSSED_FACTORS:
            raise EslLinearError(
                f"{':'.join(term)} crosses over {MAX_CROSSED_FACTORS} factors, the limit. "
                "Combine them into one column first."
            )
        for chosen in pick_contrasts_for_term(patsy.Term(term), numeric, spanned):
            in_full = dict.fromkeys(numeric, True) | chosen
            variables = tuple((name, in_full[name]) for name in term if name in in_full)
            width = math.prod(len(suffixes(encodings[name], full)) for name, full in variables)
            subterms.append(Subterm(term, variables, width))
    return subterms


def _numeric_subterm(term: Term, encodings: dict[str, Encoding]) -> Subterm:
    """Return the one subterm of a term that has no factor."""

    width = math.prod(encodings[name].width for name in term)
    return Subterm(term, tuple((name, True) for name in term), width)


def suffixes(encoding: Encoding, full: bool) -> tuple[str, ...]:
    """What follows a variable's name in the names of its columns."""
    if (coding := encoding.coding(full)) is not None:
        return coding.suffixes
    return ("",) if encoding.width == 1 else tuple(f"[{j}]" for j in range(encoding.width))
