"""A fit of every kind, and what is asked of each before and after it is stored."""

import numpy as np
import pandas as pd

from esl_linear import (
    OLS,
    add_constant,
    anova,
    best_subset,
    datasets,
    lasso,
    ols,
    pcr,
    pls,
    ridge,
    stepwise,
)

PLAIN = "target ~ bmi + bp + s5 + band"


def rows():
    frame = datasets.load("diabetes")
    return frame.assign(
        band=np.array(["low", "mid", "high"])[(frame.s4 // 2).astype(int) % 3],
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.s6, "D"),
        w=1 + frame.s3 / 100,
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
        "constrained": model.fit_constrained("bp = 1", cov_type="HAC", cov_kwds={"maxlags": 2}),
        "chunked": ols(PLAIN, lambda: [data[:200], data[200:]]).fit(),
        "ridge": ridge(PLAIN, data).fit(select="cv"),
        "posterior": ridge(PLAIN, data[:4], standardize=False).fit(lam=2, cov_type="posterior"),
        "best_subset": best_subset(PLAIN + " + age", data).fit(),
        "stepwise": stepwise(PLAIN + " + age", data, direction="both").fit(),
        "lasso": lasso(PLAIN, data).fit(),
        "pcr": pcr(PLAIN, data).fit(n_components=2),
        "pls": pls(PLAIN, data).fit(),
    }


def figures(fit):
    """Numbers that need no fitted rows, as lists."""
    new = rows()[:4].assign(const=1.0)
    found = {"params": fit.params, "rsquared": fit.rsquared, "predict": fit.predict(new)}
    found["mse"] = fit.evaluate(new).mse
    if hasattr(fit, "path"):
        found["path"] = fit.path.table.rss
    if hasattr(fit, "bse"):
        found["conf_int"], found["pvalues"] = fit.conf_int(), fit.pvalues
        found["intervals"] = fit.get_prediction(new).summary_frame()
    if hasattr(fit, "bse") and not hasattr(fit, "lam"):
        last = np.eye(len(fit.params))[-1:]
        found["t"], found["f"] = fit.t_test(last).pvalue, fit.f_test(last).fvalue
        if "constrained" not in str(fit.summary()):
            found["anova"] = anova(fit, typ=2).F
    return {name: np.asarray(value, float).tolist() for name, value in found.items()}
