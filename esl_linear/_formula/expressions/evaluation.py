"""Compute a variable's expression, node by node, with pandas and on the data's own index.

``eval`` would lose what a regression needs to know: that ``x > 5`` is missing where x is, that
integers must not overflow, and what ``center(x)`` or ``x.mean()`` was on the fitted rows.
"""

import ast
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, ExponentialMovingWindow, Rolling, SeriesGroupBy, Window

from esl_linear._formula.expressions import operations
from esl_linear._formula.expressions import operations as alignment
from esl_linear._formula.expressions.clock import MOVES, Timeline, diff, lagged_name
from esl_linear._formula.expressions.operations import without_overflow
from esl_linear._formula.expressions.scope import Scope, identity, own_version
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

    data: Any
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
        self.scope, self.read, self.index, self.states = scope, read, index, states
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
        """Compute a node."""
        if (state := self.states.get(place(node))) is not None and "value" in state:
            return Value(state["value"])
        if (name := quoted_name(node)) is not None:
            return self._name(name)
        result = getattr(self, "_visit_" + type(node).__name__, self._visit_other)(node)
        if result.from_rows and operations.is_aggregate(result.data, self.nrows):
            self.frozen[place(node)] = {"value": result.data}
            return Value(result.data)
        return result

    def _name(self, name: str) -> Value:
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
        return self._name(node.id)

    def _visit_Constant(self, node: ast.Constant) -> Value:
        return Value(node.value)

    def _visit_List(self, node: ast.List | ast.Tuple) -> Value:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self._visit_other(node)
        collect = list if isinstance(node, ast.List) else tuple
        items = [self.value(item) for item in node.elts]
        return self._compute(lambda *data: collect(data), items)

    _visit_Tuple = _visit_List

    def _visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        return self._compute(operations.unary(node.op), [self.value(node.operand)])

    def _visit_BinOp(self, node: ast.BinOp) -> Value:
        chain = [node]  # a long sum leans left, too far for recursion
        while isinstance(left := chain[-1].left, ast.BinOp):
            chain.append(left)
        total = self.value(left)
        for step in reversed(chain):
            self.integral &= not isinstance(step.op, ast.Div)
            sides = [total, self.value(step.right)]
            total = self._compute(operations.binary(step.op), sides)
            for side in sides if total.missing is not None else ():
                settled = operations.decided(step.op, side.data, side.missing, self.index)
                if settled is not None and total.missing is not None:
                    missing = mask_of(total.missing & ~settled)
                    total = total._replace(missing=missing, hidden=missing)
        return total

    def _visit_Compare(self, node: ast.Compare) -> Value:
        sides = [self.value(side) for side in [node.left, *node.comparators]]
        return self._compute(operations.comparison(node.ops), sides)

    def _visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.value(node.value)
        if owner.from_rows and node.attr == "index":
            raise EslLinearError("a formula cannot see the index. Make it a column first")
        return self._compute(lambda data: self._attribute(data, node.attr), [owner], own_gaps=True)

    def _attribute(self, data: Any, name: str) -> Any:
        """An array of the rows also has the methods of a Series."""
        if not hasattr(data, name) and alignment.has_rows(data, self.nrows) and data.ndim == 1:
            data = data if isinstance(data, pd.Series) else pd.Series(data, self.index)
        return getattr(data, name)

    def _visit_Subscript(self, node: ast.Subscript) -> Value:
        operands = [self.value(node.value), self.value(node.slice)]
        self.opaque |= any(operand.from_rows for operand in operands)
        return self._compute(operator.getitem, operands, own_gaps=True)

    def _visit_Starred(self, node: ast.Starred) -> Value:
        return self.value(node.value)  # the call unpacks it

    def _visit_Slice(self, node: ast.Slice) -> Value:
        ends = (node.lower, node.upper, node.step)
        return self._compute(slice, [self.value(end) if end else Value(None) for end in ends])

    def _visit_Dict(self, node: ast.Dict) -> Value:
        items = [self.value(part) for pair in zip(node.keys, node.values) for part in pair if part]
        return self._compute(lambda *data: dict(zip(data[::2], data[1::2], strict=True)), items)

    def _visit_other(self, node: ast.expr) -> Value:
        """Lambdas, comprehensions and the like go to Python itself."""
        names, functions = free_names(node)
        values = {name: self._name(name) for name in names}
        self.opaque |= any(value.from_rows for value in values.values())
        space = {name: self.scope.function(name) for name in functions if name not in values}

        def run(*data: Any) -> Any:
            given = dict(zip(values, data))
            code = compile(ast.Expression(node), "<formula>", "eval")
            return eval(code, {"Q": given.get, **space, **given})

        return self._compute(lambda *data: without_overflow(run, data), list(values.values()))

    def _visit_Call(self, node: ast.Call) -> Value:
        owner = Value(None)
        if isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value), node.func.attr
            function = None if owner.from_rows else own_version(getattr(owner.data, name))
        elif isinstance(node.func, ast.Name):
            function = own_version(self.scope.function(node.func.id))
        else:
            return self._visit_other(node)
        if self.lags_given and function in MOVES.values():
            return self._given_lag(node, function is diff)
        if not owner.from_rows:
            name = getattr(function, "__name__", "")
        operands = [self.value(arg) for arg in (*node.args, *(k.value for k in node.keywords))]

        def call(*data: Any) -> Any:
            method = self._attribute(data[0], name) if owner.from_rows else function
            return operations.call(method, node, data[1:] if owner.from_rows else data)

        if owner.from_rows:
            return self._call(node, name, call, [owner, *operands], known=True)
        if function in MOVES.values():
            return self._moved(function is diff, call, operands)
        if function in (Labelled, identity):
            return self._compute(call, operands)
        if isinstance(function, type) and issubclass(function, Transform):
            return self._transform(place(node), self._compute(call, operands))
        return self._call(
            node, name, call, operands, known=operations.is_library_function(function)
        )

    def _call(
        self,
        node: ast.Call,
        name: str,
        bare: Callable[..., Any],
        operands: list[Value],
        known: bool,
    ) -> Value:
        if any(operand.data is PENDING for operand in operands):
            return self._compute(bare, operands)
        first = operands[0].data if operands else None
        grouped = isinstance(first, (SeriesGroupBy, *_WINDOWS))
        lookup = known and name in operations.LOOKUPS and not grouped

        def call(*data: Any) -> Any:
            return bare(*data) if lookup else without_overflow(bare, data)

        if any(operand.from_rows for operand in operands):
            self.opaque |= not (known and operations.is_element_wise(name))
            self.windowed |= known and name in operations.WINDOWS
        if known and name in operations.CHOICES:
            return self._choose(name, call, operands)
        if known and name in operations.MISSING_AWARE:
            data = call(*(alignment.with_gaps(v.data, v.missing, self.index) for v in operands))
            return self._compute(identity, [Value(data, None, True)], expected=True)
        # The user's own function may hold a condition, which would hide a gap.
        own_gaps = known and (grouped or not any(callable(v.data) for v in operands))
        # The first rows of a window are missing by design.
        result = self._compute(call, operands, isinstance(first, _WINDOWS), own_gaps)
        if known and name in operations.CASTS and (unit := operations.tick(first, result.data)):
            for column in self.reads.keys() & map(self.scope.columns.get, free_names(node)[0]):
                self.reads[column] += unit
        return result

    def periods_moved(self, node: ast.Call) -> int:
        """How many periods back a call of ``lag``, ``lead`` or ``diff`` looks."""
        assert isinstance(node.func, ast.Name)
        counts = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        return MOVES[node.func.id](None, *(self.value(count).data for count in counts))

    def _given_lag(self, node: ast.Call, change: bool) -> Value:
        """``lag``, ``lead`` or ``diff``, computed from the values of its columns in that period."""
        count = self.periods_moved(node)
        self._periods_back += count
        then = self.value(node.args[0])
        self._periods_back -= count
        if not change:
            return then
        return self._compute(lambda a, b: 1.0 * a - 1.0 * b, [self.value(node.args[0]), then])

    def _moved(self, change: bool, count: Callable[..., int], operands: list[Value]) -> Value:
        """``lag``, ``lead`` or ``diff``. It is missing where there is no such row."""
        if self.timeline is None:
            raise EslLinearError(
                "it goes by time, so it needs the whole table, and the model needs time='year' or "
                "the like, with unit= in a panel"
            )
        self.timed, x = True, operands[0]
        if x.data is PENDING:
            return x
        if isinstance(x.data, Labelled):
            raise EslLinearError("C() must come last. Write C(lag(g)) in place of lag(C(g))")
        data = alignment.in_row_order(alignment.with_gaps(x.data, x.hidden, self.index), self.index)
        rows, now = (
            self.timeline().rows_before(count(*(v.data for v in operands))),
            pd.Series(data, self.index),
        )
        now = now.astype(float if change else "boolean") if now.dtype.kind == "b" else now
        then = pd.Series(now.array.take(rows, allow_fill=True), self.index, copy=False)
        return self._compute(
            identity, [Value(now - then if change else then, None, True)], expected=True
        )

    def _choose(self, name: str, call: Callable[..., Any], operands: list[Value]) -> Value:
        """``where`` and ``mask``: missing with the condition, or with the branch that is taken."""
        method = len(operands) == 2 or not operations.is_condition(operands[0].data)
        condition = operands[int(method)]
        if not operations.is_condition(condition.data):
            return self._compute(call, operands)
        chosen = condition.data
        if isinstance(chosen, pd.Series):
            chosen = chosen.fillna(False).astype(bool)
        operands[int(method)] = condition._replace(data=chosen)
        data = call(*(operand.data for operand in operands))
        gappy = any(operand.missing is not None for operand in operands)
        ordered = all(alignment.is_in_order(operand.data, self.index) for operand in operands)
        if gappy and not ordered and not isinstance(data, pd.Series):
            raise alignment.UnmatchedError  # NumPy goes by position, and the gaps by label
        branches = [operand for i, operand in enumerate(operands) if i != int(method)]
        missing = condition.missing
        for branch, side in zip(branches, (name != "mask", name == "mask")):
            if branch.missing is not None:
                taken = np.asarray(alignment.in_row_order(chosen, self.index)) == side
                missing = either(missing, mask_of(branch.missing & taken))
        return self._compute(identity, [Value(data, missing, True)], expected=True)

    def _transform(self, key: str, made: Value) -> Value:
        if made.data is PENDING:
            return made
        transform, missing = made.data, made.missing
        inputs = [self._numeric(data) for data in transform.inputs]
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
            self.outside, self.domain = either(self.outside, outside), (lower, upper)
            usable &= ~outside
        # Unusable rows get a harmless stand-in, so that the shape is right even if all are.
        filler = lower if np.isfinite(lower) else 0.0
        data = transform.apply(self.states[key], *(np.where(usable, x.T, filler).T for x in inputs))
        data = np.asarray(data, dtype=float)
        data[~usable], data[infinite] = np.nan, np.inf
        return Value(
            pd.Series(data, self.index) if data.ndim == 1 else data, either(missing, outside), True
        )

    def _numeric(self, data: Any) -> Array:
        numbers = as_numbers(classify(alignment.in_row_order(data, self.index)))
        if numbers is None or len(numbers.data) != self.nrows:
            raise EslLinearError("a transform needs a column of numbers")
        return numbers.data.astype(float, copy=False)

    def _compute(
        self,
        function: Callable[..., Any],
        operands: list[Value],
        expected: bool = False,
        own_gaps: bool = False,
    ) -> Value:
        """Apply a function. Its result is missing where it says so, and wherever an operand is.

        With ``own_gaps``, pandas decides what becomes of the gaps that it can see, unless the
        result has no way to show one.
        """
        missing = reduce(either, (operand.missing for operand in operands), None)
        hidden = reduce(either, (operand.hidden for operand in operands), None)
        from_rows = any(operand.from_rows for operand in operands)
        if any(operand.data is PENDING for operand in operands):
            return Value(PENDING, missing, True)
        data = function(*(operand.data for operand in operands))
        if not from_rows or (found := alignment.positions(data, self.index)) is None:
            return Value(data, missing, from_rows, hidden)
        if isinstance(data, pd.Series):
            data = alignment.plain_under(data.index, data)
        gaps = alignment.gaps_of(data, found)
        if not expected:
            self.undefined = either(self.undefined, _less(gaps, missing))
        grouped = isinstance(operands[0].data, SeriesGroupBy)
        if own_gaps and data.ndim == 1 and data.dtype.kind in ("fiuOMm" if grouped else "f"):
            missing = hidden
        return Value(data, either(missing, gaps), True, _less(missing, gaps))


def _less(rows: Mask, others: Mask) -> Mask:
    return rows if rows is None or others is None else mask_of(rows & ~others)
