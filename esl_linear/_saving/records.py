"""Between our records and a document in the schema's terms. Only this module knows both.

A record whose attributes have the schema's names passes as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from esl_linear._data.predictors import factor_of
from esl_linear._data.sample import Sample
from esl_linear._design.design import Design
from esl_linear._design.encoding import Coding, Encoding
from esl_linear._design.planning import Subterm
from esl_linear._design.predictors import Predictor
from esl_linear._design.statistics import RowCounts
from esl_linear._expressions.compute import Recipe
from esl_linear._expressions.levels import level_key
from esl_linear._expressions.scope import Scope
from esl_linear._formula.formula import Formula
from esl_linear._formula.variable import Variable
from esl_linear._inference.assumptions import ResidualShape
from esl_linear._inference.covariance import Clusters, Covariance, FewClusters, FullLeverage, Prior
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._inference.reference import Reference
from esl_linear._inference.satterthwaite import Satterthwaite
from esl_linear._inference.tuning import Selection, Tuning
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import Extended
from esl_linear._linalg.moments import Absorbed, Moments
from esl_linear._saving.absorbed import absorbed_document, absorbed_fields
from esl_linear._saving.consistency import Document, subterm_width
from esl_linear._saving.expressions import Known, for_saving, restored
from esl_linear._saving.fields import require
from esl_linear._saving.values import is_plain

_MOST_RAW = 50  # values of a column that is not itself a factor, such as names


def document_of(fit: PointFit, tuning: Tuning | None) -> Document:
    """What a file holds of a fit."""
    return {
        **vars(fit),
        "design": _design_document(fit.sample.design),
        "sample": {**vars(fit.sample), "rows": fit.sample.counts, "predictors": _predictors(fit)},
        "inference": _inference_document(fit) if isinstance(fit, Fit) else None,
        "residuals": fit.shape,
        "tuning": tuning,
    }


def _predictors(fit: PointFit) -> dict[str, Predictor]:
    """Labels that no file can hold are known by their keys. Long lists of raw ones are left out."""
    design, saved = fit.sample.design, {}
    for column, predictor in fit.sample.predictors.items():
        labels = {"levels": predictor.levels, "categories": predictor.categories}
        for name, found in labels.items():
            hidden = found is None or (len(found) > _MOST_RAW and not factor_of(design, column))
            keys = (label if is_plain(label) else level_key(label) for label in found or ())
            labels[name] = None if hidden else tuple(keys)
        saved[column] = replace(predictor, levels=labels["levels"], categories=labels["categories"])
    return saved


def _design_document(design: Design) -> Document:
    recipe, formula = for_saving(design.recipe), design.formula
    positions = {term: position for position, term in enumerate(formula.terms)}

    def described(variable: Variable) -> Document:
        learned = recipe.states.get(variable.name, {})
        return {**variable._asdict(), **vars(design.encodings[variable.name]), "learned": learned}

    def coded(subterm: Subterm) -> Document:
        variables = [{"name": name, "full": full} for name, full in subterm.variables]
        return {"term": positions[subterm.term], "variables": variables}

    return {
        **vars(formula),
        "formula": formula.text,
        "response": described(formula.response),
        "variables": map(described, formula.variables.values()),
        "subterms": map(coded, design.parts),
        "ones_column": design.ones_column,
        "scope": _scope_document(recipe.scope),
        "absorbed": absorbed_document(design),
    }


def _scope_document(scope: Scope) -> Document:
    return {
        "columns": scope.columns,
        "constants": {n: v for n, v in scope.values.items() if not isinstance(v, Known)},
        "objects": {n: v.name for n, v in scope.values.items() if isinstance(v, Known)},
        "functions": {n: v.name for n, v in scope.functions.items()},
    }


def _inference_document(fit: Fit) -> Document:
    middle = fit.covariance.middle
    covariance = {**vars(fit.covariance), "sandwich" if middle.ndim == 2 else "diagonal": middle}
    return {"covariance": covariance, "constraints": fit.constraints}


def records_of(document: Document, namespace: Mapping[str, Any]) -> tuple[PointFit, Tuning | None]:
    """The fit and the tuning in a checked document."""
    sample = _sample(document["sample"], _design(document["design"], namespace))
    estimate = Estimate(**document["estimate"], absorbed=sample.moments.absorbed_df)
    point = sample, estimate, document["tss"], document["ess"]
    tuning = _optional(_tuning, document["tuning"])
    shape = ResidualShape(**document["residuals"])
    if (inference := document["inference"]) is None:
        return PointFit(*point, saved_shape=shape), tuning
    covariance = _covariance(**inference["covariance"])
    return Fit(*point, covariance, constraints=inference["constraints"], saved_shape=shape), tuning


def _optional(make: Callable[..., Any], fields: Document | None) -> Any:
    return None if fields is None else make(**fields)


def _design(design: Document, namespace: Mapping[str, Any]) -> Design:
    saved = {v["name"]: v for v in (design["response"], *design["variables"])}
    variables = {n: Variable(n, v["code"], v["span"], v["column"]) for n, v in saved.items()}
    response, terms = variables.pop(design["response"]["name"]), design["terms"]
    absorbed = absorbed_fields(design["absorbed"])
    factors = tuple(factor.columns for factor in absorbed.get("absorbed", ()))
    formula = Formula(
        design["formula"],
        response,
        variables,
        terms,
        design["intercept"],
        design["dotted"],
        factors,
    )
    states = {name: variable["learned"] for name, variable in saved.items()}
    recipe = restored(Recipe(formula, _scope(**design["scope"]), states), namespace)
    subterms = tuple(
        Subterm(
            terms[subterm["term"]],
            tuple((use["name"], use["full"]) for use in subterm["variables"]),
            subterm_width(subterm, saved),
        )
        for subterm in design["subterms"]
    )
    encodings = {name: _encoding(variable) for name, variable in saved.items()}
    return Design(recipe, encodings, subterms, design["ones_column"], **absorbed)


def _scope(columns: Document, constants: Document, objects: Document, functions: Document) -> Scope:
    values = constants | {name: Known(known) for name, known in objects.items()}
    return Scope(columns, values, {name: Known(known) for name, known in functions.items()})


def _encoding(variable: Document) -> Encoding:
    codings = {name: _optional(Coding, variable[name]) for name in ("reduced", "full")}
    rest = {name: variable[name] for name in ("kind", "width", "levels", "reads", "portable")}
    return Encoding(**codings, **rest)


def _sample(sample: Document, design: Design) -> Sample:
    rest = dict(sample)
    rows, saved = rest.pop("rows"), rest.pop("moments")
    counts = RowCounts(**{name: count for name, count in rows.items() if count is not None})
    gram, absorbed = _optional(Extended, saved["gram"]), _optional(Absorbed, saved["absorbed"])
    nobs = counts.copies or counts.used
    moments = Moments(saved["r"], saved["origin"], nobs, gram, saved["precision"], absorbed)
    if (found := rest.pop("predictors")) is not None:
        require(list(found) == design.recipe.columns(response=False), "the predictors")
        rest["described"] = {column: Predictor(**fields) for column, fields in found.items()}
    return Sample(design, moments, counts, **rest)


def _covariance(diagonal: Any, sandwich: Any, **fields: Any) -> Covariance:
    inner: dict[str, Callable[..., Any]] = {
        "reference": Reference,
        "prior": Prior,
        "clusters": _clusters,
        "full_leverage": FullLeverage,
        "satterthwaite": Satterthwaite,
    }
    fields |= {name: _optional(record, fields[name]) for name, record in inner.items()}
    return Covariance(middle=sandwich if diagonal is None else diagonal, **fields)


def _clusters(few: Any, **fields: Any) -> Clusters:
    return Clusters(**fields, few=tuple(FewClusters(**found) for found in few) if few else None)


def _tuning(table: Document, names: Any, selection: Document, **fields: Any) -> Tuning:
    columns = {name: column for name, column in table.items() if column is not None}
    if "terms" in columns:
        columns["terms"] = list(columns["terms"])
    return Tuning(table=columns, names=list(names), selection=Selection(**selection), **fields)
