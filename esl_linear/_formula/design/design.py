"""The design spec: plain data that says how variables become the columns [1, X, y]."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from esl_linear._absorption.within import NOTHING_ABSORBED, AbsorbedFactor, LevelEffects, Within
from esl_linear._checks import listing
from esl_linear._formula.design.block import BlockValues, gather
from esl_linear._formula.design.encoding import (
    PLAIN_ENCODING,
    Coding,
    Encoding,
    NumberRun,
    Plan,
    Subterm,
    encode,
    least_width,
    plan,
    special_encodings,
    suffixes,
)
from esl_linear._formula.design.statistics import PLAIN_NUMBERS, FrameStatistics, VariableStatistics
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.levels import describe_labels
from esl_linear._formula.formula import Formula, Term
from esl_linear._formula.syntax import Variable
from esl_linear._linalg.moments import MAX_CELLS
from esl_linear._types import Array, Unseen
from esl_linear.errors import EslLinearError

_FEW_ROWS = 512  # columns this short are quicker gathered into one array than taken one by one
# What pandas, polars and Arrow call an index that was written out without a name.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?||__index_level_\d+__")


@dataclass(frozen=True)
class Design:
    """Plain data that says how a formula's variables become the columns [1, X, y].

    Column 0 is always the constant, whether or not the model has an intercept.
    """

    recipe: Recipe
    encodings: dict[str, Encoding]
    subterms: Sequence[Subterm]
    ones_column: str | None = None  # the intercept of a design given as arrays
    absorbed: tuple[AbsorbedFactor, ...] = ()
    within: Within = NOTHING_ABSORBED  # their effects, once found; ``fill`` takes them out
    margins: tuple[Term, ...] = ()  # of interactions: those that they explain
    unseen: Unseen = "raise"  # what becomes of a new row with a level that no fitted row has

    @property
    def formula(self) -> Formula:
        """The formula that the design came from."""
        return self.recipe.formula

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each subterm, then the response's column."""
        return list(itertools.accumulate((subterm.width for subterm in self.subterms), initial=1))

    @cached_property
    def pieces(self) -> list[tuple[int, Subterm | NumberRun]]:
        """Each subterm after its first column, with adjacent numeric variables joined in runs."""
        pieces: list[tuple[int, Subterm | NumberRun]] = []
        start = 1
        for piece in self.subterms.pieces if isinstance(self.subterms, Plan) else self.subterms:
            if isinstance(piece, Subterm) and len(piece.variables) == piece.width == 1:
                name = piece.variables[0][0]
                if self.encodings[name].kind != "factor":
                    piece = NumberRun([name])
            if not isinstance(piece, NumberRun):
                pieces.append((start, piece))
            elif pieces and isinstance(last := pieces[-1][1], NumberRun):
                last.names.extend(piece.names)
            else:
                pieces.append((start, NumberRun(piece.names.copy())))
            start += piece.width
        return pieces

    @cached_property
    def width(self) -> int:
        """The number of columns in [1, X, y]."""
        return 2 + sum(piece.width for _, piece in self.pieces)

    @cached_property
    def columns(self) -> Array:
        """The columns that have a coefficient."""
        return self.regressors[1:] if self.absorbed else self.regressors

    @cached_property
    def regressors(self) -> Array:
        """The columns that are fitted. Beside absorbed factors, the constant is not reported."""
        return np.arange(0 if self.formula.intercept else 1, self.width - 1)

    @property
    def pooled(self) -> Design:
        """The design of the columns as they were given."""
        return replace(self, within=NOTHING_ABSORBED) if self.absorbed else self

    @property
    def level_effects(self) -> LevelEffects | None:
        """``within``, for what exists only if factors are absorbed."""
        return self.within if isinstance(self.within, LevelEffects) else None

    def codes(self, values: Mapping[str, Array], rows: slice | Array) -> list[Array]:
        """For each absorbed factor, the level of each of some rows."""
        return [factor.codes(values, rows) for factor in self.absorbed]

    @cached_property
    def lone_numbers(self) -> dict[int, str]:
        """The name of each column that is one numeric variable, by the column's position."""
        runs = (enumerate(p.names, start) for start, p in self.pieces if isinstance(p, NumberRun))
        return dict(itertools.chain.from_iterable(runs))

    @cached_property
    def vectors(self) -> list[str]:
        """The variables of the terms that are each one column of numbers, and not of dates."""
        special = special_encodings(self.encodings)
        others = {name for name, e in special.items() if e.kind != "number" or e.width != 1}
        return list(itertools.filterfalse(others.__contains__, self.formula.variables))

    @cached_property
    def labels(self) -> list[str]:
        """patsy's names for the columns [1, X]. The left-most variable varies fastest."""
        labels = ["Intercept"]
        for _, piece in self.pieces:
            if isinstance(piece, NumberRun):
                labels += piece.names
                continue
            choices = [
                [name + suffix for suffix in suffixes(self.encodings[name], full)]
                for name, full in reversed(piece.variables)
            ]
            labels += [":".join(reversed(names)) for names in itertools.product(*choices)]
        return labels

    @property
    def names(self) -> list[str]:
        """The names of the coefficients."""
        return self.labels[self.width - 1 - len(self.columns) :]

    @cached_property
    def index(self) -> pd.Index:
        """The names as an index, which is slow to make. Users get copies of it."""
        return pd.Index(self.names)

    @cached_property
    def terms(self) -> dict[Term, list[int]]:
        """The columns of each term, in the order of the formula."""
        terms: dict[Term, list[int]] = {
            t: [] for t in self.formula.terms if t != (self.ones_column,)
        }
        for subterm, start in zip(self.subterms, self.starts):
            terms.get(subterm.term, []).extend(range(start, start + subterm.width))
        return terms

    @property
    def factors(self) -> list[str]:
        """The variables that are categorical."""
        return [name for name in self.formula.variables if self.encodings[name].kind == "factor"]

    @cached_property
    def constant(self) -> tuple[int, ...]:
        """Columns that add up to 1 by construction: the intercept, or the dummies of ``0 + g``."""
        if self.formula.intercept:
            return (0,)
        for start, piece in self.pieces:
            if isinstance(piece, NumberRun):
                if self.ones_column in piece.names:
                    return (start + piece.names.index(self.ones_column),)
                continue
            codings = [self.encodings[name].coding(full) for name, full in piece.variables]
            if all(c is not None and c.matrix is None and c.reference is None for c in codings):
                return tuple(range(start, start + piece.width))
        return ()

    @property
    def intercept_columns(self) -> list[int]:
        """The intercept's column, or the column of ones among arrays; none for ``0 + g``."""
        return list(self.constant) if self.formula.intercept or self.ones_column else []

    def columns_read(self, response: bool) -> list[str]:
        """The columns that rows must have: those of the terms, and those that are absorbed."""
        absorbed = [column for factor in self.absorbed for column in factor.columns]
        return list(dict.fromkeys(self.recipe.columns(response) + absorbed))

    def with_terms(self, terms: Iterable[Term], response: Variable | None = None) -> Design:
        """The design of some of the terms, coded afresh, and perhaps of another response."""
        formula = replace(self.formula, response=response or self.formula.response).with_terms(
            terms
        )
        names = [formula.response.name, *formula.variables]
        states = {name: self.recipe.states[name] for name in names if name in self.recipe.states}
        encodings = {name: self.encodings.get(name, Encoding("number")) for name in names}
        scope = self.recipe.scope.only(formula.all_variables())
        recipe = Recipe(formula, scope, states)
        subterms = plan(formula, encodings)
        return Design(recipe, encodings, subterms, absorbed=self.absorbed)

    def with_columns(self, names: Iterable[str]) -> Design:
        """The design with further numeric columns, whose values a table holds under these names."""
        added = dict.fromkeys(names, Encoding("number"))
        subterms = (Subterm((name,), ((name, True),), 1) for name in added)
        return replace(self, encodings=self.encodings | added, subterms=(*self.subterms, *subterms))

    def equation(
        self, terms: Iterable[Term], response: Variable | None = None
    ) -> tuple[Design, Array]:
        """Return the design of some terms, and where its columns [1, X, y] are in this design.

        The terms are coded as they are here. ``response`` may be any of this design's columns.
        """
        formula = self.formula
        wanted = set(terms)
        subterms = tuple(subterm for subterm in self.subterms if subterm.term in wanted)
        places = [j for term in wanted for j in self.terms[term]]
        last = self.width - 1 if response is None else self.labels.index(response.name)
        columns = np.array([0, *sorted(places), last])
        design = self.with_terms((t for t in formula.terms if t in wanted), response)
        within = self.within
        if isinstance(within, LevelEffects):
            within = replace(
                within, effects=[effects_of_factor[columns] for effects_of_factor in within.effects]
            )
        return replace(design, subterms=subterms, within=within, margins=self.margins), columns

    def sum_coded(self) -> Design:
        """The same model with sum-to-zero contrasts."""
        encodings = {name: encoding.sum_coded() for name, encoding in self.encodings.items()}
        return replace(self.pooled, encodings=encodings, subterms=plan(self.formula, encodings))

    def indicators(self, subterm: Subterm) -> Coding | None:
        """The coding of a subterm that is the plain dummies of one factor."""
        coding = self.encodings[subterm.variables[0][0]].coding(subterm.variables[0][1])
        return coding if len(subterm.variables) == 1 and coding and coding.matrix is None else None

    def fill(
        self,
        values: Mapping[str, Array],
        rows: slice | Array,
        origin: Array,
        out: Array,
        skip: Subterm | None = None,
    ) -> None:
        """Write these rows of [1, X, y] − origin into ``out``, leaving out the subterm ``skip``."""
        out[:, 0] = 1
        start = 1
        for _, piece in self.pieces:
            if piece is skip:
                continue
            end = start + piece.width
            if isinstance(piece, NumberRun):
                _fill_numbers(values, piece.names, rows, origin[start:end], out[:, start:end])
            else:
                block = self.product(piece.variables, values, rows)
                np.subtract(block, origin[start:end], out=out[:, start:end], dtype=float)
            start = end
        response = values.get(self.formula.response.name)
        y = origin[-1] if response is None else response[rows]
        np.subtract(y, origin[-1], out=out[:, -1], dtype=float)
        if self.within is not NOTHING_ABSORBED:
            self.within.remove(values, rows, out)

    def product(
        self,
        variables: Iterable[tuple[str, bool]],
        values: Mapping[str, Array],
        rows: slice | Array,
    ) -> Array:
        """The products of some variables' columns. The first varies fastest."""
        product = None
        for name, full in variables:
            data = values[name][rows]
            coding = self.encodings[name].coding(full)
            columns = data.reshape(len(data), -1).T if coding is None else coding.columns(data).T
            if coding and (shares := self.encodings[name].shares) is not None:
                columns = np.where(data < 0, coding.average(shares)[:, None], columns)
            if product is not None:
                with np.errstate(over="ignore", invalid="ignore"):
                    columns = np.multiply(columns[:, None], product, dtype=float)
                columns = columns.reshape(-1, len(data))
            product = columns
        assert product is not None
        return product.T


