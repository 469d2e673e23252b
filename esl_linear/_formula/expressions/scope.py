"""What the names in a formula refer to: columns, the caller's values, or built-in functions."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import importlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from esl_linear._checks import listing, suggestion
from esl_linear._formula.expressions.clock import MOVES, Clock
from esl_linear._formula.expressions.levels import with_plain_contrasts
from esl_linear._formula.expressions.transforms import TRANSFORMS
from esl_linear._formula.expressions.values import Labelled
from esl_linear._formula.formula import column_named
from esl_linear._formula.syntax import (
    Variable,
    formula_error,
    free_names,
    in_place_of_r,
    locate,
    quoted_name,
)


def identity(value: Any) -> Any:
    """``I(...)``: it only shields arithmetic from the formula's operators."""
    return value


_MATHS = ["abs", "cos", "exp", "expm1", "log", "log10", "log1p", "log2", "sin", "sqrt", "tan"]
_CONTRASTS = ["ContrastMatrix", "Diff", "Helmert", "Poly", "Sum", "Treatment"]
_NOT_HERE = {
    "Error": "A formula may add one Error term, by itself: y ~ a * b + Error(block/a).",
    "ln": "The natural logarithm is called log.",
}
BUILT_IN: dict[str, Any] = {
    "np": np,
    "I": identity,
    "C": Labelled,
    "factor": Labelled,
    **TRANSFORMS,
    **MOVES,
    **{name: getattr(np, name) for name in _MATHS},
    **{name: getattr(patsy, name) for name in _CONTRASTS},
}


@dataclass(frozen=True)
class ModuleName:
    """A module by name, since a module itself cannot be pickled."""

    name: str


@dataclass(frozen=True)
class Scope:
    """The meaning of each name, fixed when the model was made."""

    columns: dict[str, str] = field(default_factory=dict)  # name in the formula -> column
    values: dict[str, Any] = field(default_factory=dict)  # copies of the caller's values
    functions: dict[str, Any] = field(default_factory=dict)  # the caller's functions
    clock: Clock | None = None
    unit: str | None = None  # the column of unit=, if the rows used have several units

    def value(self, name: str) -> Any:
        """The value of a name that is not a column."""
        value = self.values[name] if name in self.values else BUILT_IN[name]
        return importlib.import_module(value.name) if isinstance(value, ModuleName) else value

    @property
    def names(self) -> dict[str, Any]:
        """The ``namespace`` that would give these meanings again."""
        return {name: self.value(name) for name in self.values} | self.functions

    def function(self, name: str) -> Any:
        """The function that a called name refers to."""
        return self.functions[name] if name in self.functions else BUILT_IN[name]

    def has_lag(self, variable: Variable) -> bool:
        """Whether a variable calls the built-in ``lag``, ``lead`` or ``diff``."""
        called = free_names(variable.tree)[1] if variable.column is None else []
        return any(name in MOVES and name not in self.functions for name in called)

    def columns_of(self, variables: Iterable[Variable]) -> list[str]:
        """The columns that these variables read."""
        found = []
        for variable in variables:
            if variable.column is not None:
                found.append(variable.column)
            else:
                names = free_names(variable.tree)[0]
                found += [self.columns[name] for name in names if name in self.columns]
        return list(dict.fromkeys(found))

    def only(self, variables: Iterable[Variable]) -> Scope:
        """The part of the scope that these variables use."""
        expressions = [free_names(v.tree) for v in variables if v.column is None]
        used = {name for values, functions in expressions for name in values + functions}
        parts = (self.columns, self.values, self.functions)
        columns, values, functions = ({n: part[n] for n in part if n in used} for part in parts)
        return replace(self, columns=columns, values=values, functions=functions)


def replace_patsy_function(function: Any) -> Any:
    """Return our version of one of patsy's functions, and any other function as it is.

    That makes ``from patsy import bs`` harmless.
    """
    if str(getattr(function, "__module__", "")).startswith("patsy."):
        for name in ("C", *TRANSFORMS):
            if function is getattr(patsy, name, None):
                return BUILT_IN[name]
    return function


def resolve(
    formula: str,
    variables: Iterable[Variable],
    columns: Collection[str],
    caller: Mapping[str, Any],
    lengths: Collection[int],
    levels: Collection[Any] = (),
) -> tuple[Scope, dict[str, Any]]:
    """Return the meaning of every name, and the caller's vectors that stand in for columns.

    ``lengths`` are those that such a vector may have. ``levels`` names the levels of the index.
    """
    scope = Scope()
    vectors = {}
    for variable in variables:
        if variable.column is not None:
            continue
        values, functions = free_names(variable.tree)
        for name in functions:
            _bind_function(scope, name, caller, variable, formula)
        # Beside a column, the caller's value hides a level of the index that has its name.
        alone = not any(column_named(name, columns) for name in values)
        for name in values:
            if (column := column_named(name, columns)) is not None:
                scope.columns[name] = column
            elif _is_vector(caller.get(name), lengths) and not _is_setting(name, variable.tree):
                scope.columns[name] = name
                vectors[name] = caller[name]
            elif name in levels and (name not in caller or alone):
                scope.columns[name] = name
            elif not _bind_value(scope, name, caller, variable, formula):
                message = in_place_of_r(name) or unknown_column(name, columns)
                raise formula_error(formula, locate(name, variable, formula), message)
        if both := [name for name in values if name in scope.columns and name in scope.values]:
            message = f"{both[0]} is both a level of the index and a variable of yours. Rename one."
            raise formula_error(formula, locate(both[0], variable, formula), message)
        if not scope.columns_of([variable]):
            message = f"{variable.name} uses no column of the data."
            if named := [name for name in values if name not in ("np", "pd")]:
                message = _explain_no_column(variable, named[-1], columns)
            raise formula_error(formula, variable.span, message)
    return scope, vectors


