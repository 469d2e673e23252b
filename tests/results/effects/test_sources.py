"""Effects from saved fits, chunks and other tables, and what they cost."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, load, ols
from tests.data.support import as_dask, awkward, cut
from tests.results.effects.support import assert_same, mean_prediction, values
from tests.saving.cases import rows
from tests.support import ROOT, assert_close, correlated

FORMULA = "y ~ center(x) * g + I(x**2) + log(z + 5) + C(k)"
QUESTIONS = [
    lambda fit: fit.marginal_means("g", by="k"),
    lambda fit: fit.marginal_means("g", weights="observed"),
    lambda fit: fit.marginal_effects(),
    lambda fit: fit.marginal_effects(["x", "k"], by="g"),
]


@pytest.mark.parametrize("source", ["chunks", "dask", "polars"])
def test_other_sources_give_the_same(source):
    frame = awkward()
    chunks = cut(frame, [13, 40, 50, 90])
    if source == "polars":
        columns = frame.astype(object).where(frame.notna(), None).to_dict("list")
        data = pytest.importorskip("polars").DataFrame(columns)
    else:
        data = as_dask(chunks) if source == "dask" else lambda: chunks
    ours, whole = (ols(FORMULA, table, weights="w").fit(cov_type="HC1") for table in (data, frame))
    for ask in QUESTIONS:
        assert_same(ask(ours), ask(whole))


def test_a_question_takes_at_most_one_pass():
    passes = []

    def chunks():
        passes.append(1)
        return cut(awkward(), [60])

    fit = ols(FORMULA, chunks).fit()
    for ask, most in zip(QUESTIONS, [0, 1, 1, 1]):
        passes.clear()
        ask(fit).summary()
        assert len(passes) <= most


def test_equal_weights_need_no_rows(tmp_path):
    fit = ols(FORMULA, awkward(), weights="w").fit(cov_type="HC3")
    fit.save(tmp_path / "model.fit")
    loaded = load(tmp_path / "model.fit")
    assert_same(loaded.marginal_means("g").compare(), fit.marginal_means("g").compare())
    assert_same(*(f.delta_method(lambda b: b.iloc[1] / b.iloc[2]) for f in (loaded, fit)))
    for ask in QUESTIONS[1:]:
        with pytest.raises(EslLinearError, match="rows"):
            ask(loaded)


@pytest.mark.parametrize("name", ["hc3", "cluster", "constrained", "chunked", "ridge", "lasso"])
def test_means_of_a_fit_in_the_first_format(name):
    fit = load(ROOT / "tests" / "saving" / "version_1" / f"{name}.fit")
    expected = [mean_prediction(fit, rows(), band=band) for band in ("high", "low", "mid")]
    assert_close(values(fit.marginal_means("band")), expected)


def test_a_grid_of_thirty_billion_cells_is_not_built():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"f{j}": rng.choice(list("abcde"), 500) for j in range(15)})
    terms = " + ".join(f"C({name}, Sum)" for name in frame)
    fit = ols(f"y ~ {terms} + C(f1, Sum):C(f2, Sum)", frame.assign(y=rng.normal(size=500))).fit()
    effects = fit.params.iloc[1:5].tolist()
    expected = fit.params["Intercept"] + np.array([*effects, -sum(effects)])
    assert_close(values(fit.marginal_means("f0")), expected)


def test_averages_hold_no_design_matrix():
    frame = correlated(200_000, 2).assign(g=np.arange(200_000) % 50)
    fit = ols("y ~ x0 * C(g) + I(x1**2)", frame).fit()
    tracemalloc.start()
    try:
        fit.marginal_effects()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * len(frame) * len(fit.params) / 4
