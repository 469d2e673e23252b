"""What must not change a fit: the path, the blocks, the order of rows, units and offsets."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esl_linear import anova, ols
from esl_linear._data import reduction, table
from tests.support import assert_close, correlated

FORMULAS = [
    "y ~ x0 + x1 + x2",
    "y ~ x0 * g + x1",
    "y ~ x0 + many",
    "y ~ 0 + many + x0",
    "y ~ 0 + x0",
    "y ~ 0 + g:many + x0",
]


def sample(rows=600):
    rng = np.random.default_rng(3)
    # Eighths, so that adding a large offset rounds nothing.
    return (np.round(correlated(rows, 3) * 8) / 8).assign(
        g=rng.choice(list("abc"), rows),
        many=rng.choice(list("ABCDEFGHIJKL"), rows),
        w=rng.uniform(0.1, 3, rows),
    )


DATA = sample()


@pytest.fixture
def paths(monkeypatch):
    """A list that receives the name of each path that makes moments."""
    taken = []

    def watch(path, name):
        original = getattr(reduction, name)

        def watched(*args, **options):
            factor = original(*args, **options)
            if factor is not None:
                taken.append(path)
            return factor

        monkeypatch.setattr(reduction, name, watched)

    for path in ("fast", "careful"):
        watch(path, f"{path}_moments")
        watch(path, f"_{path}_moments_by_level")
    watch("careful", "exact_moments")
    return taken


def force(monkeypatch, path):
    monkeypatch.setattr(reduction, "SMALL_CELLS", {"fast": 0, "careful": math.inf}[path])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_fast_and_careful_paths_agree(monkeypatch, paths, formula, weights):
    data = sample(20_000)
    data.loc[::97, "x0"] = np.nan
    force(monkeypatch, "careful")
    careful = ols(formula, data, weights=weights).fit()
    force(monkeypatch, "fast")
    fast = ols(formula, data, weights=weights).fit()
    assert paths == ["careful", "fast"]
    assert_close(fast.zscores, careful.zscores, rtol=1e-10, atol=1e-10)
    for name in ("bse", "rss", "rsquared", "fvalue", "llf", "fittedvalues", "leverage"):
        assert_close(getattr(fast, name), getattr(careful, name), rtol=1e-10)
    assert_close(anova(fast)["sum_sq"], anova(careful)["sum_sq"], rtol=1e-9)


def test_large_correlated_data_take_the_fast_path(paths):
    data = correlated(30_000, 20)
    fit = ols("y ~ .", data).fit()
    assert paths == ["fast"]
    centred = data - data.mean()
    slopes = np.linalg.lstsq(centred.drop(columns="y"), centred["y"], rcond=None)[0]
    assert_close(fit.params.iloc[1:], slopes, rtol=1e-10)


def test_large_ill_conditioned_data_take_the_careful_path(paths):
    rng = np.random.default_rng(4)
    data = np.round(correlated(30_000, 20) * 8) / 8
    gap = rng.integers(-8, 9, len(data)) / 2**26
    fit = ols("y ~ .", data.assign(near=data["x0"] + gap)).fit()
    assert paths == ["careful"]
    # The same span, from columns that are far from collinear.
    easy = ols("y ~ .", data.assign(near=gap)).fit()
    assert_close(fit.zscores.iloc[2:], easy.zscores.iloc[2:], rtol=1e-9)
    assert_close(fit.rss, easy.rss, rtol=1e-10)


@pytest.mark.parametrize("rows", [1, 7, 128, 599])
@pytest.mark.parametrize("path", ["fast", "careful"])
@pytest.mark.parametrize("formula", FORMULAS[1:3])
def test_block_size_changes_nothing(monkeypatch, formula, path, rows):
    force(monkeypatch, path)
    whole = ols(formula, DATA, weights="w").fit()
    expected = {name: getattr(whole, name) for name in ("zscores", "resid", "leverage")}
    for module in (table, reduction):
        monkeypatch.setattr(module, "BLOCK_ROWS", rows)
    blocked = ols(formula, DATA, weights="w").fit()
    for name, values in expected.items():
        assert_close(getattr(blocked, name), values, rtol=1e-10, atol=1e-10)


@given(st.sampled_from(FORMULAS), st.integers(0, 2**32 - 1))
def test_row_order_changes_nothing(formula, seed):
    fit = ols(formula, DATA, weights="w").fit()
    shuffled = ols(formula, DATA.sample(frac=1, random_state=seed), weights="w").fit()
    assert_close(shuffled.zscores, fit.zscores, rtol=1e-11)
    assert_close(shuffled.resid.sort_index(), fit.resid, atol=1e-10)


@given(st.sampled_from(FORMULAS), st.tuples(*[st.integers(-30, 30)] * 4))
def test_units_change_no_z_score(formula, powers):
    columns = zip(["y", "x0", "x1", "w"], powers)
    scaled = DATA.assign(**{name: DATA[name] * 10.0**power for name, power in columns})
    fit, other = (ols(formula, data, weights="w").fit() for data in (DATA, scaled))
    assert_close(other.zscores, fit.zscores, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9, -1e12])
@pytest.mark.parametrize("path", ["fast", "careful"])
def test_an_offset_changes_only_the_intercept(monkeypatch, paths, path, offset):
    force(monkeypatch, path)
    fit = ols("y ~ x0 + x1 + g", DATA).fit()
    moved = ols("y ~ x0 + x1 + g", DATA.assign(x0=DATA["x0"] + offset, y=DATA["y"] + offset)).fit()
    assert paths == [path, path]
    assert_close(moved.zscores.iloc[1:], fit.zscores.iloc[1:], rtol=1e-11)
    assert_close(moved.resid, fit.resid, atol=1e-11)
    intercept = fit.params["Intercept"] + offset * (1 - fit.params["x0"])
    assert_close(moved.params["Intercept"], intercept, rtol=1e-11)


def test_an_offset_with_no_intercept_takes_the_careful_path(monkeypatch, paths):
    force(monkeypatch, "fast")
    fit = ols("y ~ 0 + x0 + two", DATA.assign(y=DATA["y"] + 2**40, two=2)).fit()
    assert paths[-1] == "careful"
    assert_close(fit.zscores["x0"], ols("y ~ x0", DATA).fit().zscores["x0"], rtol=1e-11)


@pytest.mark.parametrize("offset", [10, 2000, 10**6])
def test_an_offset_changes_only_lower_order_terms(offset):
    formula, unchanged = "y ~ x0 * x1 + I(x0 ** 2) + x2", ["x0:x1", "I(x0 ** 2)", "x2"]
    fit, moved = (ols(formula, DATA.assign(x0=DATA["x0"] + by)).fit() for by in (0, offset))
    assert_close(moved.zscores[unchanged], fit.zscores[unchanged], rtol=1e-9)
    assert_close(moved.rss, fit.rss, rtol=1e-11)
    assert_close(moved.params["x1"], fit.params["x1"] - offset * fit.params["x0:x1"], rtol=1e-9)
