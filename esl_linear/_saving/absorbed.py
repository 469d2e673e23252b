"""Absorbed factors in a document: their levels, their effects, and how the levels connect."""

from typing import Any

import numpy as np
import pandas as pd

from esl_linear._design.absorbed import AbsorbedFactor
from esl_linear._design.design import Design
from esl_linear._design.within import Connections, Within
from esl_linear._saving.consistency import Document
from esl_linear._saving.fields import require
from esl_linear._saving.values import is_plain
from esl_linear.errors import EslLinearError


def absorbed_document(design: Design) -> Document | None:
    """What a file holds of them, which is enough to predict."""
    if (within := design.within) is None:
        return None
    null, parts = within.connections
    factors = [
        {"columns": _columns(factor), "effects": effects, "null": own, "parts": linked}
        for factor, effects, own, linked in zip(
            design.absorbed, within.effects, null, [None, *parts]
        )
    ]
    return {**vars(within), "factors": factors, "margins": design.margins}


def _columns(factor: AbsorbedFactor) -> list[Document]:
    levels = factor.levels
    found = zip(levels.levels, levels.codes) if factor.columns[1:] else [(levels, None)]  # type: ignore[attr-defined]
    return [
        {"name": name, **_labels(name, labels), "codes": codes}
        for name, (labels, codes) in zip(factor.columns, found)
    ]


def _labels(name: str, labels: pd.Index) -> Document:
    if isinstance(labels, pd.PeriodIndex):
        return {"labels": labels.asi8, "period": labels.freqstr}
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        return {"labels": labels.tz_convert(None).to_numpy(), "zone": str(labels.tz)}
    values = labels.to_numpy()
    if not is_plain(values):
        raise EslLinearError(
            f"The labels of the absorbed {name!r} are of a type that cannot be saved. "
            "Convert the column with .astype(str), and fit again."
        )
    return {"labels": values}


def absorbed_fields(saved: Document | None) -> dict[str, Any]:
    """The fields of a design that tell of absorbed factors."""
    if saved is None:
        return {}
    factors = tuple(map(_factor, saved["factors"]))
    effects, null, parts = ([f[k] for f in saved["factors"]] for k in ("effects", "null", "parts"))
    sizes = [len(factor.levels) for factor in factors]
    require(sizes == [e.shape[1] for e in effects] == [n.shape[1] for n in null], "the effects")
    require(sizes and max(sizes) <= saved["rank"] <= sum(sizes), "the absorbed rank")
    for size, linked in zip(sizes[1:], parts[1:]):
        require(linked and [len(own) for own in linked] == [sizes[0], size], "the connected parts")
        labels = np.arange(linked[1].max() + 1) if linked[1].max() < size else ()
        require(all(np.array_equal(np.unique(own), labels) for own in linked), "the parts' labels")
    within = Within(
        effects, saved["rank"], saved["rank_is_exact"], saved=Connections(null, parts[1:])
    )
    return {"absorbed": factors, "within": within, "margins": saved["margins"]}


def _factor(saved: Document) -> AbsorbedFactor:
    columns = saved["columns"]
    names = [column["name"] for column in columns]
    labels: list[Any] = [_index(column) for column in columns]
    levels = labels[0]
    if columns[1:]:
        require(all(np.min(column["codes"]) >= 0 for column in columns), "a level's labels")
        levels = pd.MultiIndex(labels, [column["codes"] for column in columns], names=names)
    require(levels.is_unique, "a repeated level")
    return AbsorbedFactor(tuple(names), levels)


def _index(column: Document) -> pd.Index:
    labels = column["labels"]
    require(isinstance(labels, np.ndarray) and labels.ndim == 1, "the labels of a level")
    if column["period"]:
        labels = pd.arrays.PeriodArray(labels, dtype=pd.PeriodDtype(column["period"]))
    elif column["zone"]:
        labels = pd.DatetimeIndex(labels, tz="UTC").tz_convert(column["zone"])
    return pd.Index(labels, name=column["name"], tupleize_cols=False)