def _fill_numbers(
    values: Mapping[str, Array], names: list[str], rows: slice | Array, origin: Array, out: Array
) -> None:
    """Write some rows of numeric variables, less their ``origin``, into the columns of ``out``."""
    if len(out) <= _FEW_ROWS or isinstance(values, BlockValues):
        np.subtract(gather(values, names, rows), origin[:, None], out=out.T)
        return
    for name, offset, target in zip(names, origin, out.T):
        np.subtract(values[name][rows], offset, out=target, dtype=float)


def make_design(recipe: Recipe, statistics: FrameStatistics, nrows: int) -> Design:
    """The design for ``nrows`` rows with these statistics."""
    formula = recipe.formula
    found = statistics.variables
    for name in filter(_SAVED_INDEX.fullmatch, formula.dotted):
        raise EslLinearError(
            f"{name!r} entered through '.', and looks like row labels that were saved with the "
            f"data. Write . - `{name}`, or give pd.read_csv the option index_col=0. If it is a "
            "predictor, rename it."
        )
    encodings = {formula.response.name: _response_encoding(recipe, found[formula.response.name])}
    encodings.update(dict.fromkeys(formula.variables, PLAIN_ENCODING))
    others = [name for name in formula.variables if found[name] is not PLAIN_NUMBERS]
    check_least_size(formula, {name: least_width(found[name]) for name in others}, nrows)
    for name in others:
        variable = formula.variables[name]
        try:
            encodings[name] = encode(name, variable.source, found[name])
        except EslLinearError as error:
            hint = f" (To leave it out, write . - {variable.source})"
            message = f"{error}{hint}" if name in formula.dotted else str(error)
            raise recipe.error(variable, message) from None
    design = Design(recipe, encodings, plan(formula, encodings), absorbed=statistics.absorbed)
    _check_size(nrows, design.width - 2)
    if len(set(design.names)) < len(design.names):
        twins = [name for name, count in Counter(design.names).items() if count > 1]
        raise EslLinearError(
            f"Two coefficients would be named {listing(twins)}. Rename the column."
        )
    return design


