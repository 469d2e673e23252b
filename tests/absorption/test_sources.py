"""An absorbed fit is the same from chunks, from Dask and from a file."""

import pickle
import tracemalloc

import dask.dataframe as dd
import pytest

from esl_linear import load, ols
from tests.absorption.support import assert_equal, panel

FORMULA = "y ~ x + z + g | worker + firm + year"
OPTIONS = [
    {},
    {"cov_type": "HC1"},
    {"cov_type": "HC3"},
    {"cov_type": "cluster", "cov_kwds": {"groups": "worker"}},
    {"cov_type": "cluster", "cov_kwds": {"groups": ["worker", "shift"]}},
]


@pytest.fixture(scope="module")
def frame():
    """Levels span the chunks, and some are singletons."""
    return panel(1, workers=30, present=0.6).sample(frac=1, random_state=0).reset_index(drop=True)


def in_chunks(frame):
    return lambda: (frame[start : start + 17] for start in range(0, len(frame), 17))


def in_dask(frame):
    return dd.from_pandas(frame, npartitions=3)


def assert_same(fit, expected, new):
    assert_equal(fit.coef_table(), expected.coef_table())
    for name in ("nobs", "n_dropped", "df_resid", "rsquared", "rsquared_within", "fvalue", "aic"):
        assert_equal(getattr(fit, name), getattr(expected, name))
    assert_equal(fit.predict(new), expected.predict(new))
    for name, effects in expected.fixed_effects().items():
        assert list(fit.fixed_effects()[name].index) == list(effects.index)
        assert_equal(fit.fixed_effects()[name], effects)


@pytest.mark.parametrize("source", [in_chunks, in_dask])
@pytest.mark.parametrize("weights", [None, "w"])
def test_chunks_and_dask(frame, source, weights):
    model, whole = (ols(FORMULA, data, weights=weights) for data in (source(frame), frame))
    used = frame.loc[whole.fit().resid.index]
    assert len(used) < len(frame)
    assert_same(model.fit(), whole.fit(), used)
    for options in OPTIONS[1:]:
        assert_equal(model.fit(**options).coef_table(), whole.fit(**options).coef_table())


def test_memory_grows_with_the_levels_and_not_the_rows():
    chunk = panel(workers=400, years=10, firms=30).assign(worker=lambda d: d.index // 10)

    def peak(chunks):
        tracemalloc.start()
        ols("y ~ x | worker + firm", lambda: (chunk for _ in range(chunks))).fit(cov_type="HC1")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(80) < 1.5 * peak(20)


def test_predictions_for_chunks_and_dask(frame):
    fit = ols(FORMULA, frame, singletons="keep").fit()
    assert_equal(fit.predict(in_dask(frame)).compute(), fit.fittedvalues)
    assert_equal([y for part in fit.predict(in_chunks(frame)) for y in part], fit.fittedvalues)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x | worker + region^year"])
@pytest.mark.parametrize("options", [OPTIONS[0], OPTIONS[4]])
def test_a_saved_or_pickled_fit(frame, formula, options, tmp_path):
    fit = ols(formula, frame).fit(**options)
    fit.save(tmp_path / "fit", fixed_effects=True)
    for restored in (load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert_same(restored, fit, frame.loc[fit.resid.index])
        assert str(restored.summary()) == str(fit.summary())
