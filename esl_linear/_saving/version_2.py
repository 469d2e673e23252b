"""Format 2, converted to a format 3 document. Frozen: it imports nothing else of ours.

The result is checked like any other document, so a damaged file may fail here in any way.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

Fields = dict[str, Any]

_ZONED = re.compile(r"Timestamp\('([^']*[-+]\d{4,6})', tz=.*\)")


def convert(content: Fields, shape: Callable[[str], tuple[int, ...]]) -> Fields:
    """Return the content of a format 2 file in format 3. ``shape`` reads a stored array's shape."""
    design = content["design"]
    predictors = content["sample"].get("predictors") or {}
    for variable in design["variables"]:
        variable["levels"] = list(map(_in_utc, variable["levels"]))
    for predictor in predictors.values():
        if predictor.get("zone"):
            predictor["zone"] = _zone(predictor["zone"])
    if absorbed := design.get("absorbed"):
        absorbed["factors"] = [_factor(factor, shape) for factor in absorbed["factors"]]
        margins = {name for margin in absorbed["margins"] for name in margin}
        for variable in (v for v in design["variables"] if v["name"] in margins):
            for column in {variable.get("column"), *variable["reads"]} & predictors.keys():
                predictors[column]["explained"] = True
    if inference := content.get("inference"):
        inference["covariance"].pop("full_leverage", None)
    content["residuals"]["unequal"] = False
    _wrap_bars(design, content.get("tuning"))
    return content


def _in_utc(level: object) -> object:
    """Return a level unchanged, or in UTC if it is a time with a zone."""
    found = isinstance(level, str) and _ZONED.fullmatch(level)
    return repr(pd.Timestamp(found[1]).tz_convert("UTC")) if found else level


def _zone(text: str) -> str:
    """Return the name of a time zone from its printed form, or "UTC" if it has none."""
    if found := re.search(r"zoneinfo/(.+)'", text):
        return found[1]
    try:
        pd.Timestamp(0, tz=text)
    except (KeyError, ValueError):
        return "UTC"
    return text


def _factor(levels: Fields, shape: Callable[[str], tuple[int, ...]]) -> Fields:
    """Return an absorbed factor in format 3, with its names and size apart from its levels."""
    for column in levels["columns"]:
        if column.get("zone"):
            column["zone"] = _zone(column["zone"])
    names = [column["name"] for column in levels["columns"]]
    return {"names": names, "size": shape(levels["effects"])[1], "levels": levels}


def _wrap_bars(design: Fields, tuning: Fields | None) -> None:
    """Rewrite ``a | b`` as ``I(a | b)`` in the formula, since ``|`` now starts fixed effects."""
    for variable in design["variables"]:
        tree = None if variable.get("column") else ast.parse(variable["code"], mode="eval").body
        if not isinstance(getattr(tree, "op", None), ast.BitOr):
            continue
        (start, end) = variable["span"]
        text = design["formula"]
        design["formula"] = f"{text[:start]}I({text[start:end]}){text[end:]}"
        for other in design["variables"]:
            other["span"] = [at + len("I()") * (at >= end) for at in other["span"]]
        if tuning:
            written = r"\s*".join(map(re.escape, text[start:end].replace(" ", "")))
            tuning["formula"] = re.sub(
                rf"(?<!I\(){written}", r"I(\g<0>)", tuning["formula"], count=1
            )
