"""Between our records and a document in the schema's terms. Only this module knows both.

A record whose attributes have the schema's names passes as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any, TypeVar

from esl_linear._data.nests import Nest
from esl_linear._data.panel_patterns import LaggedResponse
from esl_linear._data.predictors import factor_of, plain_column
from esl_linear._data.sample import Sample
from esl_linear._formula.design.design import Design
from esl_linear._formula.design.encoding import Coding, Encoding, Subterm
from esl_linear._formula.design.statistics import Predictor, RowCounts
from esl_linear._formula.expressions.clock import Clock
from esl_linear._formula.expressions.compute import Recipe
from esl_linear._formula.expressions.levels import level_key
from esl_linear._formula.expressions.periods import Spacing
from esl_linear._formula.expressions.scope import Scope
from esl_linear._formula.formula import Formula
from esl_linear._formula.syntax import Variable
from esl_linear._inference.contrasts import overall_test
from esl_linear._inference.covariance.base import classical
from esl_linear._inference.covariance.exact_fits import FewClusters
from esl_linear._inference.fit import Cache, Fit, PointFit
from esl_linear._inference.residual_shape import ResidualShape, residual_shape
from esl_linear._inference.smearing import saved_smearing, uneven_smearing
from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.extended import Extended
from esl_linear._linalg.moments import Absorbed, Moments
from esl_linear._methods.tuning.choice import Selection, Tuning
from esl_linear._saving.absorbed import absorbed_document, absorbed_fields
from esl_linear._saving.consistency import Document, subterm_width
from esl_linear._saving.covariances import (
    covariance_document,
    covariance_of,
    instrumented_document,
    saved_test,
    with_instruments,
)
from esl_linear._saving.expressions import NamedFunction, for_saving, restore_recipe
from esl_linear._saving.fields import is_plain, require, zone_name
from esl_linear._types import Array

# A column that is not itself a factor may hold names, unless its values are few and shared.
_MOST_RAW_LEVELS = 50
_LEAST_ROWS_PER_LEVEL = 5

T = TypeVar("T")


def document_of(fit: PointFit, tuning: Tuning | None, with_levels: bool) -> Document:
    """Return what a file holds of a fit.

    ``with_levels`` adds its fixed effects and their labels.
    """
    design = fit.sample.design
    absorbed = absorbed_document(design, fit.estimate, with_levels)
    return {
        **vars(fit),
        "estimate": {**vars(fit.estimate), "root": fit.estimate.bread},
        "design": {**_design_document(design), "absorbed": absorbed},
        "sample": {
            **vars(fit.sample),
            "moments": fit.sample.moments.as_triangle(),
            "rows": fit.sample.counts,
            "predictors": _saved_predictors(fit),
        },
        "inference": _inference_document(fit) if isinstance(fit, Fit) else None,
        "residuals": residual_shape(fit),
        "nests": fit.nests,
        "smearing": saved_smearing(fit),
        "uneven_smearing": uneven_smearing(fit),
        "tuning": tuning,
    }


def _saved_predictors(fit: PointFit) -> dict[str, Predictor]:
    """Return the descriptions of the predictors, without labels that might identify a row."""
    design = fit.sample.design
    saved = {}
    clusters = fit.covariance.cluster_columns if isinstance(fit, Fit) else ()
    identifiers = {*design.formula.absorbed_columns, *clusters}
    for column, predictor in fit.sample.predictors.items():
        levels = predictor.levels
        categories = predictor.categories
        if levels is not None and not factor_of(design, column):
            shared = len(levels) <= min(
                _MOST_RAW_LEVELS, max(predictor.count // _LEAST_ROWS_PER_LEVEL, 2)
            )
            levels = levels if shared and column not in identifiers else None
        if categories is not None and (levels is None or not {*categories} <= {*levels}):
            # Without its unused categories, g.cat.codes would mean something else.
            levels = None if _reads_codes(design, column) else levels
            categories = levels and tuple(label for label in categories if label in levels)
        zone = predictor.zone and zone_name(predictor.zone)
        saved[column] = replace(
            predictor,
            levels=_storable_labels(levels),
            categories=_storable_labels(categories),
            zone=zone,
        )
    return saved


def _reads_codes(design: Design, column: str) -> bool:
    """Return whether some term reads the codes of a Categorical column, as ``g.cat.codes`` does."""
    readers = (v for v in design.formula.variables.values() if not plain_column(design, v))
    return any(".codes" in v.code and column in design.recipe.predictors_of([v]) for v in readers)


def _storable_labels(labels: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Return the labels, with a key in place of any whose type a file cannot hold."""
    return labels and tuple(label if is_plain(label) else level_key(label) for label in labels)


