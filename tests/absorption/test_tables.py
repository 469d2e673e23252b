"""Fits that absorb factors, side by side."""

import csv

import numpy as np
import pandas as pd
import pytest

from esl_linear import ols, summary_col

FORMULAS = ("y ~ x", "y ~ x + C(firm)", "y ~ x | firm", "y ~ x | firm + year:g")


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 120
    d = pd.DataFrame(rng.integers([6, 3, 2], size=(n, 3)), columns=["firm", "year", "g"])
    return d.assign(x=rng.normal(size=n), y=rng.normal(d.firm))


@pytest.fixture(scope="module")
def fits(data):
    return [ols(formula, data).fit() for formula in FORMULAS]


def rows(table):
    return {row[0]: row[1:] for row in csv.reader(table.as_csv().splitlines()) if row}


@pytest.mark.parametrize("drop", [None, ["firm"]])
def test_a_factor_has_one_row_whether_absorbed_or_coded(fits, drop):
    found = rows(summary_col(fits, drop=drop))
    assert found["firm"] == ["no", "yes", "yes", "yes"] and "C(firm)" not in found
    assert found["year:g"] == ["no", "no", "no", "yes"]


def test_within_r_squared_is_shown_where_there_is_one(fits):
    within = rows(summary_col(fits))["Within R-squared"]
    assert within[:2] == ["", ""] and float(within[3]) == fits[3].rsquared_within
    assert "Within R-squared" not in rows(summary_col(fits[:2]))
    assert ["the same factors" in summary_col(f).as_csv() for f in (fits, fits[:3])] == [
        True,
        False,
    ]


@pytest.mark.parametrize("form", ["text", "latex", "html", "markdown", "csv"])
def test_labels_name_the_factors_but_not_the_clusters(fits, form):
    fit = fits[3].get_robustcov_results("cluster", groups="firm")
    table = summary_col([fit], labels={"firm": "Employers", "year:g": "Cells"})
    text = " ".join(getattr(table, f"as_{form}")().split())
    assert "Employers" in text and "Cells" in text and "clustered by firm" in text


def test_singletons_are_noted_and_a_fit_needs_no_slope(data):
    lone = data.assign(firm=np.r_[99, data.firm[1:]])
    table = summary_col([ols(formula, lone).fit() for formula in ("y ~ x", "y ~ 1 | firm")])
    assert "(2): Dropped 1 singleton: a row alone" in str(table)
