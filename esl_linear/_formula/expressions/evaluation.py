"""Compute a variable's expression, node by node, with pandas and on the data's own index.

``eval`` would lose what a regression needs to know: that ``x > 5`` is missing where x is, that
integers must not overflow, and what ``center(x)`` or ``x.mean()`` was on the fitted rows.
"""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, ExponentialMovingWindow, Rolling, SeriesGroupBy, Window

from esl_linear._formula.expressions import operations
from esl_linear._formula.expressions.clock import MOVES, Timeline, diff, lagged_name
from esl_linear._formula.expressions.operations import Operand, without_overflow
from esl_linear._formula.expressions.scope import Scope, identity, replace_patsy_function
from esl_linear._formula.expressions.transforms import State, Transform
from esl_linear._formula.expressions.values import (
    Labelled,
    Mask,
    as_numbers,
    classify,
    either,
    mask_of,
)
from esl_linear._formula.syntax import free_names, place, quoted_name
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

PENDING = object()  # the value of an expression that waits for a transform to learn
_WINDOWS = (Rolling, Window, Expanding, ExponentialMovingWindow)


class Value(NamedTuple):
    """The result of a node, the rows where it is missing, and whether it came from columns."""

    data: Operand
    missing: Mask = None
    from_rows: bool = False
    hidden: Mask = None  # missing rows that the data do not show as such, as in x > 5


class PendingTransform(NamedTuple):
    """A transform that must see the kept rows before it can be applied."""

    place: str
    transform: Transform
    inputs: list[Array]


