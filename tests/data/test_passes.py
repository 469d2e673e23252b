"""How often the rows are read, as the manual states it, and what is refused."""

import copy
import gc
import re
import weakref

import numpy as np
import pandas as pd
import pytest

import esl_linear
from esl_linear import EslLinearError, anova, cross_validate, ols, ridge
from tests.data.support import as_dask, awkward
from tests.support import ROOT

MANUAL = (ROOT / "docs" / "large-data.md").read_text(encoding="utf-8")


def stated(heading):
    """Each piece of code in the manual's table under a heading, with its number of passes."""
    table = MANUAL.split(f"| {heading} | Passes |")[1].split("\n\n")[0]
    rows = re.findall(r"^\|(.*)\| (\d) \|$", table, re.MULTILINE)
    found = [(code, int(count)) for row, count in rows for code in re.findall("`(.*?)`", row)]
    assert found
    return found


class Counted:
    def __init__(self):
        self.passes, self.frame = 0, awkward().dropna()

    def __call__(self):
        self.passes += 1
        return [self.frame[:50], self.frame[50:]]


def halves(frame):
    return lambda: [frame[:12], frame[12:]]


@pytest.mark.parametrize(("formula", "count"), stated("Making the model"))
def test_passes_to_make_a_model(formula, count):
    source = Counted()
    ols(formula, source)
    assert source.passes == count


@pytest.mark.parametrize(("code", "count"), stated("After that"))
def test_passes_after_that(code, count):
    source = Counted()
    model, tuned = ols("y ~ x + z", source), ridge("y ~ x + z", source)
    small, spline = ols("y ~ x", source).fit(), ols("y ~ bs(x, knots=[5])", source).fit()
    names = {"model": model, "fit": model.fit(), "tuned": tuned, "data": source}
    source.passes = 0
    eval(code, {**vars(esl_linear), **names, "small": small, "spline": spline})
    assert source.passes == count


def test_a_second_summary_reads_nothing():
    fit = ols("y ~ x", source := Counted()).fit()
    assert str(fit.summary()) == str(fit.summary()) == str(copy.deepcopy(fit).summary())
    assert source.passes == 2


def test_chunks_are_let_go(d):
    alive, most = [], []

    def chunks():
        for _ in range(5):
            gc.collect(0)
            most.append(sum(ref() is not None for ref in alive))
            alive.append(weakref.ref(values := d.x.to_numpy(copy=True)))
            yield pd.DataFrame({"x": values, "y": d.y}, copy=False)

    fit = ols("y ~ center(x)", chunks).fit(cov_type="HAC", cov_kwds={"maxlags": 2})
    assert fit.nobs == 120 and max(most) <= 2


def demeaned(x):
    return x - x.mean()


@pytest.mark.parametrize(
    "term",
    [
        *("I(x - x.mean())", "I(x / np.max(x))", "x.rank()", "x.cumsum()", "x.shift(1)"),
        *("bs(x, df=5)", "cr(x, df=4)", "cr(x, knots=[5], constraints='center')", "demeaned(x)"),
        *("bs(x, knots=x.quantile([0.5]))", "pd.qcut(x, 2)", "pd.cut(x, 3)"),
        *("x.groupby(g).transform('mean')", "x.fillna(x.median())"),
    ],
)
def test_a_term_that_needs_all_rows_is_refused(d, term):
    with pytest.raises(EslLinearError, match="cannot be computed chunk by chunk"):
        ols(f"y ~ {term}", halves(d))


def test_codes_of_categories_are_refused(d):
    chunks = [d[d.g != level].astype({"g": "category"}) for level in "ac"]
    with pytest.raises(EslLinearError, match="number its categories"):
        ols("y ~ g.cat.codes", lambda: chunks)


def test_a_lag_fitted_in_memory_is_refused_on_chunks(d):
    fit = ols("y ~ x.shift(1).fillna(0)", d).fit()
    for use in (fit.evaluate, lambda data: list(fit.predict(data))):
        with pytest.raises(EslLinearError, match="neighbouring rows"):
            use(halves(d))


def test_one_shot_iterators_are_refused(d):
    chunks = iter([d[:12], d[12:]])
    for data in (chunks, [d[:12], d[12:]], lambda: chunks):
        with pytest.raises(EslLinearError, match="works only once"):
            ols("y ~ x", data)
    with pytest.raises(EslLinearError, match="works only once"):
        ols("y ~ x + g", lambda: (chunk for chunk in chunks))


@pytest.mark.parametrize(
    ("change", "how"),
    [
        (lambda d: d[:-1], "24 rows became 23"),
        (lambda d: d[::-1], "order differ"),
        (lambda d: d.assign(x=d.x.mask(d.index == 3, np.nextafter(d.x, 99))), "values"),
        (lambda d: d.assign(x=-d.x, y=-d.y), "values"),
        (lambda d: d.assign(x=d.y, y=d.x), "values"),
        (lambda d: d.assign(g=d.g.replace({"a": "b", "b": "a"})), "values"),
        (lambda d: d.assign(w=2 * d.w), "values"),
    ],
)
def test_rows_that_change_between_passes_are_refused(d, change, how):
    frames = [d]
    fit = ols("y ~ x + g", lambda: frames, weights="w").fit()
    frames[0] = change(d)
    with pytest.raises(EslLinearError, match=f"changed between two passes.*{how}"):
        fit.summary()


