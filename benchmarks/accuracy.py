"""Correct digits on NIST's certified problems, beside statsmodels and, with --r, R's lm."""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import esl_linear
from esl_linear._data import reduction
from harness import print_environment, print_table, run_r

NIST = Path(__file__).resolve().parents[2] / "shared" / "data" / "nist"
LABELS = {"params": "coefficients", "bse": "standard errors", "fvalue": "F"}


def digits(actual, certified):
    """The correct digits of the worst value, from 0 to 15. A missing value has none."""
    actual, certified = np.asarray(actual, float), np.asarray(certified)
    error = np.abs(actual - certified) / np.where(certified, np.abs(certified), 1)
    return abs(np.log10(np.clip(np.nan_to_num(error, nan=1).max(), 1e-15, 1)))


def in_python(ols, formula, data):
    with warnings.catch_warnings(action="ignore"):  # two of the problems are perfect fits
        fit = ols(formula, data).fit()
        return {name: getattr(fit, name) for name in LABELS}


def in_r(formula, data):
    code = f"""
    m <- lm({formula.replace("C(", "factor(")}, data)
    suppressWarnings(list(
      params = unname(coef(m)), bse = unname(sqrt(diag(vcov(m)))), fvalue = anova(m)$F[1]
    ))
    """
    return run_r(code, data=data)


def table(folder, programs):
    """A row for each certified quantity, then the count of problems within a digit of the limit."""
    problems, passed = (
        json.loads((folder / "certified.json").read_text()),
        dict.fromkeys(programs, 0),
    )
    for name, certified in sorted(problems.items(), key=lambda item: item[1]["kind"] == "anova"):
        data = pd.read_csv(folder / f"{name}.csv", dtype=object).map(float)  # correctly rounded
        limits, scores = certified["limit"], {}
        for program, run in programs.items():
            found = run(certified["formula"], data)
            scores[program] = {key: digits(found[key], certified[key]) for key in limits}
            passed[program] += all(scores[program][key] >= limits[key] - 1 for key in limits)
        for key, limit in limits.items():
            row = {"Problem": name, "Quantity": LABELS[key], "Limit": f"{limit:.1f}"}
            yield row | {program: f"{scores[program][key]:.1f}" for program in programs}
    row = {"Problem": "Within one digit", "Quantity": "", "Limit": ""}
    yield row | {program: f"{count} of {len(problems)}" for program, count in passed.items()}


def near_the_limit(rng, rows, columns, kind):
    """Data whose predictors, or whose response, are almost too collinear for the fast path."""
    x, slight = rng.normal(size=(rows, columns)), 10 ** rng.uniform(-2.8, -2)
    if kind == "All predictors alike":
        x = x[:, :1] + slight * columns**0.5 * x
    elif kind == "Two predictors alike":
        x[:, 1] = x[:, 0] + slight * x[:, 1]
    noise = slight if kind == "Almost perfect fit" else 0.1
    y = x.sum(axis=1) + noise * x.sum(axis=1).std() * rng.normal(size=rows)
    return pd.DataFrame(x + 3).add_prefix("x").assign(y=y)


def fast_path(trials=12):
    """The fewest digits in which the fast path agrees with the careful one."""
    rng = np.random.default_rng(0)
    for kind in ("All predictors alike", "Two predictors alike", "Almost perfect fit"):
        found = []
        for rows, columns in [(100_000, 3), (20_000, 20)] * trials:
            data = near_the_limit(rng, rows, columns, kind)
            fast = esl_linear.ols("y ~ .", data).fit()
            if fast._fit.sample.moments.gram is None:  # or else it declined these data
                with mock.patch.object(reduction, "SMALL_CELLS", np.inf):
                    careful = esl_linear.ols("y ~ .", data).fit()
                in_errors = digits((fast.params - careful.params) / careful.bse, 0 * fast.bse)
                own = digits(fast.params, careful.params), digits(fast.bse, careful.bse)
                found.append([*own, in_errors])
        names = "Coefficients", "Standard errors", "Coefficients, in standard errors"
        worst = {name: f"{least:.1f}" for name, least in zip(names, np.min(found, axis=0))}
        yield {"Design": kind, "Fits": str(len(found)), **worst}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=NIST, help="has certified.json")
    parser.add_argument("--r", action="store_true", help="add R, which needs jsonlite")
    options = parser.parse_args()
    programs = {
        "esl_linear": partial(in_python, esl_linear.ols),
        "statsmodels": partial(in_python, smf.ols),
    }
    if options.r:
        programs["R"] = in_r
    print_environment("statsmodels")
    print_table("Correct digits", table(options.folder, programs))
    print_table("Correct digits of the fast path, at worst", fast_path())
