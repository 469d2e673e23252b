"""A fit of every kind, and what is asked of each before and after it is stored."""

import warnings

import numpy as np
import pandas as pd

from esl_linear import (
    OLS,
    EslLinearWarning,
    add_constant,
    anova,
    best_subset,
    datasets,
    elastic_net,
    event_study,
    iv,
    lasso,
    ols,
    pcr,
    pls,
    ridge,
    stepwise,
)

PLAIN = "target ~ bmi + bp + s5 + band"
TEXTBOOK = {"inference": "textbook"}  # as the subsets of formats 1 and 2 are


def rows():
    frame = datasets.load("diabetes")
    return frame.assign(
        band=np.array(["low", "mid", "high"])[(frame.s4 // 2).astype(int) % 3],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.s6, "D"),
        w=1 + frame.s3 / 100,
        clinic=np.arange(len(frame)) % 12,
    )


def fits():
    data = rows()
    knots, cut, start = np.array([24.0, 30.0]), 95, pd.Timestamp("2020-02-01")  # noqa: F841
    scores = {"low": 0.5, "mid": 1, "high": 4}  # noqa: F841
    rich = (
        "np.log(target) ~ bs(bmi, knots=knots) + cr(s1, df=3, constraints='center') + poly(age, 2)"
        " + C(band, Sum) * center(s5) + C(sex, Treatment(2)) + np.maximum(bp - cut, 0)"
        " + I(day - start) + band.map(scores):s2 + I(s3 - s3[age > 50].mean())"
    )
    model = ols(PLAIN, data)
    return {
        "ols": ols(rich, data, weights="w").fit(),
        "arrays": OLS(data.target, add_constant(data[["bmi", "bp"]])).fit(use_t=False),
        "hc3": model.fit(cov_type="HC3"),
        "cluster": model.fit(cov_type="cluster", cov_kwds={"groups": data.age}),
        "cr2": model.fit(cov_type="CR2", cluster=data.age),
        "constrained": model.fit_constrained("bp = 1", cov_type="HAC", cov_kwds={"maxlags": 2}),
        "chunked": ols(PLAIN, lambda: [data[:200], data[200:]]).fit(),
        "absorbed": ols("target ~ bmi + bp | clinic + sex:band", data).fit(
            cov_type="cluster", cov_kwds={"groups": "clinic"}
        ),
        "counted": ols(PLAIN, data, weights="w", freq_weights="clinic").fit(cov_type="HC2"),
        "ridge": ridge(PLAIN, data).fit(select="cv"),
        "posterior": ridge(PLAIN, data[:4], standardize=False).fit(lam=2, cov_type="posterior"),
        "best_subset": best_subset(PLAIN + " + age", data).fit(**TEXTBOOK),
        "stepwise": stepwise(PLAIN + " + age", data, direction="both").fit(**TEXTBOOK),
        "selected": best_subset(PLAIN + " + age", data).fit(),
        "refit": lasso(PLAIN, data).fit(fraction=0.6).refit(inference="simultaneous"),
        "iv": iv("target ~ bmi | s5 ~ s1 + age", data).fit(cluster="clinic"),
        "lasso": lasso(PLAIN, data).fit(),
        "elastic_net": elastic_net(PLAIN, data, l1_ratio=0.8).fit(),
        "kept": lasso(PLAIN, data, keep="band").fit(select="cv", folds=4, groups="clinic"),
        "kept_ridge": ridge(PLAIN, data, keep="bmi").fit(edf=3),
        "absorbed_cr2": ols("target ~ bmi + bp | age", data, freq_weights="sex").fit(
            cov_type="CR2", cluster="clinic"
        ),
        "pcr": pcr(PLAIN, data).fit(n_components=2),
        "pls": pls(PLAIN, data).fit(),
    }


def newer_fits():
    """The kinds of fit whose fields came with format 4."""
    data = rows()
    panel = data[:432].assign(t=np.arange(432) // 12, half=lambda d: d.t // 18)
    panel["adopted"] = (panel.clinic % 3).map({1: 12, 2: 24})
    return {
        "robust": ols(PLAIN, data).fit(cov_type="robust"),
        "cosine": ols(PLAIN, data).fit(cov_type="HAC"),
        "lagged": ols("target ~ lag(bmi)", panel, unit="clinic", time="t").fit(),
        "ridge_by_unit": ridge(PLAIN, data, unit="clinic").fit(lam=5),
        "full": stepwise(PLAIN + " + age", data).fit(select="cv", cov_type="robust"),
        "weak": iv("target ~ bmi | s5 ~ age + bp", data).fit(),
        "repeated": ols("target ~ C(half) + Error(clinic)", panel).fit(),
        "event_study": event_study(
            "target ~ bmi", panel, unit="clinic", time="t", adopted="adopted"
        ).fit(),
    }


def cube(x):
    return x**3


NAMESPACE = {"cube": cube, "pd": pd}


def unusual_rows():
    """Few rows, with a level that has one of them, and columns that draw warnings."""
    data = rows()[:60]
    position = np.arange(60)
    return data.assign(
        firm=position % 7,
        year=position % 4,
        rare=np.where(position == 3, "one", np.where(position % 2, "odd", "even")),
        spelt=pd.Categorical(np.array(["a", "A", "b"])[position % 3]),
        gaps=data.s1.where(position % 9 > 0),
        w=np.where(position == 5, 0, data.w),
        u=position % 2,
        v=position // 2 % 2,
    )


def unusual_fits():
    """The fits whose summaries have a note or a warning of their own, and every way to tune."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EslLinearWarning)
        return {**_unusual_least_squares(unusual_rows()), **_unusual_tuning(unusual_rows())}


def _unusual_least_squares(data):
    def clustered(formula, groups, source=data, **options):
        return ols(formula, source).fit(cov_type="cluster", cov_kwds={"groups": groups, **options})

    ages, bands, start = range(30, 50), {"low", "mid"}, pd.Timestamp("2020-04-01")  # noqa: F841
    simple, lone = "target ~ bmi + bp", ols("target ~ bmi + rare", data)

    def chunks():
        return [data[:30], data[30:]]

    return {
        "two_way": clustered(simple, ["year", "firm"]),
        "chunked_cluster": clustered(simple, "firm", chunks),
        "chunked_two_way": clustered("target ~ bmi + C(firm)", ["year", "firm"], chunks),
        "uncorrected": clustered(simple, "firm", use_correction=False),
        "cluster_dummies": clustered("target ~ bmi + C(firm, Sum)", "firm"),
        "negative_variance": clustered("target ~ bmi + C(firm) + C(year)", ["firm", "year"]),
        "leverage_hc1": lone.fit(cov_type="HC1"),
        "leverage_hc3": lone.fit(cov_type="HC3", use_t=False),
        "hac": lone.fit(cov_type="HAC", cov_kwds={"maxlags": 1, "use_correction": True}),
        "aliased": ols("target ~ bmi + I(2 * bmi) + bp", data).fit(),
        "perfect": ols("I(2 * bmi) ~ bmi + bp", data).fit(cov_type="HC0"),
        "saturated": ols(simple, data[:3]).fit(),
        "mean": ols("target ~ 1", data).fit(),
        "no_constant": ols("target ~ 0 + bmi + bp", data).fit(),
        "cells": ols("target ~ 0 + band + band:bmi", data).fit(cov_type="HC2"),
        "dotted": ols("target ~ .", data[["target", "bmi", "band"]]).fit(),
        "warnings": ols("target ~ spelt + gaps + np.log(bp - 80.5)", data, weights="w").fit(),
        "dates": ols("target ~ day + I(day > start) + C(day.dt.month)", data).fit(),
        "constants": ols("target ~ age.isin(ages) + band.isin(bands)", data).fit(),
        "namespace": ols("target ~ cube(bmi) + pd.cut(bp, [0, 90, 200])", data).fit(),
    }


def _unusual_tuning(data):
    penalised, subsets = ridge(PLAIN, data), best_subset(PLAIN, data)
    many = "target ~ (age + bmi + bp + s1 + s2 + s3 + s4 + s5 + s6)**2"
    return {
        "ridge_zero": penalised.fit(lam=0),
        "ridge_edf": penalised.fit(edf=2),
        "ridge_bound": penalised.fit(bound=100, cov_type="posterior"),
        "ridge_gcv": penalised.fit(lam=[0, 1, 10, 100], select="gcv"),
        "ridge_loocv": penalised.fit(lam=[0, 1, 10, 100], select="loocv"),
        "ridge_1se": penalised.fit(lam=[0, 1, 10, 100], select="cv", folds=5, rule="1se"),
        "lasso_fraction": lasso(PLAIN, data, standardize=False).fit(fraction=0.5),
        "lasso_cp": lasso("target ~ 0 + bmi + bp", data).fit(select="cp"),
        "pcr_tie": pcr("target ~ u + v", data).fit(n_components=1),
        "pls_validation": pls(PLAIN, data).fit(select="validation", validation=rows()[60:90]),
        "size": subsets.fit(size=2, **TEXTBOOK),
        "size_zero": subsets.fit(size=0, **TEXTBOOK),
        "adjusted": subsets.fit(select="rsquared_adj", **TEXTBOOK),
        "time_limit": best_subset(many, data, time_limit=0, max_size=12).fit(),
        "forward": stepwise(PLAIN, data).fit(select="cv", folds=3, **TEXTBOOK),
        "backward": stepwise(PLAIN, data, direction="backward").fit(select="aic", **TEXTBOOK),
        "both_size": stepwise(PLAIN, data, direction="both").fit(size=1, **TEXTBOOK),
    }


def printed(fit):
    """The summaries of a fit and of its path."""
    return [str(part.summary()) for part in (fit, getattr(fit, "path", None)) if part is not None]


def figures(fit, by_cluster=False):
    """Numbers that need no fitted rows, as lists. Only format 2 kept CR2's sums by cluster."""
    exact = by_cluster or getattr(fit, "cov_type", "") != "CR2"
    new = rows()[:4].assign(const=1.0)
    found = {"params": fit.params, "rsquared": fit.rsquared, "predict": fit.predict(new)}
    found["mse"] = fit.evaluate(new).mse
    if hasattr(fit, "path"):
        found["path"] = fit.path.table.rss
    if hasattr(fit, "bse"):
        found["conf_int"], found["pvalues"] = fit.conf_int(), fit.pvalues
    if hasattr(fit, "rsquared_within"):
        found["within"] = fit.rsquared_within
        found["effects"] = np.concatenate(list(fit.fixed_effects().values()))
    elif hasattr(fit, "bse") and exact:
        with warnings.catch_warnings():  # some fits have no intervals for new responses
            warnings.filterwarnings("ignore", ".*NaN|There are no p-values")
            found["intervals"] = fit.get_prediction(new).summary_frame()
    if hasattr(fit, "bse") and not hasattr(fit, "lam"):
        last = np.eye(len(fit.params))[-1:]
        found["t"], found["f"] = fit.t_test(last).pvalue, fit.f_test(last).fvalue
        if exact and "constrained" not in str(fit.summary()):
            found["anova"] = anova(fit, typ=2).F
    return {name: np.asarray(value, float).tolist() for name, value in found.items()}


def changed_rows():
    """The rows of version_2_more, which commit abf89ae wrote from CHANGED."""
    data = rows()[:40]
    when = pd.to_datetime(data.clinic % 3 * 100, unit="D").dt.tz_localize("America/New_York")
    return data.assign(a=data.age > 50, b=data.sex == 1, when=when)


CHANGED = {"either": "target ~ bp + a | b + np.log(bmi)", "zoned": "target ~ bmi + C(when)"}