def check_least_size(formula: Formula, widths: Mapping[str, int], nrows: int) -> None:
    """Refuse a model that is too large if its variables have these ``widths``, and others 1."""
    wide_terms = list(itertools.filterfalse(widths.keys().isdisjoint, formula.terms))
    columns = sum(math.prod(widths.get(name, 1) for name in term) for term in wide_terms)
    _check_size(nrows, columns + len(formula.terms) - len(wide_terms))


def _check_size(nrows: int, columns: int) -> None:
    """Raise an error if the moments of so many rows and columns would pass the limit."""
    if min(nrows, columns + 2) * (columns + 2) > MAX_CELLS:
        raise EslLinearError(
            f"The model has at least {min(columns, 10**18):,} columns, so fitting it would take a "
            f"matrix of over {MAX_CELLS:,} cells, the limit. Use fewer terms or levels."
        )


def _response_encoding(recipe: Recipe, found: VariableStatistics) -> Encoding:
    """Return the response's encoding, or raise an error unless it is one column of numbers."""
    response = recipe.formula.response
    if found.counts is not None and found.kind != "boolean":
        held = "Write a two-level outcome as I(y == 'yes'), or convert it with pd.to_numeric."
        if found.kind == "text":
            held = describe_labels(response.name, found.seen)
            if len(found.seen) == 2 and "convert" not in held.lower():
                condition = f"I({response.name} == {max(map(str, found.seen))!r})"
                held += f" For a yes-or-no outcome, write a condition such as {condition}."
        raise recipe.error(response, f"The response must be numeric. {held}")
    if found.width != 1:
        raise recipe.error(response, "The response has several columns. Fit them one at a time.")
    kind = "number" if found.kind == "boolean" else found.kind
    return Encoding(kind, reads=found.reads, portable=found.portable)