def test_a_new_level_in_a_later_pass_is_refused(d):
    versions = iter([d, d.assign(g=d.g.replace("a", "new"))])
    with pytest.raises(EslLinearError, match="changed between two passes"):
        ols("y ~ g", lambda: [next(versions)])


@pytest.mark.parametrize(
    ("formula", "second", "message"),
    [
        ("y ~ x", lambda d: d.astype({"x": str}), "'x' has one type in some chunks"),
        ("y ~ C(cl)", lambda d: d.astype({"cl": str}), "'cl' has one type in some chunks"),
        ("y ~ cl.astype(str)", lambda d: d.astype({"cl": float}), "would count as two"),
        ("y ~ x", lambda d: d.drop(columns="x"), "chunk 1: The data have no column 'x'"),
        ("y ~ .", lambda d: d.assign(extra=1), "Chunk 1 has columns that the first lacks"),
        ("y ~ x", lambda d: d.assign(x=np.inf), "infinite in row 0 of chunk 1"),
        ("y ~ C(g, levels=['a', 'b', 'c'])", lambda d: d.assign(g="q"), "'q'"),
    ],
)
def test_chunks_that_disagree_are_refused(d, formula, second, message):
    with pytest.raises(EslLinearError, match=message):
        ols(formula, lambda: [d, second(d)])


def test_labels_that_change_type_are_refused(d):
    model = ols("y ~ x", lambda: [d, d.astype({"cl": str})])
    with pytest.raises(EslLinearError, match="numbers in some chunks and text in others"):
        model.fit(cov_type="cluster", cov_kwds={"groups": "cl"})
    with pytest.raises(EslLinearError, match="numbers in some chunks and text in others"):
        cross_validate(model, folds="cl")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda d: lambda: [], "gave no chunks"),
        (lambda d: lambda: [d[:0]], "no rows"),
        (lambda d: lambda: [d.assign(x=np.nan)], "No rows are left"),
        (lambda d: lambda: d, "iterable of frames, not a DataFrame"),
        (lambda d: lambda: ["rows.csv"], "Read the file first"),
        (lambda d: as_dask([d]).x, "Pass a Dask DataFrame"),
    ],
)
def test_sources_without_rows_are_refused(d, source, message):
    with pytest.raises(EslLinearError, match=message):
        ols("y ~ x", source(d))


def test_missing_values_may_be_refused(d):
    with pytest.raises(EslLinearError, match="row 20 of chunk 1"):
        ols("y ~ x", halves(d.assign(x=d.x.mask(d.index == 20))), missing="raise")


def test_vectors_cannot_be_matched_to_chunks(d):
    model = ols("y ~ x", halves(d))
    for call in (
        lambda: ols("y ~ x", halves(d), weights=d.w),
        lambda: model.fit(cov_type="cluster", cov_kwds={"groups": d.cl}),
        lambda: cross_validate(model, folds=d.cl),
    ):
        with pytest.raises(EslLinearError, match="must be the name of a column"):
            call()


def test_a_vector_of_the_callers_is_not_reused_for_each_chunk(d):
    offset = np.arange(12.0)  # noqa: F841
    with pytest.raises(EslLinearError, match="chunk by chunk"):
        ols("y ~ I(x + offset)", halves(d))


@pytest.mark.parametrize(
    "code",
    [
        *("resid", "fittedvalues", "leverage", "predict()", "get_prediction()", "hat_matrix()"),
        *("resid_cov()", "get_influence()", "outlier_test()", "plot_diagnostics()"),
        *("plot_partial('x')", "model.exog", "model.endog"),
    ],
)
def test_results_for_each_row_say_what_to_use(d, code):
    with pytest.raises(EslLinearError, match=r"Use predict\(data\)"):
        eval(f"fit.{code}", {"fit": ols("y ~ x", halves(d)).fit()})


def test_anova_keeps_its_checks(d):
    def fit(formula, frame=d, **options):
        return ols(formula, halves(frame), **options).fit()

    large = fit("y ~ x + z", d[:-1])
    for small, message in [
        (fit("y ~ x"), "different rows"),
        (fit("y ~ x", d[1:]), "different rows"),
        (fit("y ~ x", d[:-1].assign(x=d.k)), "different rows"),
        (fit("w ~ x", d[:-1]), "different responses"),
        (fit("y ~ x", d[:-1], weights="w"), "different weights"),
        (fit("y ~ k", d[:-1]), "not nested"),
    ]:
        with pytest.raises(EslLinearError, match=message):
            anova(small, large)
