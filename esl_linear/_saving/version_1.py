"""Format 1, converted to a format 2 document. Frozen: it imports nothing else of ours.

Format 1 named the classes and fields of the first release, and kept some facts only in sentences.
The result is checked like any other document, so a damaged file may fail here in any way.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable
from typing import Any

Fields = dict[str, Any]

_METHODS = {
    "Ridge path": "ridge",
    "Lasso path": "lasso",
    "Principal components regression": "pcr",
    "Partial least squares": "pls",
    "Best subset": "best_subset",
    "Forward stepwise": "forward",
    "Backward stepwise": "backward",
    "Two-way stepwise": "both",
}
_CRITERIA = {
    "AIC": "aic",
    "BIC": "bic",
    "Mallows' Cp": "cp",
    "generalised cross-validation (GCV)": "gcv",
    "leave-one-out cross-validation": "loocv",
    "adjusted R-squared": "rsquared_adj",
    "the error on a validation set": "validation",
}
_RULES = {"the least error": "min", "the one-standard-error rule": "1se"}
_LEVERAGE = re.compile(
    r"The fit passes through ([\d,]+) rows? of leverage 1, first (.*), whose variance no "
    r"residual shows\. So the HC\d standard error of (.*) is (?:NaN|too small)\.",
    re.S,
)
_DUMMIES = re.compile(r"The levels of (.*) are the clusters, so", re.S)
_FINGERPRINT = re.compile(r"\d{10,20}")  # a 64-bit hash
# Format 2 knows a time that is a level by one name of UTC.
_UTC = re.compile(
    r"^(Timestamp\('.*\+0000', tz=')(?:Etc/)?(?:UTC|UCT|GMT|Greenwich|Universal|Zulu|tzutc\(\))'\)$"
)
_MAX_RANGE = 100_000  # format 2's limit
_USER_VALUES = ("values", "states", "levels")  # fields whose tags format 2 shares


def convert(content: Any, scalar: Callable[[str], Any]) -> Fields:
    """Return the content of a format 1 file in format 2. ``scalar`` reads a stored number."""
    results = _remove_tags(content, scalar)
    fit = results["_fit"]
    sample = fit["sample"]
    estimate = fit["estimate"]
    moments = sample["factor"]
    if moments.pop("nobs") != sample["counts"]["used"]:
        raise ValueError("the counts of rows differ")
    estimate["constant"] = estimate.pop("unit")
    estimate["df_resid"] = _df_resid(fit)
    return {
        "design": _design(sample["design"]),
        "sample": {
            **_pick(sample, "weighted", "weights_column", "from_arrays"),
            "rows": sample["counts"],
            "moments": moments,
            "warnings": sample["doubts"],
        },
        **_pick(fit, "estimate", "tss", "ess"),
        "residuals": _residuals(fit),
        "inference": None if fit["covariance"]["kind"] == "none" else _inference(fit),
        "tuning": _tuning(results) if "path" in results else None,
    }


def _remove_tags(value: Any, scalar: Callable[[str], Any]) -> Any:
    """Return a tagged value as plain JSON, with the names of members for arrays."""
    if isinstance(value, list):
        return [_remove_tags(item, scalar) for item in value]
    if not isinstance(value, dict):
        return value
    if "record" in value:
        fields = value["fields"].items()
        return {n: item if n in _USER_VALUES else _remove_tags(item, scalar) for n, item in fields}
    ((tag, parts),) = value.items()
    if tag == "scalar":
        return scalar(parts["array"])
    if tag == "dict":
        return dict(_remove_tags(parts, scalar))
    return _remove_tags(parts, scalar)


def _pick(fields: Fields, *names: str) -> Fields:
    """Return the fields that have these names."""
    return {name: fields[name] for name in names}


def _df_resid(fit: Fields) -> Any:
    """Return the residual degrees of freedom, which format 1 stored only for a shrunken fit."""
    df = fit["covariance"]["df"]
    trace = fit["estimate"]["trace"]
    if fit["shrunken"] and str(df) != "nan":
        return df
    return trace if trace == "nan" else fit["sample"]["counts"]["used"] - trace


def _design(design: Fields) -> Fields:
    """Return a format 1 design in format 2."""
    recipe = design["recipe"]
    formula = recipe["formula"]
    states = dict(recipe["states"]["dict"])
    positions = {tuple(term): position for position, term in enumerate(formula["terms"])}

    def variable_fields(variable: Fields) -> Fields:
        """Return a variable with its encoding and what its transforms learned."""
        encoding = design["encodings"][variable["name"]]
        places = states.get(variable["name"], {"dict": []})["dict"]
        learned = {place: dict(state["dict"]) for place, state in places}
        saved = encoding["levels"]["tuple"]
        levels = [_UTC.sub(r"\1UTC')", v) if isinstance(v, str) else v for v in saved]
        return {**variable, **encoding, "levels": levels, "learned": learned}

    def subterm_fields(part: Fields) -> Fields:
        """Return the position of a subterm's term, and how each of its variables is coded."""
        variables = [{"name": name, "full": full} for name, full in part["pieces"]]
        return {"term": positions[tuple(part["term"])], "variables": variables}

    return {
        **_pick(formula, "intercept", "terms", "dotted"),
        "formula": formula["text"],
        "response": variable_fields(formula["response"]),
        "variables": [variable_fields(variable) for variable in formula["variables"].values()],
        "subterms": [subterm_fields(part) for part in design["parts"]],
        "ones_column": design["constant"],
        "scope": _scope(recipe["scope"]),
    }


