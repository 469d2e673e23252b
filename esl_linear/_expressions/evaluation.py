"""Compute a variable's expression, node by node.

``eval`` would lose what a regression needs to know: that ``x > 5`` is missing where x is, that
integers must not overflow, and what ``center(x)`` or ``x.mean()`` was on the fitted rows.
"""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import Rolling

from esl_linear._expressions import operations
from esl_linear._expressions.scope import Scope, identity, own_version
from esl_linear._expressions.transforms import State, Transform
from esl_linear._expressions.values import (
    Labelled,
    Mask,
    as_numbers,
    classify,
    either,
    mask_of,
    plain,
)
from esl_linear._formula.variable import free_names, place, quoted_name
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

PENDING = object()  # the value of an expression that waits for a transform to learn


class Value(NamedTuple):
    """The result of a node, the rows where it is missing, and whether it came from columns."""

    data: Any
    missing: Mask = None
    from_rows: bool = False


class PendingTransform(NamedTuple):
    """A transform that must see the kept rows before it can be applied."""

    place: str
    transform: Transform
    inputs: list[Array]


class Evaluation:
    """One computation of one expression on one set of rows."""

    def __init__(
        self, scope: Scope, read: Callable[[str], pd.Series], nrows: int, states: dict[str, State]
    ) -> None:
        self.scope, self.read, self.nrows, self.states = scope, read, nrows, states
        self.blank: str | None = None  # the dtype to give a column that is all missing
        self.pending: list[PendingTransform] = []
        self.frozen: dict[str, State] = {}  # figures of whole columns, such as x.mean()
        self.reads: dict[str, str] = {}  # the kind of each column
        self.undefined: Mask = None  # made missing here, as by np.log(-1)
        self.outside: Mask = None  # beyond a spline's range
        self.domain = (-np.inf, np.inf)
        self.opaque = False  # calls something that may look across rows
        self.windowed = False  # looks at neighbouring rows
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
        data = operations.private_copy(self.read(column))
        missing = mask_of(data.isna())
        if missing is None or not missing.all():
            self.reads[column] = operations.kind_of(data)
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
                settled = operations.decided(step.op, side.data, side.missing)
                if settled is not None and total.missing is not None:
                    total = total._replace(missing=mask_of(total.missing & ~settled))
        return total

    def _visit_Compare(self, node: ast.Compare) -> Value:
        sides = [self.value(side) for side in [node.left, *node.comparators]]
        return self._compute(operations.comparison(node.ops), sides)

    def _visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.value(node.value)
        if owner.from_rows and node.attr == "index":
            raise EslLinearError("a formula cannot see the index. Make it a column first")
        return self._compute(operator.attrgetter(node.attr), [owner])

    def _visit_Subscript(self, node: ast.Subscript) -> Value:
        operands = [self.value(node.value), self.value(node.slice)]
        self.opaque |= any(operand.from_rows for operand in operands)
        return self._compute(operator.getitem, operands)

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
            given = dict(zip(values, map(operations.widened, data)))
            code = compile(ast.Expression(node), "<formula>", "eval")
            return eval(code, {"Q": given.get, **space, **given})

        return self._compute(run, list(values.values()))

    def _visit_Call(self, node: ast.Call) -> Value:
        owner = Value(None)
        if isinstance(node.func, ast.Attribute):
            owner, name = self.value(node.func.value), node.func.attr
            function = None if owner.from_rows else own_version(getattr(owner.data, name))
        elif isinstance(node.func, ast.Name):
            function = own_version(self.scope.function(node.func.id))
        else:
            return self._visit_other(node)
        if not owner.from_rows:
            name = getattr(function, "__name__", "")
        operands = [self.value(arg) for arg in (*node.args, *(k.value for k in node.keywords))]

        def call(*data: Any) -> Any:
            method = getattr(data[0], name) if owner.from_rows else function
            return operations.call(method, node, data[1:] if owner.from_rows else data)

        if owner.from_rows:
            return self._call(name, call, [owner, *operands], known=True)
        if function in (Labelled, identity):
            return self._compute(call, operands)
        if isinstance(function, type) and issubclass(function, Transform):
            return self._transform(place(node), self._compute(call, operands))
        return self._call(name, call, operands, known=operations.is_library_function(function))

    def _call(
        self, name: str, call: Callable[..., Any], operands: list[Value], known: bool
    ) -> Value:
        if any(operand.data is PENDING for operand in operands):
            return self._compute(call, operands)
        if name != "astype":  # labels stay integers
            operands = [value._replace(data=operations.widened(value.data)) for value in operands]
        if any(operand.from_rows for operand in operands):
            self.opaque |= not (known and operations.is_element_wise(name))
            self.windowed |= known and name in operations.WINDOWS
        if known and name in operations.CHOICES:
            return self._choose(name, call, operands)
        if known and name in operations.MISSING_AWARE:
            data = call(*(operations.with_gaps(value.data, value.missing) for value in operands))
            return self._compute(identity, [Value(data, None, True)], expected=True)
        # The first rows of a rolling window are missing by design.
        rolling = any(isinstance(operand.data, Rolling) for operand in operands)
        return self._compute(call, operands, expected=rolling)

    def _choose(self, name: str, call: Callable[..., Any], operands: list[Value]) -> Value:
        """``where`` and ``mask``: missing with the condition, or with the branch that is taken."""
        method = len(operands) == 2 or not operations.is_condition(operands[0].data)
        condition = operands[int(method)]
        if not operations.is_condition(condition.data):
            return self._compute(call, operands)
        chosen = pd.Series(condition.data).fillna(False).astype(bool)
        operands[int(method)] = Value(chosen, condition.missing, True)
        branches = [operand for i, operand in enumerate(operands) if i != int(method)]
        missing = condition.missing
        for branch, taken in zip(
            branches, (~chosen, chosen) if name == "mask" else (chosen, ~chosen)
        ):
            if branch.missing is not None:
                missing = either(missing, mask_of(branch.missing & taken.to_numpy()))
        data = call(*(operand.data for operand in operands))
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
        return Value(pd.Series(data) if data.ndim == 1 else data, either(missing, outside), True)

    def _numeric(self, data: Any) -> Array:
        numbers = as_numbers(classify(data))
        if numbers is None or len(numbers.data) != self.nrows:
            raise EslLinearError("a transform needs a column of numbers")
        return numbers.data.astype(float, copy=False)

    def _compute(
        self, function: Callable[..., Any], operands: list[Value], expected: bool = False
    ) -> Value:
        """Apply a function. Its result is missing wherever an operand is, and where it says so."""
        missing = None
        for operand in operands:
            missing = either(missing, operand.missing)
        from_rows = any(operand.from_rows for operand in operands)
        if any(operand.data is PENDING for operand in operands):
            return Value(PENDING, missing, True)
        data = function(*(operand.data for operand in operands))
        if from_rows and operations.has_rows(data, self.nrows):
            if np.ndim(data) == 1:
                data = plain(operations.in_row_order(data))
            gaps = mask_of(pd.isna(data))
            if gaps is not None and not expected:
                fresh = gaps if missing is None else mask_of(gaps & ~missing)
                self.undefined = either(self.undefined, fresh)
            missing = either(missing, gaps)
        return Value(data, missing, from_rows)