def _design_document(design: Design) -> Document:
    """Return what a file holds of a design, apart from its absorbed factors."""
    recipe = for_saving(design.recipe)
    formula = design.formula
    positions = {term: position for position, term in enumerate(formula.terms)}

    def variable_fields(variable: Variable) -> Document:
        """Return a variable with its encoding and what its transforms learned."""
        learned = recipe.states.get(variable.name, {})
        return {**variable._asdict(), **vars(design.encodings[variable.name]), "learned": learned}

    def subterm_fields(subterm: Subterm) -> Document:
        """Return the position of a subterm's term, and how each of its variables is coded."""
        variables = [{"name": name, "full": full} for name, full in subterm.variables]
        return {"term": positions[subterm.term], "variables": variables}

    return {
        **vars(formula),
        "formula": formula.text,
        "response": variable_fields(formula.response),
        "variables": map(variable_fields, formula.variables.values()),
        "subterms": map(subterm_fields, design.subterms),
        "ones_column": design.ones_column,
        "scope": _scope_document(recipe.scope),
    }


def _scope_document(scope: Scope) -> Document:
    """Return what each name in the formula stands for, by kind."""
    return {
        "columns": scope.columns,
        "clock": scope.clock,
        "constants": {n: v for n, v in scope.values.items() if not isinstance(v, NamedFunction)},
        "objects": {n: v.name for n, v in scope.values.items() if isinstance(v, NamedFunction)},
        "functions": {n: v.name for n, v in scope.functions.items()},
    }


def _inference_document(fit: Fit) -> Document:
    """Return a fit's covariance and constraints, and the tests that would need its rows."""
    covariance = covariance_document(fit.covariance, fit.estimate)
    if clusters := covariance.get("clusters"):
        clusters["few"] = [few._asdict() for few in fit.few_clusters] or None
    overall = overall_test(fit) if fit.covariance.df_name or not fit.is_least_squares else None
    tests: Document = {"overall": overall, "instrumented": instrumented_document(fit)}
    tests["staggered"] = fit.staggered
    tests["lagged_response"] = fit.lagged_response
    return {"covariance": covariance, "constraints": fit.constraints, **tests}


def records_of(document: Document, namespace: Mapping[str, Any]) -> tuple[PointFit, Tuning | None]:
    """Return the fit in a checked document, and its tuning if it has one."""
    sample = _sample_of(document["sample"], _design_of(document["design"], namespace))
    fields = dict(document["estimate"])
    estimate = Estimate(bread=fields.pop("root"), **fields, absorbed=sample.moments.absorbed_df)
    point = sample, estimate, document["tss"], document["ess"]
    tuning = _build_if_present(_tuning_of, document["tuning"])
    known: dict[str, Any] = {"shape": ResidualShape(**document["residuals"])}
    known["nests"] = tuple(_nest_of(sample.design, **nest) for nest in document["nests"] or ())
    known["uneven smearing"] = document["uneven_smearing"]
    if document["smearing"] is not None:
        require(len(document["smearing"]) == 2, "the smearing")
        known["smearing"] = document["smearing"]
    if (inference := document["inference"]) is None:
        return PointFit(*point, cache=Cache(**known)), tuning
    known["staggered"] = inference["staggered"]
    known["lagged response"] = None
    if lag := inference["lagged_response"]:
        require(lag["coefficient"] in sample.design.labels, "the lagged response")
        known["lagged response"] = LaggedResponse(**lag)
    if inference["overall"]:
        known["overall"] = saved_test(**inference["overall"])
    if clusters := inference["covariance"]["clusters"]:
        known["few"] = tuple(
            FewClusters(*itemgetter(*FewClusters._fields)(few)) for few in clusters["few"] or ()
        )
    covariance = covariance_of(inference["covariance"])
    is_unpenalised_ridge = tuning and tuning.method == "ridge" and not tuning.value("lam")
    if is_unpenalised_ridge and not covariance.robust:
        covariance = replace(classical(estimate), kind=covariance.kind)
    fit = Fit(*point, covariance, inference["constraints"], cache=Cache(**known))
    return with_instruments(fit, inference["instrumented"]), tuning


