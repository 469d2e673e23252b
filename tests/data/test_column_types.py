"""A column means the same in any dtype. Six-digit values are R's."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.formula.design.support import (
    as_printed,
    assert_same_fit,
    each_backend,
    fit,
    refused,
    slope,
    without,
)
from tests.support import assert_close


def each(**cases):
    return pytest.mark.parametrize("convert", cases.values(), ids=cases)


def arrow(values, kind=None):
    return pd.arrays.ArrowExtensionArray(pa.array(list(values), kind))


@each(
    objects=lambda x: x.astype(object),
    decimals=lambda x: x.map(str).map(Decimal),
    fractions=lambda x: x.map(Fraction),
    decimals_and_floats=lambda x: [Decimal(str(v)) if v > 5 else v for v in x],
    arrow_decimals=lambda x: arrow(x.map(str).map(Decimal), pa.decimal128(6, 2)),
    sparse=lambda x: x.astype("Sparse[float]"),
    big_endian=lambda x: x.to_numpy().astype(">f8"),
    long_double=lambda x: x.astype(np.longdouble),
    single=lambda x: x.astype("float32"),
)
def test_numbers_however_held(d, convert):
    held = d.assign(x=convert(d.x))
    assert slope("y ~ x", held) == as_printed(1.29241)
    assert slope("y ~ I(x / 2)", held) == as_printed(2 * 1.29241)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, Decimal("NaN")], ids=repr)
def test_any_mark_of_a_missing_object(d, gap):
    x = pd.Series([gap if i == 2 else v for i, v in enumerate(d.x)], dtype=object)
    assert slope("y ~ x", d.assign(x=x)) == as_printed(1.27173)


def test_an_arrow_nan_is_missing_as_a_null_is(d):
    assert slope("y ~ x", d.assign(x=arrow(without(d, "x", 2).x))) == as_printed(1.27173)


@each_backend
def test_a_boolean_response_is_zero_or_one(d, backend):
    data = backend(d.assign(high=d.y > 20))
    assert slope("high ~ x", data) == as_printed(0.173139)
    assert slope("(y > 20) ~ x", data) == as_printed(0.173139)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("g ~ x", "must be numeric. 'g' holds text"),
        ("C(cl) ~ x", "must be numeric"),
        ("wave ~ x", "wave: it holds complex"),
        ("y ~ wave", "wave: it holds complex"),
        ("y ~ I(x * 1j)", "complex"),
        ("y ~ lists", "lists: its cells hold lists"),
        ("poly(y, 2) ~ x", "several columns"),
        ("y ~ log(g)", "'g' holds text"),
    ],
)
def test_values_that_cannot_be_fitted(d, formula, message):
    with refused(message):
        fit(formula, d.assign(wave=d.x + 1j, lists=[[v] for v in d.x]))


def days(d):
    return pd.Timestamp("2021-03-01") + pd.to_timedelta(d.k, "D")


@each(
    timestamps=lambda day: day,
    seconds=lambda day: day.astype("datetime64[s]"),
    zoned=lambda day: day.dt.tz_localize("Asia/Tokyo"),
    dates=lambda day: day.dt.date,
    durations=lambda day: day - day[0],
    duration_objects=lambda day: (day - day[0]).astype(object),
)
@each_backend
def test_dates_and_durations_are_days(d, convert, backend):
    result = fit("y ~ day", backend(d.assign(day=convert(days(d)))))
    assert result.params["day"] == as_printed(0.0225841)
    assert "Measured in days" in str(result.summary())


def test_arrow_dates_are_days(d):
    assert slope("y ~ day", d.assign(day=arrow(days(d).dt.date))) == as_printed(0.0225841)


@each_backend
def test_nat_is_missing(d, backend):
    dated = backend(without(d.assign(day=days(d)), "day", 2))
    assert slope("y ~ day", dated) == pytest.approx(slope("y ~ k", d.drop(2)))


def test_dates_as_levels_match_in_any_unit(d):
    dated = d.assign(day=pd.Timestamp("2021-03-01") + pd.to_timedelta(d.cl, "D"))
    result = fit("y ~ C(day)", dated)
    assert_same_fit(result, fit("y ~ C(cl)", d))
    assert_close(result.predict({"day": dated.day.dt.date}), result.fittedvalues)


@each_backend
def test_the_hour_is_the_local_one(d, backend):
    time = pd.to_datetime(d.k, unit="h", utc=True).dt.tz_convert("Asia/Tokyo")
    expected = fit("y ~ I((k + 9) % 24)", d)
    assert_same_fit(fit("y ~ time.dt.hour", backend(d.assign(time=time))), expected)


@pytest.mark.parametrize(
    ("spoil", "value"),
    [
        (lambda w: w.mask(w.index == 3, "?"), "'?'"),
        (lambda w: w.mask(w.index < 5, "n.a."), "'n.a.'"),
        (lambda w: w.mask(w.index == 3, "<0.5"), "'<0.5'"),
        (lambda w: w.str.replace(".", ","), "'5,0'"),
        (lambda w: "$" + w, "'$5.0'"),
        (lambda w: w + "%", "'5.0%'"),
    ],
)
@each_backend
def test_numbers_read_as_text_are_refused(d, spoil, value, backend):
    text = spoil(d.w.astype(str))
    with refused("'w'", value, "C(w)"):
        fit("y ~ w", backend(d.assign(w=text)))
    assert fit("y ~ C(w)", backend(d.assign(w=text))).rank == text.nunique()


def test_the_value_that_made_a_column_text_is_named_though_its_row_is_dropped(d):
    with refused("'w'", "'?'"):
        fit("y ~ w", without(d, "y", 3).assign(w=d.w.astype(str).mask(d.index == 3, "?")))


@pytest.mark.parametrize("label", ["a ", " ", "n.a.", "-", "nan"])
def test_a_level_that_is_probably_an_accident(d, label):
    spoilt = d.assign(g=d.g.mask(d.index == 0, label))
    with refused("'g'", repr(label)):
        fit("y ~ g", spoilt)
    assert fit("y ~ C(g)", spoilt).rank == 4


def test_many_dates_as_text_are_refused(d):
    with refused("'day' holds dates as text", "pd.to_datetime"):
        fit("y ~ day", pd.concat([d, d.assign(y=d.x)]).assign(day=[*days(d).astype(str)] * 2))


@each(
    identifiers=lambda d: "id" + d.k.astype(str),
    measurements=lambda d: d.x.astype(str),
    dates=lambda d: days(d).astype(str),
)
def test_text_with_a_level_for_nearly_every_row(d, convert):
    data = pd.concat([d, d.head(3).assign(y=1.0)], ignore_index=True)
    data["t"] = convert(data)
    with refused("t has 24 different values in 27 rows", ". - t"):
        fit("y ~ .", data)
    assert fit("y ~ C(t)", data).rank == fit("y ~ t", data.astype({"t": "category"})).rank == 24


@pytest.mark.parametrize(
    "labels", [["4", "6", "8"], ["Ann", "Nan", "None"], ["+", "-", "0"], ["AA", "Aa", "aa"]]
)
@each_backend
def test_unusual_labels_are_plain_levels(d, labels, backend):
    result = fit("y ~ g", backend(d.assign(g=d.g.map(dict(zip("abc", labels))))))
    assert list(result.params.index[1:]) == [f"g[T.{label}]" for label in labels[1:]]
    assert_same_fit(result, fit("y ~ g", d))


@each(
    ordered=lambda g: pd.Categorical(g, ordered=True),
    dictionary=lambda g: pd.arrays.ArrowExtensionArray(pa.array(list(g)).dictionary_encode()),
    views=lambda g: arrow(g, pa.string_view()),
)
def test_other_holders_of_labels_get_treatment_coding(d, convert):
    means = d.groupby("g").y.mean()
    params = fit("y ~ g", d.assign(g=convert(d.g))).params
    assert_close(params[["g[T.b]", "g[T.c]"]], means[["b", "c"]] - means["a"])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "Int8", "int8[pyarrow]", "float16"])
def test_arithmetic_is_in_float64(d, dtype):
    narrow = d.astype({"k": dtype})
    for square in ("I(k**2)", "I(k * k)", "np.square(k)", "k.pow(2)"):
        params = fit(f"y ~ k + {square}", narrow).params
        assert params.tolist() == as_printed([15.5866, 0.196182, -0.00165331])
    assert slope("y ~ I(50 - k)", narrow) == as_printed(-0.0225841)


@each_backend
def test_large_powers_do_not_overflow(d, backend):
    data = backend(d.assign(pop=d.k * 100_000))
    for cube in ("I(pop**3)", "np.power(pop, 3)", "I(pop * pop * pop)", "I(k**3 * 10**15)"):
        assert slope(f"y ~ 0 + {cube}", data) == as_printed(5.26477e-20)


def test_columns_in_a_list_or_matrix_do_not_overflow(d):
    data = d.assign(pop=d.k * 100_000)
    for cube in ("np.prod([pop, pop, pop], axis=0)", "I(np.c_[pop] ** 3)"):
        assert slope(f"y ~ 0 + {cube}", data) == as_printed(5.26477e-20)


def test_booleans_add_up(d):
    count = (d.x > 5).astype(int) + (d.z > 0)
    assert_same_fit(fit("y ~ I((x > 5) + (z > 0))", d), fit("y ~ n", d.assign(n=count)))


@pytest.mark.parametrize("term", ["C(cl)", "C(cl // 1)", "C(np.minimum(cl, 9))", "C(C(cl))"])
@each_backend
def test_integer_labels_stay_integers(d, term, backend):
    assert fit(f"y ~ {term}", backend(d.astype({"cl": "int8"}))).params.index[1] == f"{term}[T.1]"


@each_backend
def test_long_identifiers_with_gaps_stay_distinct(d, backend):
    data = without(d.assign(id=(d.cl + 10**18).astype("Int64")), "id", 2)
    assert_same_fit(fit("y ~ C(id)", backend(data)), fit("y ~ C(cl)", d.drop(2)))
