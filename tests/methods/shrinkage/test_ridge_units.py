"""Ridge's standard errors with ``unit=``, against fits that leave out each unit in turn."""

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl
from tests.support import words


def panel(units=12, count=90, columns=4):
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.arange(count) % units)
    x = rng.normal(size=(count, columns)) + rng.normal(size=(units, columns))[ids] + 3
    y = x[:, 0] + 2 * rng.normal(size=units)[ids] + rng.normal(size=count)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, id=ids, w=rng.uniform(1, 3, count))


def jackknife(data, lam, weights=None, keep=()):
    x = data.filter(like="x")
    w = data[weights].to_numpy() if weights else np.ones(len(data))
    variances = np.average((x - np.average(x, 0, w)) ** 2, 0, w)
    penalty = np.diag([0, *lam * variances * ~x.columns.isin(keep)])
    z = np.column_stack([np.ones(len(x)), x])
    estimates = []
    for unit in data["id"].unique():
        weighted = z.T * w * (data["id"] != unit).to_numpy()
        estimates.append(np.linalg.solve(weighted @ z + penalty, weighted @ data["y"].to_numpy()))
    return (len(estimates) - 1) * np.cov(np.transpose(estimates), ddof=0)


@pytest.mark.parametrize("lam", [0.1, 30, 1e6])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "keep": ["x1"]}])
@pytest.mark.parametrize("shape", [(12, 90, 4), (8, 24, 40), (3, 900, 2)])
def test_the_covariance_is_that_of_leaving_out_each_unit(shape, options, lam):
    data = panel(*shape)
    fit = esl.ridge("y ~ . - w", data, unit="id", **options).fit(lam=lam)
    expected = jackknife(data, lam, **options)
    scale = np.outer(fit.bse, fit.bse)
    np.testing.assert_allclose(fit.cov_params() / scale, expected / scale, atol=1e-7)


def test_among_very_many_units_small_leverages_are_ignored_and_large_ones_are_not():
    data = panel(700, 1400)
    data.loc[data["id"] == 0, "x1"] += 40
    fit = esl.ridge("y ~ . - w", data, unit="id").fit(lam=5)
    np.testing.assert_allclose(fit.bse, np.diag(jackknife(data, 5)) ** 0.5, rtol=0.02)


def test_chunks_that_divide_the_units_give_the_same_standard_errors():
    dd = pytest.importorskip("dask.dataframe")
    data = panel()
    fit = esl.ridge("y ~ . - w", dd.from_pandas(data, npartitions=4), unit="id").fit(lam=5)
    np.testing.assert_allclose(fit.bse, np.diag(jackknife(data, 5)) ** 0.5, rtol=1e-9)


@pytest.mark.parametrize("options", [{}, {"lam": 0}, {"lam": 5, "inference": "textbook"}])
def test_a_saved_fit_keeps_its_clusters(tmp_path, options):
    data = panel()
    fit = esl.ridge("y ~ . - w", data, unit="id").fit(**options)
    fit.save(tmp_path / "ridge")
    loaded = esl.load(tmp_path / "ridge")
    assert "12 clusters (by id)" in words(fit.summary())
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.cov_params(), fit.cov_params())


@pytest.mark.parametrize("lam", [0, 5])
def test_an_explicit_covariance_takes_the_rows_as_independent(tmp_path, lam):
    data = panel()
    fit = esl.ridge("y ~ x0 + x1", data, unit="id").fit(lam=lam, cov_type="sampling")
    pd.testing.assert_series_equal(fit.bse, esl.ridge("y ~ x0 + x1", data).fit(lam=lam).bse)
    fit.save(tmp_path / "ridge")
    summary = words(esl.load(tmp_path / "ridge").summary())
    assert not lam or "treat the rows of each 'id' as independent" in summary


def test_a_kept_column_of_one_unit_has_no_standard_error_until_it_is_penalised():
    data = panel().assign(treated=lambda d: 1.0 * (d["id"] == 0))
    with pytest.warns(UserWarning, match="'treated' is NaN: one unit alone determines it"):
        fit = esl.ridge("y ~ x0 + treated", data, unit="id", keep="treated").fit(lam=5)
    assert fit.bse.isna().tolist() == [False, False, True]
    assert esl.ridge("y ~ x0 + treated", data, unit="id").fit(lam=5).bse.notna().all()


def test_the_bootstrap_keeps_draws_that_have_a_single_unit():
    fit = esl.ridge("y ~ x0 + x1", panel(units=2), unit="id").fit(lam=5)
    assert fit.bootstrap(20, seed=0).params.notna().all(axis=None)