def _build_if_present(make: Callable[..., T], fields: Document | None) -> T | None:
    """Return ``make(**fields)``, or None if the fields are absent."""
    return None if fields is None else make(**fields)


def _nest_of(design: Design, outer: str, inner: str, occurs: Array) -> Nest:
    """Return a pair of nested factors, after checking it against the factors' levels."""
    sizes = [
        len(design.encodings[name].levels) for name in (outer, inner) if name in design.factors
    ]
    require(tuple(sizes) == occurs.shape, "the nested factors")
    return Nest(outer, inner, occurs)


def _design_of(design: Document, namespace: Mapping[str, Any]) -> Design:
    """Return the design in a document, with the user's functions from ``namespace``."""
    saved = {v["name"]: v for v in (design["response"], *design["variables"])}
    variables = {n: Variable(n, v["code"], v["span"], v["column"]) for n, v in saved.items()}
    response = variables.pop(design["response"]["name"])
    terms = design["terms"]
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
        strata=design["strata"] or (),
    )
    states = {name: variable["learned"] for name, variable in saved.items()}
    recipe = restore_recipe(Recipe(formula, _scope_of(**design["scope"]), states), namespace)
    subterms = tuple(
        Subterm(
            terms[subterm["term"]],
            tuple((use["name"], use["full"]) for use in subterm["variables"]),
            subterm_width(subterm, saved),
        )
        for subterm in design["subterms"]
    )
    encodings = {name: _encoding_of(variable) for name, variable in saved.items()}
    return Design(recipe, encodings, subterms, design["ones_column"], **absorbed)


def _scope_of(
    columns: Document,
    constants: Document,
    objects: Document,
    functions: Document,
    clock: Document | None,
) -> Scope:
    """Return the scope of a formula, in which functions are still only named."""
    values = constants | {name: NamedFunction(known) for name, known in objects.items()}
    functions = {name: NamedFunction(known) for name, known in functions.items()}
    return Scope(columns, values, functions, _build_if_present(_clock_of, clock))


def _clock_of(time: str, unit: str | None, step: int, spacing: Document | None) -> Clock:
    """Return the columns of time and of the units, with the length of a period."""
    return Clock(time, unit, _build_if_present(Spacing, spacing), step)


def _encoding_of(variable: Document) -> Encoding:
    """Return how a saved variable becomes columns."""
    codings: Document = {
        name: _build_if_present(Coding, variable[name]) for name in ("reduced", "full")
    }
    rest = {name: variable[name] for name in ("kind", "width", "levels", "reads", "portable")}
    return Encoding(**codings, **rest)


def _sample_of(sample: Document, design: Design) -> Sample:
    """Return a sample that has its counts and moments, but no rows."""
    rest = dict(sample)
    rows = rest.pop("rows")
    saved = rest.pop("moments")
    counts = RowCounts(**{name: count for name, count in rows.items() if count is not None})
    gram = _build_if_present(Extended, saved["gram"])
    absorbed = _build_if_present(Absorbed, saved["absorbed"])
    nobs = counts.copies or counts.used
    moments = Moments(saved["r"], saved["origin"], nobs, gram, saved["precision"], absorbed)
    if (found := rest.pop("predictors")) is not None:
        names = design.recipe.predictors
        require(list(found) in (names, design.recipe.columns(response=False)), "the predictors")
        described = {column: _predictor_of(**fields) for column, fields in found.items()}
        # A file of format 3 describes no lags, so their values must be given with at=.
        rest["described"] = {name: described.get(name, Predictor("number")) for name in names}
    return Sample(design, moments, counts, **rest)


def _predictor_of(explained: bool | None, **fields: Any) -> Predictor:
    """Return the description of a predictor, with any dates in their time zone again."""
    predictor = Predictor(**fields, explained=bool(explained))
    if predictor.zone and predictor.levels:
        levels = (level and level.tz_convert(predictor.zone) for level in predictor.levels)
        return replace(predictor, levels=tuple(levels))
    return predictor


def _tuning_of(
    table: Document, names: tuple[str, ...], selection: Document, **fields: Any
) -> Tuning:
    """Return the path of a tuned fit, and how its model was chosen."""
    columns = {name: column for name, column in table.items() if column is not None}
    if "terms" in columns:
        columns["terms"] = list(columns["terms"])
    return Tuning(table=columns, names=list(names), selection=Selection(**selection), **fields)
