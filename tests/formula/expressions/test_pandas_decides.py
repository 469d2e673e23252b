"""Terms that use the index, the order of rows, gaps, long integers or unusual names."""

import weakref

import numpy as np
import pandas as pd
import pytest

from esl_linear import ols
from tests.formula.design.support import assert_same_fit, fit, refused, slope
from tests.support import assert_close


@pytest.mark.parametrize("index", [range(24), [0, 1, 2] * 8, range(24, 0, -1)])
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("x.groupby(g).rolling(2).mean()", 1.169850),
        ("x.groupby(g).rolling(2).mean().droplevel(0)", 1.169850),
        ("x[::-1].cumsum()", -0.005374),
        ("gappy.fillna(gappy.groupby(g).transform('mean'))", 1.224399),
        ("id.isin(range(10**17, 10**17 + 12))", -0.915833),
    ],
)
def test_the_slope_is_that_of_pandas_column(d, index, term, expected):
    data = d.assign(gappy=d.x.mask(d.k % 5 == 0), id=10**17 + np.arange(24)).set_axis(index)
    assert slope(f"y ~ {term}", data) == pytest.approx(expected, abs=1e-6)


def test_groups_of_an_index_level(d):
    panel = d.assign(t=d.groupby("cl").cumcount()).set_index(["cl", "t"])
    result = fit("y ~ x.groupby(level=0).transform('mean')", panel)
    assert result.params.iloc[1] == pytest.approx(1.092626, abs=1e-6)
    with refused("depends on which other rows"):
        result.predict(panel.reset_index())
    assert fit("y ~ C(cl)", panel).rss == pytest.approx(fit("y ~ C(cl)", d).rss)


@pytest.mark.parametrize("term", ["ym.map(str).str[-2:]", "ym.map(lambda v: f'{v:.0f}')"])
def test_text_made_of_integers(d, term):
    result = fit(f"y ~ {term}", d.assign(ym=202001 + d.cl))
    assert_same_fit(result, fit("y ~ C(cl)", d))
    assert result.params.index[1].startswith(term)


@pytest.mark.parametrize("term", ["I(k**12)", "k.cumprod()", "k.groupby(h).cumprod()", "k.diff()"])
def test_integers_do_not_wrap_round(d, term):
    data = d.assign(k=d.k + 100)
    expected = slope(f"y ~ {term}", data.astype({"k": float}))
    assert_close(slope(f"y ~ {term}", data.astype({"k": "uint8"})), expected, rtol=1e-9)


def test_unusual_names(d):
    data = d.assign(**{"nº": d.k, "no": d.x, "inf": d.x, "nan": d.z})
    assert_same_fit(fit("y ~ log(nº)", data), fit("y ~ log(k)", d))
    assert_same_fit(fit("y ~ inf * nan", data), fit("y ~ x * z", d))


def test_pct_change_fills_no_gap(d):
    data = d.assign(x=d.x.mask(d.index == 5))
    assert_same_fit(fit("y ~ x.pct_change()", data), fit("y ~ I(x / x.shift() - 1)", data))


def test_dates_cast_to_numbers_keep_their_unit(d):
    day = pd.to_datetime(d.k, unit="D")
    micro, nano = (d.assign(day=day.dt.as_unit(unit)) for unit in ("us", "ns"))
    with refused("counted in ns", "as_unit"):
        fit("y ~ I(day.astype('int64') / 1e9)", micro).predict(nano)
    with refused("different units", "as_unit"):
        fit("y ~ I(day.astype('int64') / 1e9)", lambda: iter([micro, nano]))
    result = fit("y ~ day.dt.as_unit('s').astype('int64')", micro)
    assert_close(result.predict(nano), result.fittedvalues)


@pytest.mark.parametrize(
    ("term", "remedy"), [("lag(x, 1)", "time="), ("x:Error(g/h)", "by itself")]
)
def test_functions_of_r_that_we_lack(d, term, remedy):
    with refused(remedy):
        fit(f"y ~ {term}", d)


def test_new_rows_that_lack_a_column_are_no_misread_file(d):
    with refused("needs 'z'") as caught:
        fit("y ~ x + z", d).predict({"x": 1})
    assert "skiprows" not in str(caught.value)


@pytest.mark.parametrize("values", ["x[z > 1]", "x[z > 1].unique()", "x.nlargest(5)"])
def test_values_of_rows_are_not_saved(d, tmp_path, values):
    with refused("values of the fitted rows"):
        fit(f"y ~ x.isin({values})", d).save(tmp_path / "fit")


def test_the_callers_variables_are_not_kept_alive(d):
    large = np.ones(5)
    alive = weakref.ref(large)
    ols("y ~ x", d).fit()
    del large
    assert alive() is None
