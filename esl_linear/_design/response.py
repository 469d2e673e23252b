"""The transform in a response such as ``np.log(y)``, and how to undo it."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from esl_linear._checks import check_choice
from esl_linear._design.design import Design
from esl_linear._formula.variable import quoted_name
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}


@dataclass(frozen=True)
class Link:
    """z = f(y + shift), where f is a logarithm, the square root or the reciprocal."""

    kind: str  # "log", "sqrt" or "reciprocal"
    original: str  # the name of y
    shift: float = 0.0
    base: float = math.e

    @property
    def gives_ratios(self) -> bool:
        """Whether a difference in z is a ratio in y."""
        return self.kind == "log" and not self.shift

    @np.errstate(all="ignore")
    def apply(self, y: Array) -> Array:
        """z."""
        if self.kind == "log":
            return np.log(y + self.shift) / math.log(self.base)
        return np.sqrt(y + self.shift) if self.kind == "sqrt" else 1 / (y + self.shift)

    @np.errstate(all="ignore")
    def undo(self, z: Array) -> Array:
        """y. No root is negative, so one that seems so stands for the least y."""
        if self.kind == "log":
            z = z * math.log(self.base)
            return np.expm1(z) if self.shift == 1 else np.exp(z) - self.shift
        return (np.maximum(z, 0) ** 2 if self.kind == "sqrt" else 1 / z) - self.shift

    @np.errstate(all="ignore")
    def slope(self, z: Array) -> Array:
        """dy/dz."""
        if self.kind == "log":
            return self.base**z * math.log(self.base)
        return 2 * np.maximum(z, 0) if self.kind == "sqrt" else -1 / z**2

    def undo_limits(self, z: Array, limits: Array) -> Array:
        """The intervals of y. As 1/y falls to 0, y grows without bound."""
        if self.kind != "reciprocal":
            return self.undo(limits)
        sign = np.sign(z)[:, None]
        return self.undo(np.where(sign * limits <= 0, sign * 0.0, limits))[:, ::-1]


def transform_of(design: Design) -> Link | None:
    """The response's transform, if it is one that can be undone."""
    response = design.formula.response
    if response.column is not None:
        return None
    tree = response.tree
    match tree:
        case ast.Call(func=ast.Name(id="I"), args=[inner]):
            tree = inner
    match tree:
        case ast.BinOp(left=ast.Constant(value=1), op=ast.Div(), right=inner):
            return Link("reciprocal", *_shifted(inner))
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner], keywords=[]):
            original, shift = _shifted(inner)
            if name in _BASES:
                return Link("log", original, shift + (name == "log1p"), _BASES[name])
            if name == "sqrt":
                return Link("sqrt", original, shift)
    return None


def to_undo(design: Design, scale: Any) -> Link | None:
    """The transform that the option ``scale`` asks to have undone."""
    check_choice("scale", scale, ("link", "response"))
    response = design.formula.response
    if scale == "link" or response.column is not None:
        return None
    if (transform := transform_of(design)) is None:
        raise EslLinearError(
            f"{response.name} cannot be put back in the data's units: only log, log2, log10, "
            "log1p, sqrt and I(1 / y) can. For figures on its own scale, fit it as a column."
        )
    return transform


def _shifted(tree: ast.expr) -> tuple[str, float]:
    """The name of y and the number c, in y + c."""
    shift = 0.0
    match tree:
        case ast.BinOp(inner, ast.Add(), ast.Constant(int(c) | float(c))) | ast.BinOp(
            ast.Constant(int(c) | float(c)), ast.Add(), inner
        ):
            tree, shift = inner, float(c)
    return quoted_name(tree) or ast.unparse(tree), shift