def _explain_no_column(variable: Variable, name: str, columns: Collection[str]) -> str:
    """The message for a term that reads only the caller's own variables."""
    if isinstance(variable.tree, ast.Name):
        return unknown_column(name, columns)
    return (
        f"{variable.name} uses no column of the data, whose columns are {listing(columns, 12)}. "
        f"To use its values, make it one: data.assign(new={variable.name})."
    )


def _bind_function(
    scope: Scope, name: str, caller: Mapping[str, Any], variable: Variable, formula: str
) -> None:
    """Record in ``scope`` the function that a called name means, or raise an error.

    The caller's function comes before ours of the same name, except for C and I.
    """
    function = caller.get(name)
    # math's functions take no arrays, and patsy's have stand-ins.
    shadowed = str(getattr(function, "__module__", "")).partition(".")[0] in ("math", "patsy")
    if name in BUILT_IN and (name in ("C", "I") or shadowed or not callable(function)):
        return
    if not callable(function):
        function = getattr(builtins, name, None)
    if not callable(function):
        hint = f" Write np.{name}." if name in np.__all__ else suggestion(name, BUILT_IN)
        if remedy := in_place_of_r(f"{name}("):
            hint = f" {remedy}"
        elif name in _NOT_HERE:
            hint = f" {_NOT_HERE[name]}"
        elif name.casefold() == "error" and name != "Error":
            hint = " Write Error, with a capital E."
        elif name == "Q":
            hint = " Q takes one name in quotes: Q('unit price')."
        message = f"There is no function {name!r}.{hint or ' Define or import it first.'}"
        raise formula_error(formula, locate(name, variable, formula), message)
    scope.functions[name] = function


def _bind_value(
    scope: Scope, name: str, caller: Mapping[str, Any], variable: Variable, formula: str
) -> bool:
    """Record in ``scope`` a copy of the caller's value for a name. Return whether it has one."""
    if name in caller:
        value = caller[name]
    elif name in ("np", *_CONTRASTS):
        return True
    elif name == "pd" or name in ("bool", "float", "int", "str", "object"):
        value = getattr(builtins, name, pd)
    else:
        return False
    if isinstance(value, pd.DataFrame):
        message = f"{name} is a table. Name its column alone, and pass the table as the data."
        raise formula_error(formula, locate(name, variable, formula), message)
    value = with_plain_contrasts(value)
    if isinstance(value, ModuleType):
        value = ModuleName(value.__name__)
    elif isinstance(value, list | dict | set | tuple | np.ndarray | pd.Series):
        value = copy.deepcopy(value)
    elif hasattr(value, "__dict__") and not callable(value):  # settings, as in I(x - config.start)
        with contextlib.suppress(TypeError):
            if (copied := copy.copy(value)) is not value:  # a member of an enum is its own copy
                vars(copied).update(with_plain_contrasts(vars(value)))
            value = copied
    scope.values[name] = value
    return True


def _is_vector(value: object, lengths: Collection[int]) -> bool:
    """Return whether a value is a vector with one of these ``lengths``, and so like a column."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return False
    kinds = (np.ndarray, pd.Series, pd.Categorical, pd.Index, list, range)
    return isinstance(value, kinds) and len(value) in lengths


def _is_setting(name: str, tree: ast.expr) -> bool:
    """Whether a name is an option such as ``knots=k``, whose length matches the rows by chance."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and quoted_name(node) is None:
            options = [keyword.value for keyword in node.keywords]
            if getattr(node.func, "attr", None) in ("isin", "map"):
                options += node.args
            if any(isinstance(option, ast.Name) and option.id == name for option in options):
                return True
    return False


def absent_column(name: str, columns: Collection[str]) -> str:
    """Say that a column is absent, and which there are."""
    there = f"Their columns are {listing(columns, 12)}." if columns else "They have no columns."
    return f"The data have no column {name!r}.{suggestion(name, columns)} {there}"


def unknown_column(name: str, columns: Collection[str]) -> str:
    """Say that a column is absent, with the likely cause if the file was read wrongly."""
    message = absent_column(name, columns)
    for separator in (";", "\t", "|", ","):
        if any(name in map(str.strip, c.split(separator)) for c in columns if separator in c):
            decimal = " (and perhaps decimal=',')" if separator == ";" else ""
            return f"{message} The file seems to need pd.read_csv(..., sep={separator!r}){decimal}."
    if len(columns) == 1 or any(re.fullmatch("Unnamed: [1-9].*", column) for column in columns):
        message += " If the file has a title above its header, read it with skiprows=."
    return message
