"""A recipe fit for a file: its expressions may use only what is known to be harmless."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._checks import listing
from esl_linear._formula.expressions.compute import Recipe, part_for_new_rows
from esl_linear._formula.expressions.evaluation import Evaluation
from esl_linear._formula.expressions.operations import ELEMENT_WISE, WINDOWS, is_element_wise
from esl_linear._formula.expressions.scope import (
    BUILT_IN,
    ModuleName,
    Scope,
    replace_patsy_function,
)
from esl_linear._formula.expressions.transforms import TRANSFORMS, State
from esl_linear._formula.syntax import Variable, place, quoted_name
from esl_linear._saving.fields import is_plain, require
from esl_linear.errors import EslLinearError

_NUMPY = {name for name in vars(np) if is_element_wise(name)} | {"float64", "int64"}
_KNOWN = {
    **{name: value for name, value in BUILT_IN.items() if name != "np"},
    **{f"np.{name}": getattr(np, name) for name in _NUMPY},
    **{value.__name__: value for value in (bool, float, int, str, object, round)},
    "np": ModuleName("numpy"),
}
_ATTRIBUTES = frozenset(
    _NUMPY
    | ELEMENT_WISE
    | WINDOWS - {"rolling"}  # whose options name functions of SciPy and Numba
    | {"pi", "e", "nan", "inf", "astype", "map", "replace"}
    | {"str", "lower", "upper", "strip", "len", "startswith", "endswith", "contains"}
    | {"dt", "year", "quarter", "month", "day", "dayofweek", "weekday", "dayofyear", "hour", "days"}
)
_SELECTIONS = {
    "dropna",
    "drop_duplicates",
    "head",
    "tail",
    "nlargest",
    "nsmallest",
    "sample",
    "unique",
}
_SUMMARIES = {
    "mean",
    "median",
    "std",
    "var",
    "sum",
    "count",
    "size",
    "min",
    "max",
    "value_counts",
    "agg",
    "quantile",
    "percentile",
    "nanquantile",
    "nanpercentile",
    "linspace",
}
_LITERALS = ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.Slice
_OPERATORS = ast.UnaryOp | ast.BinOp | ast.Compare | ast.Subscript


@dataclass(frozen=True)
class NamedFunction:
    """A function of ours or of NumPy's, by name. With no name, one that the user must pass."""

    name: str | None


def for_saving(recipe: Recipe) -> Recipe:
    """Return the recipe with only such names as a file can hold.

    ``load`` must be given the rest.
    """
    scope = recipe.scope
    recipe = replace(
        recipe, states={v.name: _freeze_summaries(recipe, v) for v in _computed_variables(recipe)}
    )
    # Any function of a module will do here, since the user can pass the module to ``load``.
    owners = {name for name, value in scope.values.items() if not is_plain(value)}
    needed = _names_used(recipe, {"np", *owners}, "saved")
    parts = (scope.values, scope.functions)
    values, functions = (
        {n: _storable_value(v) for n, v in p.items() if n in needed} for p in parts
    )
    states = {v.name: _states_used(recipe, v) for v in _computed_variables(recipe)}
    return Recipe(recipe.formula, Scope(scope.columns, values, functions, scope.clock), states)


def _freeze_summaries(recipe: Recipe, variable: Variable) -> dict[str, State]:
    """Return a variable's states, with the value of each call that reads only stored values.

    For ``x[z > 0].mean()`` that is the mean, so the file needs none of the rows.
    """
    states = dict(recipe.states.get(variable.name, {}))
    scope = recipe.scope
    for node, frozen in _evaluated_nodes(recipe, variable):
        if frozen or not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
            continue
        below = list(_evaluated_nodes(recipe, variable, node))
        names = {quoted_name(n) or getattr(n, "id", None) for n, _ in below}
        if any(frozen for _, frozen in below) and names.isdisjoint(scope.columns):
            value = (
                Evaluation(scope, pd.DataFrame().__getitem__, pd.Index([]), states).value(node).data
            )
            states |= {place(node): {"value": value}} if is_plain(value) else {}
    return states


