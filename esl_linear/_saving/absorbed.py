"""Absorbed factors in a document: their levels, their effects, and how the levels connect."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from esl_linear._absorption.within import AbsorbedFactor, Connections, LevelEffects
from esl_linear._formula.design.design import Design
from esl_linear._linalg.estimate import Estimate
from esl_linear._saving.consistency import Document
from esl_linear._saving.fields import is_plain, require, zone_name
from esl_linear._types import Array
from esl_linear.errors import EslLinearError


def absorbed_document(design: Design, estimate: Estimate, with_levels: bool) -> Document | None:
    """Return what a file holds of the absorbed factors, or None if there are none.

    That is their sizes or, ``with_levels``, also the labels and fixed effects that predictions
    need.
    """
    if (within := design.level_effects) is None:
        return None
    factors = [{"names": f.columns, "size": len(f.levels)} for f in design.absorbed]
    if with_levels:
        within.require_effects("fixed_effects=True")
        null, parts = within.connections
        levels = (
            {
                "columns": _label_columns(factor),
                "effects": effects,
                "null": vectors,
                "parts": linked,
            }
            for factor, effects, vectors, linked in zip(
                design.absorbed, _needed_effects(within, estimate), null, [None, *parts]
            )
        )
        factors = [factor | {"levels": saved} for factor, saved in zip(factors, levels)]
    shares = within.shares(estimate.null)
    return {**vars(within), "factors": factors, "margins": design.margins, "shares": shares}


def _needed_effects(within: LevelEffects, estimate: Estimate) -> list[Array]:
    """Return fixed effects that give the same predictions, but reveal no level's means.

    They keep only the net effect on the response, and what shows which rows cannot be predicted.
    """
    needed = [np.zeros_like(effects) for effects in within.effects]
    relations = np.pad(estimate.null.T, ((0, 0), (0, 1)))
    for table, net, tied in zip(needed, within.of(estimate.residual_coef), within.of(relations)):
        table[-1] = net
        table[estimate.aliased] = tied
    return needed


def _label_columns(factor: AbsorbedFactor) -> list[Document]:
    """Return a document for the labels of each of a factor's columns."""
    levels = factor.levels
    found = zip(levels.levels, levels.codes) if factor.columns[1:] else [(levels, None)]  # type: ignore[attr-defined]
    return [
        {"name": name, **labels_document(name, labels), "codes": codes}
        for name, (labels, codes) in zip(factor.columns, found)
    ]


def labels_document(name: str, labels: pd.Index) -> Document:
    """Return labels as an array, with the frequency or the time zone that they need."""
    if isinstance(labels, pd.PeriodIndex):
        return {"labels": labels.asi8, "period": labels.freqstr}
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        return {"labels": labels.tz_convert(None).to_numpy(), "zone": zone_name(labels.tz)}
    values = labels.to_numpy()
    if not is_plain(values):
        raise EslLinearError(
            f"The labels of {name!r} are of a type that cannot be saved. "
            "Convert the column with .astype(str), and fit again."
        )
    return {"labels": values}


def absorbed_fields(saved: Document | None) -> dict[str, Any]:
    """Return the fields of a ``Design`` that describe its absorbed factors."""
    if saved is None:
        return {}
    sizes = [factor["size"] for factor in saved["factors"]]
    require(sizes and max(sizes) <= saved["rank"] <= sum(sizes), "the absorbed rank")
    factors = tuple(map(_factor_of, saved["factors"]))
    ranks = (saved["rank"], saved["rank_is_exact"])
    within = LevelEffects(factors, (), *ranks, saved_shares=saved["shares"])
    if any(levels := [factor["levels"] for factor in saved["factors"]]):
        within = replace(within, **_effect_fields(levels, sizes))
    require(within.effects or saved["shares"] is not None, "the absorbed shares")
    return {"absorbed": factors, "within": within, "margins": saved["margins"]}


def _effect_fields(levels: list[Document], sizes: list[int]) -> dict[str, Any]:
    """Return the fields of ``LevelEffects`` that a file with fixed effects adds."""
    effects, null, parts = (
        [saved[key] for saved in levels] for key in ("effects", "null", "parts")
    )
    require(sizes == [e.shape[1] for e in effects] == [n.shape[1] for n in null], "the effects")
    for size, linked in zip(sizes[1:], parts[1:]):
        require(
            linked and [len(part) for part in linked] == [sizes[0], size], "the connected parts"
        )
        labels = np.arange(linked[1].max() + 1) if linked[1].max() < size else ()
        require(
            all(np.array_equal(np.unique(part), labels) for part in linked), "the parts' labels"
        )
    return {"effects": effects, "saved": Connections(null, parts[1:])}


def _factor_of(saved: Document) -> AbsorbedFactor:
    """Return a saved factor. If its labels were not saved, its levels are numbered."""
    require(names := saved["names"], "an absorbed factor's columns")
    if saved["levels"] is None:
        return AbsorbedFactor(names, pd.RangeIndex(saved["size"]))
    columns = saved["levels"]["columns"]
    require(names == tuple(column["name"] for column in columns), "an absorbed factor's columns")
    labels: list[Any] = [labels_of(column) for column in columns]
    levels = labels[0]
    if columns[1:]:
        require(all(np.min(column["codes"]) >= 0 for column in columns), "a level's labels")
        levels = pd.MultiIndex(labels, [column["codes"] for column in columns], names=names)
    require(levels.is_unique and len(levels) == saved["size"], "an absorbed factor's levels")
    return AbsorbedFactor(names, levels)


def labels_of(column: Document) -> pd.Index:
    """Return the labels that ``labels_document`` wrote."""
    labels = column["labels"]
    require(isinstance(labels, np.ndarray) and labels.ndim == 1, "the labels of a level")
    if column["period"]:
        labels = pd.arrays.PeriodArray(labels, dtype=pd.PeriodDtype(column["period"]))
    elif column["zone"]:
        labels = pd.DatetimeIndex(labels, tz="UTC").tz_convert(column["zone"])
    return pd.Index(labels, name=column["name"], tupleize_cols=False)
