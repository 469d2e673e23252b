"""summary_col."""

import csv
import io

import pytest

from esl_linear import EslLinearError, best_subset, lasso, ols, ridge, summary_col


def cells(summary):
    return {row[0]: row[1:] for row in csv.reader(io.StringIO(summary.as_csv()))}


def prose(summary):
    return " ".join(str(summary).split())


def test_each_column_holds_its_own_fit(d):
    small, large = ols("y ~ z", d).fit(), ols("y ~ x + z", d).fit(cov_type="HC3")
    summary = summary_col([small, large], model_names=iter(["small", "large"]))
    table = cells(summary)
    assert table["x"] == ["", str(large.params["x"])]
    assert table["std err of z"] == [str(small.bse["z"]), str(large.bse["z"])]
    assert table["AIC"] == [str(small.aic), str(large.aic)]
    assert "large: The covariance is heteroscedasticity-robust (HC3)." in prose(summary)
    assert "different" not in prose(summary)
    assert "*" not in prose(summary)


def test_stars_follow_the_p_values(d):
    fit = ols("y ~ x + z + k + h", d).fit(cov_type="HC0")
    table = cells(summary_col([fit], stars=True))
    marks = {name: table[name][0].count("*") for name in fit.params.index}
    assert marks == {name: sum(p < a for a in (0.1, 0.05, 0.01)) for name, p in fit.pvalues.items()}
    assert len(set(marks.values())) > 2


def test_shrunken_and_selected_fits_show_only_what_is_true_of_them(d):
    fits = {
        "ridge": ridge("y ~ x + z", d).fit(lam=5),
        "subset": best_subset("y ~ x + z", d).fit(size=1),
        "lasso": lasso("y ~ x + z", d).fit(fraction=0.9),
    }
    summary = summary_col(fits, stars=True)
    table, slopes = cells(summary), [str(fit.params["x"]) for fit in fits.values()]
    assert table["x"] == [slopes[0], slopes[1] + "***", slopes[2]]
    assert table["std err of z"] == [str(fits["ridge"].bse["z"]), "", ""]
    assert "ridge: The estimates are biased" in prose(summary)
    assert "do not account for the selection" in prose(summary)
    assert "different" not in prose(summary)


def test_it_says_which_fits_share_their_rows(d):
    fits = [ols("y ~ x", rows).fit() for rows in (d, d[1:], d[:-1], d[1:].iloc[::-1])]
    text = prose(summary_col(fits))
    assert "(1) and (2) were fitted on different rows" in text
    assert "can be compared only among (2), (4)." in text
    assert "different rows" in prose(summary_col(fits[1:3]))


def test_it_names_each_columns_response_when_they_differ(d):
    text = prose(summary_col([ols("y ~ x", d).fit(), ols("z ~ x", d[1:], weights="w").fit()]))
    assert "(1): The response is y." in text
    assert "(2): The response is z." in text
    assert "(2): The fit is weighted." in text


@pytest.mark.parametrize("names", [["a"], "ab", 2])
def test_it_needs_a_name_for_each_fit(d, names):
    with pytest.raises(EslLinearError, match="list of 2 names"):
        summary_col([ols("y ~ x", d).fit()] * 2, model_names=names)


def test_it_needs_fits(d):
    with pytest.raises(EslLinearError, match="at least one fit"):
        summary_col([])
    with pytest.raises(EslLinearError, match=r"Call \.fit\(\)"):
        summary_col([ols("y ~ x", d)])