def _scope(scope: Fields) -> Fields:
    """Return the formula's names in format 2, which separates constants from objects."""
    constants = {}
    objects = {}
    for name, value in scope["values"]["dict"]:
        match value:
            case {"record": "Known", "fields": {"name": known}}:
                objects[name] = known or None
            case {"range": parts} if range(*parts)[_MAX_RANGE:]:
                objects[name] = None  # the user passes it to ``load``
            case _:
                constants[name] = value
    return {
        "columns": scope["columns"],
        "constants": constants,
        "objects": objects,
        "functions": {name: known["name"] or None for name, known in scope["functions"].items()},
    }


def _inference(fit: Fields) -> Fields:
    """Return the covariance and constraints in format 2. Some facts are read from old sentences."""
    old = fit["covariance"]
    kind = old["kind"]
    description = old["description"]
    numbers = [int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", description)]
    covariance = {
        **_pick(old, "kind", "floor", "undefined", "prior"),
        "diagonal" if kind in ("nonrobust", "sampling", "posterior") else "sandwich": old["middle"],
        "reference": _pick(old, "df", "use_t"),
        "corrected": description.endswith(", corrected"),
    }
    if kind == "HAC":
        covariance["lags"] = numbers[0]
    if kind == "cluster":
        covariance["corrected"] = not description.endswith(", uncorrected")
        covariance["clusters"] = _clusters(old, numbers, fit["sample"]["design"])
    for found in filter(None, map(_LEVERAGE.match, old["doubts"])):
        rows = int(found[1].replace(",", ""))
        covariance["full_leverage"] = {
            "rows": rows,
            "first_row": found[2],
            "coefficients": found[3],
        }
    return {"covariance": covariance, "constraints": fit["constraints"]}


def _residuals(fit: Fields) -> Fields:
    """Return the residuals' shape, with the verdicts that the first release printed.

    Today's verdicts would need the rows.
    """
    names = ("skew", "kurtosis", "jarque_bera", "durbin_watson")
    shape = {name: float((fit["saved_shape"] or {}).get(name, "nan")) for name in names}
    drift = abs(shape["durbin_watson"] - 2)
    nobs = fit["sample"]["counts"]["used"]
    large = abs(shape["skew"]) > 0.3 or shape["kurtosis"] > 3.6
    non_normal = large and shape["jarque_bera"] > -2 * math.log(0.001)
    verdicts = {"correlated": drift > max(0.2, 8 / nobs**0.5), "non_normal": non_normal}
    return (fit["saved_shape"] or dict.fromkeys(names, "nan")) | verdicts


def _clusters(covariance: Fields, counts: list[int], design: Fields) -> Fields:
    """Return the clusters in format 2.

    Fits on chunks kept the names of the columns, and the others kept hashes. Neither kept their
    order.
    """
    columns = covariance["grouping"]
    fingerprints = []
    if all(map(_FINGERPRINT.fullmatch, columns)):
        variables = design["recipe"]["formula"]["variables"]
        dummies = [found[1] for found in map(_DUMMIES.match, covariance["cautions"]) if found]
        fingerprints = columns
        columns = list(dict.fromkeys(_column(variables[name]) for name in dummies))
    columns = columns + [None] * (len(counts) - len(columns))
    return {"columns": columns, "counts": counts, "fingerprints": fingerprints}


def _column(variable: Fields) -> str:
    """Return the name of the column in ``g`` or ``C(g, ...)``."""
    if variable["column"] is not None:
        return str(variable["column"])
    node: Any = ast.parse(variable["code"], mode="eval").body
    while isinstance(node, ast.Call):
        node = node.args[0]
    return str(node.value if isinstance(node, ast.Constant) else node.id)


def _tuning(results: Fields) -> Fields:
    """Return a tuned fit's path in format 2."""
    path = results["path"]
    title, _, formula = path["_title"].partition(": ")
    return {
        "method": _METHODS[title],
        "formula": formula,
        "table": path["_columns"],
        **{name: path[f"_{name}"] for name in ("coefs", "names", "spreads", "chosen")},
        "standardize": results["_scale"] is not None if "_scale" in results else None,
        "selection": _selection(path["_reason"]),
    }


def _selection(reason: str) -> Fields:
    """Return how a model was chosen, from the sentence in which format 1 said so."""
    if found := re.fullmatch(r"fixed by (\w+)=(\d*)", reason):
        return {"by": found[1], "size": int(found[2]) if found[2] else None}
    if found := re.fullmatch(r"chosen by (\d+)-fold cross-validation, with (.*)", reason):
        return {"by": "cv", "folds": int(found[1]), "rule": _RULES[found[2]]}
    return {"by": _CRITERIA[reason.removeprefix("chosen by ")]}