class Evaluation:
    """One computation of one expression on one set of rows."""

    def __init__(
        self,
        scope: Scope,
        read: Callable[[str], pd.Series],
        index: pd.Index,
        states: dict[str, State],
    ) -> None:
        self.scope = scope
        self.read = read
        self.index = index
        self.states = states
        self.nrows = len(index)
        self.blank: str | None = None  # the dtype to give a column that is all missing
        self.pending: list[PendingTransform] = []
        self.frozen: dict[str, State] = {}  # figures of whole columns, such as x.mean()
        self.reads: dict[str, str] = {}  # the kind of each column
        self.undefined: Mask = None  # made missing here, as by np.log(-1)
        self.outside: Mask = None  # beyond a spline's range
        self.domain = (-np.inf, np.inf)
        self.opaque = False  # calls something that may look across rows
        self.windowed = False  # looks at neighbouring rows
        self.timed = False  # looks at other periods, by the clock
        self.timeline: Callable[[], Timeline] | None = None
        self.lags_given = False  # each lag of a column is read as a column, by ``lagged_name``
        self._periods_back = 0  # of the node that is being computed, if the lags are given
        self.integral = True  # plain pandas would have kept integers

    def value(self, node: ast.expr) -> Value:
        """Return the value of a node, or its fitted value if it is a figure such as a mean."""
        if (state := self.states.get(place(node))) is not None and "value" in state:
            return Value(state["value"])
        if (name := quoted_name(node)) is not None:
            return self._look_up(name)
        result = getattr(self, "_visit_" + type(node).__name__, self._visit_other)(node)
        if result.from_rows and operations.is_aggregate(result.data, self.nrows):
            self.frozen[place(node)] = {"value": result.data}
            return Value(result.data)
        return result

    def _look_up(self, name: str) -> Value:
        """Return the column or the caller's value that a name stands for."""
        if name not in self.scope.columns:
            return Value(self.scope.value(name))
        column = self.scope.columns[name]
        data = operations.private_copy(
            self.read(lagged_name(column, self._periods_back)), self.index
        )
        missing = mask_of(data.isna())
        if missing is None or not missing.all():
            self.reads.setdefault(column, operations.kind_of(data))
        elif self.blank:
            data = pd.Series(index=data.index, dtype=self.blank)
        self.integral &= self.reads.get(column) != "numbers" or data.dtype.kind != "f"
        return Value(data, missing, True)

    def _visit_Name(self, node: ast.Name) -> Value:
        """Return the value of a name."""
        return self._look_up(node.id)

    def _visit_Constant(self, node: ast.Constant) -> Value:
        """Return the value of a literal, such as 2 or "a"."""
        return Value(node.value)

    def _visit_List(self, node: ast.List | ast.Tuple) -> Value:
        """Return the list or tuple of the items' values."""
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self._visit_other(node)
        collect = list if isinstance(node, ast.List) else tuple
        items = [self.value(item) for item in node.elts]
        return self._apply(lambda *data: collect(data), items)

    _visit_Tuple = _visit_List

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        """Return the value of −x, +x or ~x."""
        return self._apply(operations.unary(node.op), [self.value(node.operand)])

    def _visit_BinOp(self, node: ast.BinOp) -> Value:
        """Return the value of a chain of operators, such as ``a + b * c`` or ``p & q``."""
        chain = [node]  # a long sum leans left, too far for recursion
        while isinstance(left := chain[-1].left, ast.BinOp):
            chain.append(left)
        total = self.value(left)
        for step in reversed(chain):
            self.integral &= not isinstance(step.op, ast.Div)
            sides = [total, self.value(step.right)]
            total = self._apply(operations.binary(step.op), sides)
            for side in sides:
                if total.missing is None:
                    break
                settled = operations.settled_rows(step.op, side.data, side.missing, self.index)
                if settled is not None:
                    missing = mask_of(total.missing & ~settled)
                    total = total._replace(missing=missing, hidden=missing)
        return total

    def _visit_Compare(self, node: ast.Compare) -> Value:
        """Return the value of a comparison, which is missing wherever a side is."""
        sides = [self.value(side) for side in [node.left, *node.comparators]]
        return self._apply(operations.comparison(node.ops), sides)

    def _visit_Attribute(self, node: ast.Attribute) -> Value:
        """Return the value of an attribute, such as ``day.dt.month`` or ``np.pi``."""
        owner = self.value(node.value)
        if owner.from_rows and node.attr == "index":
            raise EslLinearError("a formula cannot see the index. Make it a column first")
        return self._apply(
            lambda data: self._get_attribute(data, node.attr), [owner], trust_gaps=True
        )

    def _get_attribute(self, data: Operand, name: str) -> Operand:
        """Return ``data.name``. An array with a value for each row has those of a Series too."""
        if not hasattr(data, name) and operations.has_rows(data, self.nrows) and data.ndim == 1:
            data = data if isinstance(data, pd.Series) else pd.Series(data, self.index)
        return getattr(data, name)

    def _visit_Subscript(self, node: ast.Subscript) -> Value:
        """Return the value of ``a[b]``."""
        operands = [self.value(node.value), self.value(node.slice)]
        self.opaque |= any(operand.from_rows for operand in operands)
        return self._apply(operator.getitem, operands, trust_gaps=True)

    def _visit_Starred(self, node: ast.Starred) -> Value:
        """Return the value of ``*a``, still packed."""
        return self.value(node.value)

    def _visit_Slice(self, node: ast.Slice) -> Value:
        """Return the slice object for ``a:b:c``."""
        ends = (node.lower, node.upper, node.step)
        return self._apply(slice, [self.value(end) if end else Value(None) for end in ends])

    def _visit_Dict(self, node: ast.Dict) -> Value:
        """Return the dict of the keys' and the items' values."""
        items = [self.value(part) for pair in zip(node.keys, node.values) for part in pair if part]
        return self._apply(lambda *data: dict(zip(data[::2], data[1::2], strict=True)), items)

    def _visit_other(self, node: ast.expr) -> Value:
        """Return the value of any other node, such as a lambda, from Python's own ``eval``."""
        names, functions = free_names(node)
        values = {name: self._look_up(name) for name in names}
        self.opaque |= any(value.from_rows for value in values.values())
        space = {name: self.scope.function(name) for name in functions if name not in values}

        def run(*data: Operand) -> Operand:
            """Evaluate the node with these values for its names."""
            given = dict(zip(values, data))
            code = compile(ast.Expression(node), "<formula>", "eval")
            return eval(code, {"Q": given.get, **space, **given})

        return self._apply(lambda *data: without_overflow(run, data), list(values.values()))

    def _visit_Call(self, node: ast.Call) -> Value:
        """Return the value of a call: of a method, a lag, a transform or any other function."""
        owner = Value(None)
        if isinstance(node.func, ast.Attribute):
            owner = self.value(node.func.value)
            name = node.func.attr
            function = (
                None if owner.from_rows else replace_patsy_function(getattr(owner.data, name))
            )
        elif isinstance(node.func, ast.Name):
            function = replace_patsy_function(self.scope.function(node.func.id))
        else:
            return self._visit_other(node)
        if self.lags_given and function in MOVES.values():
            return self._lag_from_given_columns(node, function is diff)
        if not owner.from_rows:
            name = getattr(function, "__name__", "")
        operands = [self.value(arg) for arg in (*node.args, *(k.value for k in node.keywords))]

        def call(*data: Operand) -> Operand:
            """Make the call with these values for its owner, if it has one, and its arguments."""
            method = self._get_attribute(data[0], name) if owner.from_rows else function
            return operations.call(method, node, data[1:] if owner.from_rows else data)

        if owner.from_rows:
            return self._call_function(node, name, call, [owner, *operands], known=True)
        if function in MOVES.values():
            return self._shift_in_time(function is diff, call, operands)
        if function in (Labelled, identity):
            return self._apply(call, operands)
        if isinstance(function, type) and issubclass(function, Transform):
            return self._apply_transform(place(node), self._apply(call, operands))
        return self._call_function(
            node, name, call, operands, known=operations.is_library_function(function)
        )

    def _call_function(
        self,
        node: ast.Call,
        name: str,
        bare: Callable[..., Operand],
        operands: list[Value],
        known: bool,
    ) -> Value:
        """Return the value of an ordinary call, and note whether it may look at other rows.

        ``bare`` makes the call from the operands' data. ``known`` says that the function is NumPy's
        or pandas', so that its ``name`` tells what it does with missing values.
        """
        if any(operand.data is PENDING for operand in operands):
            return self._apply(bare, operands)
        first = operands[0].data if operands else None
        grouped = isinstance(first, (SeriesGroupBy, *_WINDOWS))
        lookup = known and name in operations.LOOKUPS and not grouped

        def call(*data: Operand) -> Operand:
            """Make the call, guarding against overflow if it may do arithmetic."""
            return bare(*data) if lookup else without_overflow(bare, data)

        if any(operand.from_rows for operand in operands):
            self.opaque |= not (known and operations.is_element_wise(name))
            self.windowed |= known and name in operations.WINDOWS
        if known and name in operations.CHOICES:
            return self._where(name, call, operands)
        if known and name in operations.MISSING_AWARE:
            data = call(*(operations.with_gaps(v.data, v.missing, self.index) for v in operands))
            return self._apply(identity, [Value(data, None, True)], gaps_expected=True)
        # The user's own function may hold a condition, which would hide a gap.
        trust_gaps = known and (grouped or not any(callable(v.data) for v in operands))
        # The first rows of a window are missing by design.
        result = self._apply(call, operands, isinstance(first, _WINDOWS), trust_gaps)
        if (
            known
            and name in operations.CASTS
            and (unit := operations.time_unit_of_cast(first, result.data))
        ):
            for column in self.reads.keys() & map(self.scope.columns.get, free_names(node)[0]):
                self.reads[column] += unit
        return result

    def periods_moved(self, node: ast.Call) -> int:
        """How many periods back a call of ``lag``, ``lead`` or ``diff`` looks."""
        assert isinstance(node.func, ast.Name)
        counts = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        return MOVES[node.func.id](None, *(self.value(count).data for count in counts))

    def _lag_from_given_columns(self, node: ast.Call, change: bool) -> Value:
        """Return a lag or a lead from columns that hold that period's values already.

        With ``change``, return the difference from that period, as ``diff`` does.
        """
        count = self.periods_moved(node)
        self._periods_back += count
        then = self.value(node.args[0])
        self._periods_back -= count
        if not change:
            return then
        return self._apply(lambda a, b: 1.0 * a - 1.0 * b, [self.value(node.args[0]), then])

    def _shift_in_time(
        self, change: bool, count: Callable[..., int], operands: list[Value]
    ) -> Value:
        """Return a lag or a lead, or with ``change`` a difference, by looking up rows in time.

        ``count`` gives the number of periods back. The value is missing where there is no such row.
        """
        if self.timeline is None:
            raise EslLinearError(
                "it needs all the rows in one table, and their order in time. Give the model a "
                "time column, such as time='year', and in a panel give unit= too"
            )
        self.timed = True
        x = operands[0]
        if x.data is PENDING:
            return x
        if isinstance(x.data, Labelled):
            raise EslLinearError("C() must come last. Write C(lag(g)) in place of lag(C(g))")
        data = operations.in_row_order(
            operations.with_gaps(x.data, x.hidden, self.index), self.index
        )
        rows = self.timeline().rows_before(count(*(v.data for v in operands)))
        now: pd.Series = pd.Series(data, self.index)
        now = now.astype(float if change else "boolean") if now.dtype.kind == "b" else now
        then = pd.Series(now.array.take(rows, allow_fill=True), self.index, copy=False)
        return self._apply(
            identity, [Value(now - then if change else then, None, True)], gaps_expected=True
        )

    def _where(self, name: str, call: Callable[..., Operand], operands: list[Value]) -> Value:
        """Return the value of ``where`` or ``mask``.

        It is missing where the condition is, or where the branch that is taken is.
        """
        method = len(operands) == 2 or not operations.is_condition(operands[0].data)
        condition = operands[int(method)]
        if not operations.is_condition(condition.data):
            return self._apply(call, operands)
        chosen = condition.data
        if isinstance(chosen, pd.Series):
            chosen = chosen.fillna(False).astype(bool)
        operands[int(method)] = condition._replace(data=chosen)
        data = call(*(operand.data for operand in operands))
        gappy = any(operand.missing is not None for operand in operands)
        ordered = all(operations.is_in_order(operand.data, self.index) for operand in operands)
        if gappy and not ordered and not isinstance(data, pd.Series):
            raise operations.UnmatchedError  # NumPy goes by position, and the gaps by label
        branches = [operand for i, operand in enumerate(operands) if i != int(method)]
        missing = condition.missing
        for branch, side in zip(branches, (name != "mask", name == "mask")):
            if branch.missing is not None:
                taken = np.asarray(operations.in_row_order(chosen, self.index)) == side
                missing = either(missing, mask_of(branch.missing & taken))
        return self._apply(identity, [Value(data, missing, True)], gaps_expected=True)

    def _apply_transform(self, key: str, call_result: Value) -> Value:
        """Return the columns of a transform such as ``poly``, or PENDING if it has yet to learn.

        ``call_result`` holds the transform, and ``key`` is the call's place in the expression.
        """
        if call_result.data is PENDING:
            return call_result
        transform = call_result.data
        missing = call_result.missing
        inputs = [self._as_float_column(data) for data in transform.inputs]
        if key not in self.states:
            self.pending.append(PendingTransform(key, transform, inputs))
            return Value(PENDING, missing, True)
        usable = np.ones(self.nrows, bool) if missing is None else ~missing
        for x in inputs:
            usable &= np.isfinite(x.reshape(len(x), -1)).all(axis=1)
        lower, upper = transform.domain(self.states[key])
        outside = None
        if np.isfinite(lower):
            outside = mask_of(usable & ((inputs[0] < lower) | (inputs[0] > upper)))
        infinite = ~usable if missing is None else ~usable & ~missing
        if outside is not None:
            self.outside = either(self.outside, outside)
            self.domain = (lower, upper)
            usable &= ~outside
        # Unusable rows get a harmless stand-in, so that the shape is right even if all are.
        filler = lower if np.isfinite(lower) else 0.0
        data = transform.apply(self.states[key], *(np.where(usable, x.T, filler).T for x in inputs))
        data = np.asarray(data, dtype=float)
        data[~usable] = np.nan
        data[infinite] = np.inf
        return Value(
            pd.Series(data, self.index) if data.ndim == 1 else data, either(missing, outside), True
        )

    def _as_float_column(self, data: object) -> Array:
        """Return a transform's input as floats in the order of the rows, or raise an error."""
        numbers = as_numbers(classify(operations.in_row_order(data, self.index)))
        if numbers is None or len(numbers.data) != self.nrows:
            raise EslLinearError("a transform needs a column of numbers")
        return numbers.data.astype(float, copy=False)

    def _apply(
        self,
        function: Callable[..., Operand],
        operands: list[Value],
        gaps_expected: bool = False,
        trust_gaps: bool = False,
    ) -> Value:
        """Return a function of the operands, marked missing where it or any operand is missing.

        With ``trust_gaps``, pandas decides what becomes of the missing values that it can see,
        unless the result's type cannot hold one. With ``gaps_expected``, new missing values are not
        counted as undefined, as log(−1) is.
        """
        missing = reduce(either, (operand.missing for operand in operands), None)
        hidden = reduce(either, (operand.hidden for operand in operands), None)
        from_rows = any(operand.from_rows for operand in operands)
        if any(operand.data is PENDING for operand in operands):
            return Value(PENDING, missing, True)
        data = function(*(operand.data for operand in operands))
        if not from_rows or (found := operations.positions(data, self.index)) is None:
            return Value(data, missing, from_rows, hidden)
        if isinstance(data, pd.Series):
            data = operations.plain_with_index(data.index, data)
        gaps = operations.gaps_of(data, found)
        if not gaps_expected:
            self.undefined = either(self.undefined, _mask_without(gaps, missing))
        grouped = isinstance(operands[0].data, SeriesGroupBy)
        if trust_gaps and data.ndim == 1 and data.dtype.kind in ("fiuOMm" if grouped else "f"):
            missing = hidden
        return Value(data, either(missing, gaps), True, _mask_without(missing, gaps))


def _mask_without(rows: Mask, others: Mask) -> Mask:
    """Return the mask of the ``rows`` that are not among the ``others``."""
    return rows if rows is None or others is None else mask_of(rows & ~others)