def _states_used(recipe: Recipe, variable: Variable) -> dict[str, State]:
    """Return the states that new rows need, or raise if one would reveal fitted rows."""
    places = set()
    for node, frozen in _evaluated_nodes(recipe, variable):
        places.add(place(node))
        if (
            frozen
            and np.ndim(recipe.states[variable.name][place(node)]["value"])
            and _holds_row_values(node)
        ):
            raise recipe.error(
                variable,
                "This fit cannot be saved, because the file would contain "
                f"{ast.unparse(node)[:80]}, which are values of the fitted rows. Compute the term "
                "as a column, and fit again.",
            )
    return {key: s for key, s in recipe.states.get(variable.name, {}).items() if key in places}


def _holds_row_values(node: ast.expr) -> bool:
    """Return whether an expression picks values of the rows, rather than summarising them."""
    match node:
        case ast.Call(func=ast.Attribute(attr=name)) if name in _SUMMARIES:
            return False
        case ast.Call(func=ast.Attribute(attr=name)) if name in _SELECTIONS:
            return True
        case ast.Subscript(slice=rows) if not isinstance(rows, ast.Slice | ast.Constant):
            return True
    below = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return (isinstance(node, ast.Subscript) and _is_column(node.value)) or any(
        map(_holds_row_values, below)
    )


def _is_column(node: ast.expr) -> bool:
    """Return whether an expression is a plain name, which may be that of a column."""
    return isinstance(node, ast.Name | ast.Attribute) or quoted_name(node) is not None


def _computed_variables(recipe: Recipe) -> list[Variable]:
    """Return the variables that are expressions, and not plain columns."""
    variables = (recipe.formula.response, *recipe.formula.variables.values())
    return [variable for variable in variables if variable.column is None]


def _storable_value(value: object) -> object:
    """Return the value if it is plain data, and otherwise a ``NamedFunction`` in its place."""
    value = replace_patsy_function(value)
    for name, known in _KNOWN.items():
        if value is known or (isinstance(value, ModuleName) and value == known):
            return NamedFunction(name)
    return value if is_plain(value) else NamedFunction(None)


def restore_recipe(recipe: Recipe, namespace: Mapping[str, Any]) -> Recipe:
    """Return a file's recipe, after checking that it can run nothing unsafe.

    The user's ``namespace`` gives the names that the file could not hold.
    """
    scope = recipe.scope
    saved = [*scope.values.items(), *scope.functions.items()]
    absent = [
        n for n, v in saved if isinstance(v, NamedFunction) and not v.name and n not in namespace
    ]
    if absent := list(dict.fromkeys(absent)):
        pairs = ", ".join(f"{name!r}: {name}" for name in absent)
        codes = [
            v.code for v in _computed_variables(recipe) if any(name in v.code for name in absent)
        ]
        raise EslLinearError(
            f"The formula uses {listing(absent)}, in {listing(codes)}, and a saved fit holds no "
            f"code. If you trust the file, use load(path, namespace={{{pairs}}})."
        )
    names = _names_used(recipe, _trusted_names(scope, namespace), "loaded")
    if unbound := names.difference(scope.columns, dict(saved), BUILT_IN, ["Q"]):
        raise EslLinearError(
            f"This fit cannot be loaded safely, as it asks for {listing(sorted(unbound))}, "
            "which the file does not define. Write it again with results.save(path)."
        )

    def bound(name: str, value: object) -> object:
        """Return the function or module that a saved name stands for, or else the data."""
        if not isinstance(value, NamedFunction):
            return value
        if value.name:
            return _KNOWN[value.name]
        given = namespace[name]
        return ModuleName(given.__name__) if isinstance(given, type(np)) else given

    values, functions = (
        {n: bound(n, v) for n, v in part.items()} for part in (scope.values, scope.functions)
    )
    recipe = replace(recipe, scope=replace(scope, values=values, functions=functions))
    for variable in _computed_variables(recipe):
        _require_transform_states(recipe, variable)
    return recipe


