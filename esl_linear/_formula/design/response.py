"""The transform in a response such as ``np.log(y)``, and how to undo it."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, quietly
from esl_linear._formula.design.design import Design
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.evaluation import Evaluation
from esl_linear._formula.expressions.operations import Operand
from esl_linear._formula.syntax import free_names, quoted_name
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

# A function is recognised by its values at these points, since its name may stand for anything.
_TRIAL_POINTS = np.geomspace(1e-6, 1e12, 37)
# Methods that mend some values of a column, and leave it in its units.
_CLEANING = ("astype", "clip", "fillna", "replace")


@dataclass(frozen=True)
class Link:
    """z = f(factor·y + shift), where f is a logarithm, the square root or the reciprocal."""

    kind: str  # "log", "sqrt" or "reciprocal"
    original: str = "y"  # the name of y
    shift: float = 0.0
    base: float = math.e
    factor: float = 1.0

    @property
    def gives_ratios(self) -> bool:
        """Whether a difference in z is a ratio in y."""
        return self.kind == "log" and not self.shift

    @property
    def of_ratios(self) -> Link:
        """The transform that turns a difference in z into a ratio, from which a factor cancels."""
        return replace(self, factor=1.0)

    @np.errstate(all="ignore")
    def apply(self, y: Array) -> Array:
        """Return z, the response as it is modelled."""
        argument = self.factor * y + self.shift
        if self.kind == "log":
            return np.log(argument) / math.log(self.base)
        return np.sqrt(argument) if self.kind == "sqrt" else 1 / argument

    @np.errstate(all="ignore")
    def undo(self, z: Array) -> Array:
        """Return y. No square root is negative, so a negative z is taken as 0."""
        if self.kind == "log":
            z = z * math.log(self.base)
            scaled = np.expm1(z) if self.shift == 1 else np.exp(z) - self.shift
        else:
            scaled = (np.maximum(z, 0) ** 2 if self.kind == "sqrt" else 1 / z) - self.shift
        return scaled / self.factor

    @np.errstate(all="ignore")
    def slope(self, z: Array) -> Array:
        """Return dy/dz."""
        if self.kind == "log":
            return self.base**z * math.log(self.base) / self.factor
        return (2 * np.maximum(z, 0) if self.kind == "sqrt" else -1 / z**2) / self.factor

    def undo_limits(self, z: Array, limits: Array) -> Array:
        """Return the lower and upper limits of y, from estimates z and their limits."""
        if self.kind == "reciprocal":  # as 1/y falls to 0, y grows without bound
            sign = np.sign(z)[:, None]
            limits = np.where(sign * limits <= 0, sign * 0.0, limits)
        decreasing = (self.kind == "reciprocal") != (self.factor < 0)
        return self.undo(limits[:, ::-1] if decreasing else limits)


_KNOWN_LINKS = (
    Link("log"),
    Link("log", base=2.0),
    Link("log", base=10.0),
    Link("log", shift=1.0),
    Link("sqrt"),
    Link("reciprocal"),
)


def transform_of(design: Design) -> Link | None:
    """Return the response's transform, or None if it has none that can be undone."""
    recipe = design.recipe
    if recipe.formula.response.column is not None:
        return None
    tree = recipe.formula.response.tree
    match tree:
        case ast.Call(func=ast.Name(id="I"), args=[inner]):
            tree = inner
    match tree:
        case ast.BinOp(top, ast.Div(), argument) if _constant_number(recipe, top) == 1:
            link: Link | None = Link("reciprocal")
        case ast.Call(func=callee, args=[argument], keywords=[]):
            link = _recognise_link(_called_function(recipe, callee))
        case _:
            return None
    if link is None or (line := _as_line(recipe, argument)) is None:
        return None
    return replace(link, original=line.name, factor=line.factor, shift=link.shift + line.shift)


def to_undo(design: Design, scale: str) -> Link | None:
    """Return the transform that the option ``scale`` asks to have undone, if any."""
    check_choice("scale", scale, ("link", "response"))
    response = design.formula.response
    if scale == "link" or response.column is not None:
        return None
    if (transform := transform_of(design)) is None:
        raise EslLinearError(
            f"{response.name} cannot be put back in the data's units. That works for a logarithm, "
            "a square root or I(1 / y), of y or of a * y + c. For figures on the scale of "
            f"{response.name}, compute it as a column and fit that."
        )
    return transform


def _constant_value(recipe: Recipe, node: ast.expr) -> object:
    """Return the value of part of the response, or None if it differs from row to row."""
    states = recipe.states.get(recipe.formula.response.name, {})
    no_columns = pd.DataFrame().__getitem__
    try:
        return Evaluation(recipe.scope, no_columns, pd.Index([]), states).value(node).data
    except KeyError:
        return None


def _constant_number(recipe: Recipe, node: ast.expr) -> float | None:
    """Return the number that part of the response stands for, or None if it is not one."""
    value = _constant_value(recipe, node)
    return float(value) if isinstance(value, Real) else None


def _called_function(recipe: Recipe, callee: ast.expr) -> object:
    """Return the function that ``log`` or ``np.log`` refers to in this formula."""
    if isinstance(callee, ast.Name):
        return None if callee.id == "Q" else recipe.scope.function(callee.id)
    return _constant_value(recipe, callee)


def _recognise_link(function: Operand) -> Link | None:
    """Return the known transform that has the same values as a function, if any."""
    if not callable(function):
        return None
    try:
        with quietly():
            values = np.asarray(function(pd.Series(_TRIAL_POINTS)), float)
            return next(
                k for k in _KNOWN_LINKS if np.allclose(values, k.apply(_TRIAL_POINTS), 1e-9)
            )
    except Exception:  # none matches, or the user's function refuses these points
        return None


class _Line(NamedTuple):
    """factor·y + shift, where y has this name."""

    name: str
    factor: float = 1.0
    shift: float = 0.0

    def times(self, number: float) -> _Line:
        """Return the line multiplied by a number."""
        return _Line(self.name, self.factor * number, self.shift * number)

    def plus(self, number: float) -> _Line:
        """Return the line with a number added."""
        return self._replace(shift=self.shift + number)


def _as_line(recipe: Recipe, node: ast.expr) -> _Line | None:
    """Return an expression as factor·y + shift, or None if it bends y, as ``y / (1 - y)`` does.

    y is a column, or a quantity made from several, such as ``cases / people``.
    """
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        line = _as_line(recipe, node.operand)
        return line and line.times(-1)
    if isinstance(node, ast.BinOp):
        left = _constant_number(recipe, node.left)
        right = _constant_number(recipe, node.right)
        number = right if left is None else left
        if number is not None:
            line = _as_line(recipe, node.left if left is None else node.right)
            match node.op:
                case ast.Add():
                    return line and line.plus(number)
                case ast.Sub():
                    return line and (
                        line.plus(-number) if left is None else line.times(-1).plus(number)
                    )
                case ast.Mult():
                    return line and line.times(number)
                case ast.Div() if left is None:
                    return line and line.times(1 / number)
    if name := quoted_name(node) or getattr(node, "id", None):
        return _Line(name)
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in _CLEANING:
            if _as_line(recipe, owner) == _Line(ast.unparse(owner)):
                return _Line(ast.unparse(node))
    columns = [name for name in free_names(node)[0] if name in recipe.scope.columns]
    return _Line(ast.unparse(node)) if len(columns) > 1 else None
