"""One frame, read through a formula: its variables' values, and which rows are kept."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from typing import Protocol, cast

import numpy as np

from esl_linear._checks import counted, listing, quoted, suggestion
from esl_linear._formula.design.absorbed import Cells, LevelRule, RowLevels, Tally
from esl_linear._formula.design.block import NO_BLOCK, BlockValues, NumberBlock
from esl_linear._formula.design.design import check_least_size
from esl_linear._formula.design.encoding import Encoding, least_width, special_encodings
from esl_linear._formula.design.statistics import (
    PLAIN_NUMBERS,
    FrameStatistics,
    RowCounts,
    VariableStatistics,
    describe,
)
from esl_linear._formula.expressions.across_rows import (
    Rows,
    compute_before_subsetting,
    looks_across_rows,
    refuse_crossing_units,
)
from esl_linear._formula.expressions.compute import Computed, Recipe, compute
from esl_linear._formula.expressions.evaluation import PendingTransform
from esl_linear._formula.expressions.identifiers import Identifiers, identifiers
from esl_linear._formula.expressions.levels import describe_labels, level_key
from esl_linear._formula.expressions.operations import SAME_UNIT, TICKS
from esl_linear._formula.expressions.values import (
    Labels,
    Mask,
    Numbers,
    as_numbers,
    either,
    mask_of,
)
from esl_linear._formula.syntax import Variable, place
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_KINDS = {"number": "numbers", "date": "dates", "duration": "durations"}


class BlockRows(Rows, Protocol):
    """A table that can give many of its numeric columns at once."""

    def number_block(self, names: Sequence[str]) -> NumberBlock:
        """Return the block of any of these columns that are quicker read together."""


@dataclass(frozen=True)
class Weights:
    """Checked weights for every row of a frame."""

    values: Array  # each row's precision times its repeats
    absent: Mask = None  # rows whose label the user's Series does not have
    repeats: Array | None = None  # the frequency weights


class ModelFrame:
    """The values of a formula's variables on one frame, and which of its rows are kept.

    Expressions are computed on all rows, and everything else is learned from the kept ones. Many
    short numeric columns travel as one ``block``, and have no entry in ``computed``.

    ``fitted`` says that the levels are already known. ``earlier`` is a model frame of the same
    rows, whose finished variables are reused. With ``only``, one variable alone is computed.
    """

    def __init__(
        self,
        recipe: Recipe,
        frame: Rows,
        weights: Weights | None = None,
        *,
        response: bool = True,
        fitted: bool = False,
        earlier: ModelFrame | None = None,
        only: Variable | None = None,
        rule: LevelRule | None = None,
    ) -> None:
        self.recipe = recipe
        self.frame = frame
        self.weights = weights
        self.repeats = None if weights is None else weights.repeats
        formula = recipe.formula
        if only:
            self.block = NO_BLOCK
            wanted = [only]
        else:
            read = cast(BlockRows, frame).number_block
            self.block = earlier.block if earlier else read(formula.bare_columns)
            separate = filterfalse(self.block.places.__contains__, formula.variables)
            wanted = [formula.response] if response else []
            wanted += [formula.variables[name] for name in separate]
        self.variables = {variable.name: variable for variable in wanted}
        before = {} if earlier is None else earlier.computed
        waiting = [v for v in wanted if v.name not in before or before[v.name].values is None]
        self.computed: dict[str, Computed] = dict(before)
        for variable in waiting:
            found = compute(recipe, variable, frame, fitted)
            self.computed[variable.name] = compute_before_subsetting(recipe, variable, frame, found)
        self.missing = {n: c.missing for n, c in self.computed.items() if c.missing is not None}
        if in_block := self.block.missing():  # messages name the variables in the formula's order
            both = self.missing | in_block
            self.missing = {
                n: both[n] for n in (formula.response.name, *formula.variables) if n in both
            }
        self.labels: dict[str, Identifiers] = {
            name: earlier.labels[name] if earlier else identifiers(name, frame.column(name))
            for name in (rule.columns if rule else ())
        }
        self.missing |= {n: c.missing for n, c in self.labels.items() if c.missing is not None}
        dropped = self._rows_to_drop()
        self.levels = RowLevels()
        if rule and self.labels:
            self.levels = rule.apply(self.labels, dropped, self.repeats)
        self.dropped = either(dropped, self.levels.singletons)
        self.rows = None if self.dropped is None else np.flatnonzero(~self.dropped)
        for name, computed in self.computed.items():
            if not computed.is_ordinary:
                self._check_finite(self.variables[name], computed, fitted)

    def _rows_to_drop(self) -> Mask:
        """Return the mask of rows that have a missing value or no positive weight."""
        dropped = None
        for name, missing in self.missing.items():
            run = self.computed[name].run if name in self.computed else None
            if run is not None and run.outside is not None:
                missing = missing & ~run.outside
            dropped = either(dropped, missing)
        if self.weights is not None:
            if row := self._first_row_name(self.weights.absent, dropped):
                raise EslLinearError(
                    f"The weights are matched by index, and have no entry for {row}. "
                    "Give them the data's index, or pass .to_numpy() to match by position."
                )
            if (unknown := mask_of(np.isnan(self.weights.values))) is not None:
                self.missing["the weights"] = unknown
            dropped = either(dropped, mask_of(~(self.weights.values > 0)))
        return dropped

    def _first_row_name(self, flagged: Mask, dropped: Mask) -> str | None:
        """Return the name of the first flagged row that is not dropped anyway, or None."""
        if flagged is not None and dropped is not None:
            flagged = mask_of(flagged & ~dropped)
        return None if flagged is None else self.frame.row_name(int(flagged.argmax()))

    def _check_finite(self, variable: Variable, computed: Computed, fitted: bool) -> None:
        """Raise an error if a kept row is infinite, extreme or outside a spline's range."""
        values = computed.values
        run = computed.run
        problem = None
        infinite = values.infinite if isinstance(values, Numbers) else None
        for pending in run.pending if run else ():
            infinite = either(infinite, mask_of(np.isinf(np.column_stack(pending.inputs))))
        if row := self._first_row_name(infinite, self.dropped):
            problem = (
                f"is infinite in {row}. Correct that value if it is a mistake. The logarithm of 0 "
                "and division by 0 are infinite too, so if 0 is a real value, change the term. "
                "For counts, sqrt and log1p are common choices"
            )
        elif isinstance(values, Numbers) and values.extreme and not fitted:
            problem = "has a size outside 1e-100 to 1e100, too extreme to square. Change its units"
        elif run and (row := self._first_row_name(run.outside, self.dropped)):
            problem = (
                f"is defined from {run.domain[0]:g} to {run.domain[1]:g}, and {row} lies outside. "
                "Fit with a wider lower_bound= and upper_bound=, or use ns(), which extrapolates"
            )
        if problem:
            raise self.recipe.error(variable, f"{variable.name} {problem}.")

    def refuse_missing(self) -> None:
        """Raise if any value is missing."""
        for name, missing in self.missing.items():
            row = self._first_row_name(missing, None)
            raise EslLinearError(
                f"There are missing values in {name}, first in {row}. "
                "Use missing='drop' to leave those rows out."
            )

    def statistics(self) -> FrameStatistics:
        """Return what the kept rows hold, and what the transforms learn from them."""
        statistics = FrameStatistics(self.counts(), absorbed=self.levels.factors)
        if not statistics.rows.used:
            return statistics
        repeats = self._kept_repeats()
        statistics.variables.update(dict.fromkeys(self.block.places, PLAIN_NUMBERS))
        waiting: dict[str, list[PendingTransform]] = {}
        for name, computed in self.computed.items():
            if computed.is_ordinary:
                statistics.variables[name] = PLAIN_NUMBERS
                continue
            variable = self.variables[name]
            run = computed.run
            across = bool(run) and looks_across_rows(self.recipe, variable, self.frame, computed)
            if self.frame.chunk is not None and run is not None:
                whole = any(not pending.transform.mergeable for pending in run.pending)
                if across or whole or run.windowed or run.frozen or run.timed:
                    raise self.recipe.error(variable, _explain_needs_all_rows(name, whole))
            if run is not None and (across or run.windowed or (run.opaque and run.pending)):
                refuse_crossing_units(self.recipe, variable, self.frame, computed, self._units)
            if repeats is not None and run is not None and (across or run.windowed or run.frozen):
                raise self.recipe.error(variable, _explain_ignores_repeats(name))
            if computed.values is not None:
                statistics.variables[name] = VariableStatistics.of(computed, self.rows, not across)
            if run and run.frozen:
                statistics.frozen[name] = run.frozen
            if run and run.pending:
                waiting[name] = run.pending
        if waiting:
            self._check_size(statistics, waiting)
        for name, pending in waiting.items():
            for key, transform, inputs in pending:
                try:
                    state = transform.learn(*(self._kept(x) for x in inputs), repeats=repeats)
                except (ValueError, TypeError) as error:
                    message = f"Cannot compute {name}: {error}."
                    raise self.recipe.error(self.variables[name], message) from None
                statistics.learned[name, key] = transform, state
        if self.frame.chunk is not None:  # rows in memory can be described when they are asked for
            terms = self.recipe.formula.variables
            factors = [n for n, c in self.computed.items() if isinstance(c.values, Labels)]
            factors = [name for name in factors if name in terms]
            described = describe(self.recipe, self.frame, self.rows, factors, repeats)
            statistics.predictors.update(described)
        return statistics

    @property
    def _units(self) -> list[str]:
        """The columns that may mark a panel's units."""
        unit = self.recipe.scope.unit
        return [unit] if unit else [*self.labels]

    def _check_size(
        self, found: FrameStatistics, waiting: dict[str, list[PendingTransform]]
    ) -> None:
        """Refuse too large a model before its transforms learn, if no more rows can be dropped."""
        if self.frame.chunk is not None and self.labels:  # its singletons may be still to go
            return
        widths = {name: least_width(variable) for name, variable in found.variables.items()}
        for name, pending in waiting.items():
            if pending[-1].place != place(self.variables[name].tree):
                return  # the rest of the expression may make rows missing
            widths[name] = pending[-1].transform.least_width
        check_least_size(self.recipe.formula, widths, found.rows.used)

    def tally(self) -> Tally:
        """The combinations of absorbed labels in the kept rows."""
        empty = self.rows is not None and not len(self.rows)
        return (
            Tally() if empty else Tally((Cells.of(self.labels, self.rows, self._kept_repeats()),))
        )

    def _kept(self, values: Array) -> Array:
        """Return the values of the kept rows, from a value for every row."""
        return values if self.rows is None else values[self.rows]

    def _kept_repeats(self) -> Array | None:
        """Return the frequency weights of the kept rows, or None if there are none."""
        return None if self.repeats is None else self._kept(self.repeats)

    def counts(self) -> RowCounts:
        """How many rows are used, and why the others are not."""
        undefined = {}
        for name, missing in self.missing.items():
            run = self.computed[name].run if name in self.computed else None
            if run and run.undefined is not None and (made := (run.undefined & missing).sum()):
                undefined[name] = int(made)
        zero_weight = 0
        log_weights = 0.0
        copies = 0
        if self.weights is not None:
            zero = self.weights.values == 0
            for missing in self.missing.values():
                zero &= ~missing
            zero_weight = int(zero.sum())
            weights = self._kept(self.weights.values)
            repeats = self._kept_repeats()
            if repeats is None:
                log_weights = float(np.log(weights).sum())
            else:
                log_weights = float(repeats @ np.log(weights / repeats))
                copies = int(repeats.sum())
        used = self.frame.nrows if self.rows is None else len(self.rows)
        counts = {name: int(missing.sum()) for name, missing in self.missing.items()}
        alone = 0 if self.levels.singletons is None else int(self.levels.singletons.sum())
        return RowCounts(
            self.frame.nrows, used, zero_weight, log_weights, counts, undefined, alone, copies
        )

    def encoded(self, encodings: dict[str, Encoding]) -> Mapping[str, Array]:
        """Return numbers, or codes into the fitted levels, for each variable and fixed effect."""
        values = {
            name: self._encode(self.variables[name], computed, encodings[name])
            for name, computed in self.computed.items()
        }
        values |= self.levels.codes
        if not self.block.places:
            return values
        # In new rows, a column may hold numbers though it was fitted as a factor or as dates.
        for name, encoding in special_encodings(encodings).items():
            if encoding.kind != "number" and name in self.block.places:
                variable = self.recipe.formula.variables[name]
                computed = compute(self.recipe, variable, self.frame, fitted=True)
                values[name] = self._encode(variable, computed, encodings[name])
        return BlockValues(self.block, values)

    def _encode(self, variable: Variable, computed: Computed, encoding: Encoding) -> Array:
        """Return a variable's numbers or level codes. A type unlike the fitted one is an error."""
        name = variable.name
        values = computed.values
        assert values is not None
        if isinstance(values, Numbers) and computed.run is None and values.kind == encoding.kind:
            return values.data
        for column, kind in computed.run.reads.items() if computed.run else ():
            if not kind.startswith(encoding.reads.get(column, kind)):  # format 1 records no unit
                message = f"{column!r} holds {kind}, but the model was fitted on "
                remedy = SAME_UNIT if TICKS in kind else "Convert it."
                raise self.recipe.error(variable, f"{message}{encoding.reads[column]}. {remedy}")
        if encoding.kind == "factor":
            return self._level_codes(variable, values, encoding)
        numbers = as_numbers(values)
        blank = computed.missing is not None and computed.missing.all()
        if numbers is not None and (numbers.kind == encoding.kind or blank):
            return numbers.data
        message = f"{name} was fitted on {_KINDS[encoding.kind]}. "
        if numbers is not None:
            message += f"Here it holds {_KINDS[numbers.kind]}: convert it."
        elif isinstance(values, Labels):
            message += describe_labels(name, values.labels)
        raise self.recipe.error(variable, message)

    def _level_codes(
        self, variable: Variable, values: Numbers | Labels, encoding: Encoding
    ) -> Array:
        """Return each row's position among the fitted levels.

        A level that the fit has not seen is an error, unless it is to get the average effect: then
        its code is −1.
        """
        if isinstance(values, Numbers):
            found, codes = np.unique(values.data, return_inverse=True)
            labels = found.tolist()
        else:
            labels = values.labels
            codes = values.codes
        position = {level: i for i, level in enumerate(encoding.levels)}
        lookup = np.array([*(position.get(level_key(label), -1) for label in labels), 0], np.int16)
        recoded = lookup[codes]
        refused = lookup.min() < 0 and encoding.shares is None
        if refused and (unseen := mask_of(self._kept(recoded) < 0)) is not None:
            first = int(unseen.argmax() if self.rows is None else self.rows[unseen.argmax()])
            label = labels[codes[first]]
            hint = suggestion(label, map(str, encoding.levels)) if isinstance(label, str) else ""
            raise self.recipe.error(
                variable,
                f"{variable.name} is {quoted(label)} in {self.frame.row_name(first)}, a level that "
                f"the fit has not seen.{hint} Its levels are {listing(encoding.levels)}. "
                f"Recode or drop the {counted(int(unseen.sum()), 'row')} with new levels, or "
                "use predict with unseen='average' or unseen='nan'.",
            )
        return recoded


def _explain_needs_all_rows(name: str, spline: bool) -> str:
    """Return the message for a term that cannot be computed chunk by chunk."""
    remedy = "Compute it as a column on all the rows first. To centre, use center(x)."
    if spline:
        remedy = "Give the spline knots=[...] in place of df=, and no centring constraint."
    return f"{name} depends on other rows, so it cannot be computed chunk by chunk. {remedy}"


def _explain_ignores_repeats(name: str) -> str:
    """Return the message for a term that would ignore the frequency weights."""
    return (
        f"{name} depends on other rows, and would count each once whatever its freq_weights. "
        "Use center(x) or standardize(x), which count the copies, or compute it as a column first."
    )