def _require_transform_states(recipe: Recipe, variable: Variable) -> None:
    """Refuse a file in which a transform of a column lacks what it learned from the rows."""
    functions = BUILT_IN | recipe.scope.functions
    for node, frozen in _evaluated_nodes(recipe, variable):
        if frozen or not isinstance(node, ast.Call):
            continue
        function = functions.get(getattr(node.func, "id", ""))
        if any(function is transform for transform in TRANSFORMS.values()):
            below = {
                quoted_name(n) or getattr(n, "id", None)
                for n, _ in _evaluated_nodes(recipe, variable, node)
            }
            learned = place(node) in recipe.states[variable.name]
            require(learned or below.isdisjoint(recipe.scope.columns), "a transform's state")


def _trusted_names(scope: Scope, namespace: Mapping[str, Any]) -> set[str]:
    """Return the names that stand for what the user passed, and not for something in the file."""
    numpy = {name for name, value in namespace.items() if value is np}
    bound = {"np": NamedFunction("np"), **scope.values}
    known = {
        name: value.name or "" for name, value in bound.items() if isinstance(value, NamedFunction)
    }
    return {n for n in namespace if known.get(n) == "" or (known.get(n) == "np" and n in numpy)}


def _names_used(recipe: Recipe, trusted: Collection[str], done: str) -> set[str]:
    """Return the names that new rows will need, or raise at an operation that is not allowed."""
    names = set()
    for variable in _computed_variables(recipe):
        for node in (node for node, frozen in _evaluated_nodes(recipe, variable) if not frozen):
            if name := quoted_name(node) or getattr(node, "id", None):
                names.add(name)
            elif not _is_allowed(node, recipe.scope, trusted):
                raise recipe.error(variable, _refusal_message(node, recipe.scope, done))
    return names


def _evaluated_nodes(
    recipe: Recipe, variable: Variable, top: ast.expr | None = None
) -> Iterator[tuple[ast.expr, bool]]:
    """Yield each node that is evaluated for new rows, and whether its value is stored.

    The value of ``x.mean()`` is stored, so the nodes below it are never evaluated.
    """
    states = recipe.states.get(variable.name, {})
    waiting = [top or part_for_new_rows(variable.tree, recipe.scope)]
    while waiting:
        node = waiting.pop()
        # The evaluator looks up every call and subscript, but not every other node.
        looked_up = isinstance(node, ast.Call | ast.Subscript)
        frozen = looked_up and "value" in states.get(place(node), ())
        yield node, frozen
        if not frozen:
            waiting += [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
            waiting += [keyword.value for keyword in getattr(node, "keywords", ())]


def _is_allowed(node: ast.expr, scope: Scope, trusted: Collection[str]) -> bool:
    """Return whether a file may ask for this operation."""
    if isinstance(node, ast.Attribute):
        owner = _name_before_dot(node, scope)
        return node.attr in _ATTRIBUTES or (owner in trusted and not node.attr.startswith("_"))
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name | ast.Attribute)
    return isinstance(node, _LITERALS | _OPERATORS)


def _name_before_dot(node: ast.expr, scope: Scope) -> str | None:
    """Return ``a`` for ``a.b``, or None if ``a`` is a column or not a name."""
    name = getattr(node.value, "id", None) if isinstance(node, ast.Attribute) else None
    return None if name in scope.columns else name


def _refusal_message(node: ast.expr, scope: Scope, done: str) -> str:
    """Return the message for an operation that cannot be saved or loaded safely."""
    remedy = "Put it in a function of your own, or compute the term as a column, and fit again."
    if (owner := _name_before_dot(node, scope)) and done == "loaded":
        remedy = f"If you trust the file, use load(path, namespace={{{owner!r}: {owner}}})."
    return (
        f"This fit cannot be {done} safely, as {ast.unparse(node)[:80]} is not among the "
        f"operations that a file may ask for. {remedy}"
    )
