"""Tests, predictions, errors and influence print themselves rounded, and never at length."""

import dataclasses
import re

import numpy as np
import pytest

from esl_linear import ChiSquareTest, FTest, PredictionError, ols
from tests.support import correlated


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (
            FTest(12.086548, 0.00032141349, 2, 21.0),
            "F = 12.09 on 2 and 21 degrees of freedom, p = 0.0003214",
        ),
        (ChiSquareTest(2345.6, 0.0, 1), "Chi-square = 2346 on 1 degree of freedom, p < 1e-300"),
        (
            PredictionError(0.521274, 0.178724, 30),
            "Mean squared error 0.5213 on 30 rows, with standard error 0.1787",
        ),
    ],
)
def test_a_single_figure_is_a_sentence(result, text):
    assert repr(result) == text
    assert text.replace("<", "&lt;") in result._repr_html_()
    assert result == type(result)(*dataclasses.astuple(result))


def test_long_results_are_rounded_and_cut_short():
    data = correlated(1000, 30).rename(index="<{}>".format)
    fit = ols("y ~ .", data).fit()
    test, prediction = fit.t_test(np.eye(31)), fit.get_prediction(data)
    for result in (test, prediction, fit.get_influence()):
        assert len(str(result).splitlines()) < 25 and result._repr_html_().count("<tr") < 15
        assert not re.search(r"\d{9}", str(result))
    assert "x15" in str(test.summary()) and "x15" not in str(test) and "x29" in str(test)
    assert "1,000 predictions" in str(prediction) and "&lt;999&gt;" in prediction._repr_html_()
    last = str(prediction).splitlines()[-1].split()
    assert list(map(float, last[1:])) == pytest.approx(
        list(prediction.summary_frame().iloc[-1]), 1e-3
    )


def test_a_narrow_interval_far_from_zero_has_distinct_ends(d):
    prediction = ols("I(y + 1e6) ~ x", d).fit().get_prediction(d[:1])
    assert len(set(str(prediction).splitlines()[-1].split())) == 7


@pytest.mark.filterwarnings("ignore:The fit passes through")
def test_influence_shows_the_rows_that_matter_most(d):
    d.loc[7, "y"] += 100
    d["alone"] = d.index == 3
    lines = str(ols("y ~ x + alone", d).fit().get_influence()).splitlines()
    assert [line.split()[0] for line in lines[4:6]] == ["3", "7"]
