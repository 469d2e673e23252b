"""What must hold between the fields of a document, once each has its type and shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from esl_linear._inference.covariance.base import Covariance
from esl_linear._inference.covariance.clustered import Clustered, TwoWay
from esl_linear._inference.covariance.cosine import Cosine
from esl_linear._inference.covariance.cr2 import EffectiveClusters
from esl_linear._inference.covariance.kinds import ESTIMATORS
from esl_linear._inference.covariance.satterthwaite import WithEstimatedDf
from esl_linear._methods.experiments.repeated import RepeatedMeasures
from esl_linear._methods.experiments.strata import Strata
from esl_linear._methods.many.tests import Moderated
from esl_linear._methods.shrinkage.ridge_covariance import Posterior, Sampling
from esl_linear._saving.fields import require

Document = dict[str, Any]

_SUBSETS = {"size", "terms", "rsquared_adj"}
# The columns that each method's table has besides the shared ones, and what else may fix its model.
_SHARED = {"edf", "rss", "rsquared", "aic", "bic", "cp", "gcv"}
_METHODS = {
    "ridge": ({"lam"}, {"lam", "edf", "bound"}),
    "lasso": ({"lam", "fraction"}, {"lam", "fraction"}),
    "elastic_net": ({"lam", "fraction"}, {"lam", "fraction"}),
    "pcr": ({"n_components"}, {"n_components"}),
    "pls": ({"n_components"}, {"n_components"}),
    "best_subset": (_SUBSETS | {"optimal"}, {"size"}),
    "forward": (_SUBSETS, {"size"}),
    "backward": (_SUBSETS, {"size"}),
    "both": ({"step", "size", "terms"}, {"size"}),
}
_CRITERION_COLUMNS = {"cv": {"cv_mse", "cv_se"}, "validation": {"val_mse"}}
# Figures that were computed in two ways must agree this well. It is far above their rounding error.
_AGREEMENT = 1e-6

# Every kind of covariance that a file may hold.
ALL_KINDS: dict[str, type[Covariance]] = {
    **ESTIMATORS,
    "effective clusters": EffectiveClusters,
    "two-way": TwoWay,
    "cosine": Cosine,
    "sampling": Sampling,
    "posterior": Posterior,
    "selected": Covariance,  # in format 3, the classical one of a chosen model
    "moderated": Moderated,
    "strata": Strata,
    "repeated": RepeatedMeasures,
}


def check_sizes(sizes: dict[str, int]) -> None:
    """Refuse a file whose named dimensions do not fit each other. No array has been read yet."""
    require(sizes["width"] == sizes["columns"] + 1 > 1, "the number of columns")
    require(1 <= sizes["triangle"] <= sizes["width"], "the rows of the moments")
    for name, size in {"ends": 2, "point": sizes.get("endogenous", 0) + 1}.items():
        require(sizes.get(name, size) == size, f"the size of {name!r}")
    for name in ("rank", "aliased", "seen", "undefined", "tested"):
        require(sizes.get(name, 0) <= sizes["columns"], f"the size of {name!r}")


def check(document: Document) -> None:
    """Refuse a document whose parts contradict each other."""
    sample = document["sample"]
    estimate = document["estimate"]
    inference = document["inference"]
    tuning = document["tuning"]
    method = tuning and tuning["method"]
    _check_design(document["design"], len(estimate["coef"]))
    _check_sample(sample)
    if method not in ("lasso", "elastic_net"):  # whose refits have it
        require((inference is None) == (method in ("pcr", "pls")), "the method's inference")
    if tuning:
        _check_tuning(tuning)
    penalised = method == "ridge" and tuning["table"]["lam"][tuning["chosen"]] > 0
    factors = document["design"]["absorbed"]
    absorbed = sample["moments"]["absorbed"]
    df = absorbed["df"] if absorbed else 0
    require((factors and factors["rank"] - 1) == (absorbed and df), "the absorbed factors")
    require(not (factors and tuning), "absorbed factors in a tuned fit")
    nobs = sample["rows"]["copies"] or sample["rows"]["used"]
    _check_estimate(estimate, nobs, df, bool(inference) and not penalised)
    if inference:
        _check_covariance(inference["covariance"], method, nobs)
        sandwich = inference["covariance"]["sandwich"]
        if sandwich is not None and estimate["df_resid"] > 0:
            require(np.isfinite(sandwich).all(), "the sandwich")


def _check_design(design: Document, columns: int) -> None:
    """Refuse a design whose variables, terms and number of ``columns`` disagree."""
    response = design["response"]
    terms = design["terms"]
    variables = {variable["name"]: variable for variable in design["variables"]}
    for variable in (response, *design["variables"]):
        _check_variable(variable, columns)
    require(response["kind"] != "factor" and response["width"] == 1, "the response")
    require(len({response["name"], *variables}) == len(design["variables"]) + 1, "a repeated name")
    require(set().union(*terms) == set(variables), "the variables of the terms")
    require(len(set(map(frozenset, terms))) == len(terms), "a repeated term")
    require(terms or design["intercept"], "a model with no terms")
    require(design["ones_column"] in (None, *variables), "the column of ones")
    require({s["term"] for s in design["subterms"]} == set(range(len(terms))), "the subterms")
    total = 1
    for subterm in design["subterms"]:
        names = [use["name"] for use in subterm["variables"]]
        require(names and len(set(terms[subterm["term"]]) & set(names)) == len(names), "a subterm")
        total += subterm_width(subterm, variables)
    require(total == columns, "the width of the design")


def subterm_width(subterm: Document, variables: dict[str, Document]) -> int:
    """Return a subterm's number of columns: the product of those of its variables' codings."""
    widths = []
    for use in subterm["variables"]:
        variable = variables[use["name"]]
        coding = variable["full" if use["full"] else "reduced"]
        widths.append(len(coding["suffixes"]) if coding else variable["width"])
    return math.prod(widths)


def _check_variable(variable: Document, columns: int) -> None:
    """Refuse a variable whose kind, levels and codings disagree."""
    levels = variable["levels"]
    codings = (variable["reduced"], variable["full"])
    require(len(variable["span"]) == 2 and variable["width"] <= columns, "a variable's extent")
    if variable["kind"] != "factor":
        require(not levels and codings == (None, None), "levels of a number")
        return
    require(len(set(levels)) == len(levels) > 1 and all(codings), "a factor's levels")
    for coding in codings:
        width = len(coding["suffixes"])
        reference = coding["reference"]
        if coding["matrix"] is not None:
            fits = coding["matrix"].shape == (len(levels), width) and reference is None
        else:
            fits = width == len(levels) - (reference is not None) and (reference or 0) < len(levels)
        require(fits, "a factor's coding")


def _check_sample(sample: Document) -> None:
    """Refuse impossible counts of rows, or moments that contradict the cross-products."""
    rows = sample["rows"]
    r = sample["moments"]["r"]
    require(
        rows["used"] + rows["zero_weight"] + (rows["singletons"] or 0) <= rows["total"],
        "the counts of rows",
    )
    require(not 0 < (rows["copies"] or 0) < rows["used"], "the frequency weights")
    require(max(sample["unpenalised"] or [0]) < r.shape[1] - 1, "the unpenalised columns")
    require(r[0, 0] ** 2 > 0 and not np.tril(r, -1).any(), "the moments")
    if gram := sample["moments"]["gram"]:
        # A column that cancelled keeps the rounding error of its origin and of the other columns.
        norms = np.linalg.norm(r, axis=0)
        scale = norms + _AGREEMENT * (norms.max() + np.abs(r[0, 0] * sample["moments"]["origin"]))
        gap = np.abs(gram["high"] - r.T @ r) + np.abs(gram["low"])
        require((gap <= _AGREEMENT * np.outer(scale, scale)).all(), "the cross-products")


def _check_estimate(estimate: Document, nobs: int, absorbed: int, least_squares: bool) -> None:
    """Refuse an estimate whose rank and degrees of freedom do not add up to ``nobs``."""
    trace = estimate["trace"]
    df_resid = estimate["df_resid"]
    require(estimate["null"].size or not np.isnan(estimate["params"]).any(), "aliased columns")
    # Ridge's df_resid is computed without this cancellation, so the two may differ by rounding.
    require(not abs(nobs - trace - df_resid) > _AGREEMENT * nobs, "the residual degrees of freedom")
    if least_squares:
        whole = type(trace) is type(df_resid) is int
        require(whole and trace - absorbed == estimate["root"].shape[1] <= nobs, "the rank")
        require(estimate["root"].any(axis=0).all(), "the estimate's root")


def _check_covariance(covariance: Document, method: str | None, nobs: int) -> None:
    """Refuse a covariance that lacks a field of its kind, or has one of another kind."""
    kind = covariance["kind"]
    clusters = covariance["clusters"]
    if not (method == "ridge" and clusters):  # at λ = 0 it is clustered as least squares is
        is_ridges = kind in ("sampling", "posterior", "jackknife")
        require(is_ridges == (method == "ridge"), "the method's covariance")
    present = {
        "diagonal": not ALL_KINDS[kind].robust,
        "sandwich": ALL_KINDS[kind].robust,
        "lags": kind == "HAC",
        "clusters": issubclass(ALL_KINDS[kind], Clustered),
        **dict.fromkeys(["rho", "true_meat"], kind == "adjusted cosine"),
        "ways": kind == "two-way",
        **{name: kind == name for name in ("strata", "repeated")},
    }
    selected = covariance.get("selected")
    require((kind == "selected") == bool(selected and selected["df"] is None), "the selected tests")
    require(not selected or method, "tests after selection in a fit that chose nothing")
    degrees = [name for name in ("df_bound", "satterthwaite") if covariance[name] is not None]
    require(len(degrees) == issubclass(ALL_KINDS[kind], WithEstimatedDf), "the degrees of freedom")
    for way in covariance.get("ways") or ():
        require(len(covariance["ways"]) == 2 and way["clusters"], "the ways of clustering")
        _check_covariance(way, method, nobs)
    for name, wanted in present.items():
        require((covariance.get(name) is not None) == wanted, f"the covariance's {name}")
    require(covariance["prior"] is None or kind == "posterior", "the covariance's prior")
    if (prior := covariance["prior"]) and not (prior["kept"] is prior["shares"] is None):
        known = prior["shares"] is not None and np.isin(prior["kept"], range(len(prior["seen"])))
        require(np.all(known), "the prior's kept columns")
    require(covariance["undefined"] is None or kind.startswith("HC"), "the undefined directions")
    if designed := covariance.get("strata") or covariance.get("repeated"):
        require(designed["names"], "the error strata")
        named = designed["components"] is None or designed["sources"]
        require(named, "the variance components")
    require(kind != "any clusters", "the kind of covariance")
    borrows_df = kind == "moderated"  # from the other responses
    require(borrows_df or not covariance["reference"]["df"] > nobs, "the reference distribution")
    if clusters:
        counts = clusters["counts"]
        require(len(counts) in (1, 2) and 2 <= min(counts) <= max(counts) <= nobs, "the clusters")
        require(len(clusters["columns"]) == len(counts), "the clusters")
        require(all(few["way"] < len(counts) for few in clusters["few"] or ()), "the clusters")
        if moments := covariance["satterthwaite"]:
            require(counts == (len(moments["own"]),), "the clusters of CR2")


def _check_tuning(tuning: Document) -> None:
    """Refuse a path whose columns or whose choice of model do not suit its method."""
    table = tuning["table"]
    selection = tuning["selection"]
    method_columns, fixing = _METHODS[tuning["method"]]
    by = selection["by"]
    columns = _SHARED | method_columns
    if by not in fixing:
        require(by not in ("edf", "size"), "the argument that fixed the model")
        columns |= _CRITERION_COLUMNS.get(by, {by})
    require({name for name in table if table[name] is not None} == columns, "the path's columns")
    require(tuning["chosen"] < len(tuning["coefs"]), "the chosen row")
    require((tuning["standardize"] is None) == ("terms" in method_columns), "standardize")
    ratio = tuning["l1_ratio"]
    require((ratio is not None) == (tuning["method"] == "elastic_net"), "the method's l1_ratio")
    require(ratio is None or 0 <= ratio <= 1, "l1_ratio")
    for name, owner in (("size", "size"), ("rule", "cv"), ("folds", "cv")):
        require((selection[name] is not None) == (by == owner), f"the selection's {name}")
    for name in method_columns & {"lam", "n_components", "size"}:
        require((table[name] >= 0).all(), f"the path's {name}")
