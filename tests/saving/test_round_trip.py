"""A saved, pickled or copied fit answers as the original does."""

import copy
import datetime
import json
import math
import pickle
import subprocess
import sys
import zipfile
from collections import defaultdict

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from scipy.special import expit

import esl_linear
from esl_linear import EslLinearError, EslLinearWarning, anova, load, ols
from tests.saving.cases import figures, fits, rows
from tests.support import ROOT, correlated, save_whole

METHODS = ["ols", "ridge", "best_subset", "stepwise", "lasso", "pcr", "pls"]


@pytest.fixture(scope="module")
def every():
    return fits()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fit"


def answers(fit):
    return json.dumps([str(fit.summary()), figures(fit)])


def test_a_new_process_gives_the_same_answers(every, tmp_path):
    for name, fit in every.items():
        save_whole(fit, tmp_path / name)
    script = """if True:
        import json, sys
        from esl_linear import load
        fits = [load(path) for path in sys.argv[1:]]
        summaries = [str(fit.summary()) for fit in fits]
        from tests.saving.cases import figures
        for summary, fit in zip(summaries, fits):
            print(json.dumps([summary, figures(fit)]))
    """
    command = [sys.executable, "-c", script, *(tmp_path / name for name in every)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    assert done.stdout.splitlines() == [answers(fit) for fit in every.values()]


def test_a_loaded_fit_saves_to_the_same_bytes(every, path):
    for fit in every.values():
        fit.save(path)
        first, loaded = path.read_bytes(), load(path)
        loaded.save(path)
        assert type(loaded) is type(fit) and path.read_bytes() == first


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_results_and_models_can_be_copied(every, path, d, clone):
    for name, fit in every.items():
        save_whole(fit, path)
        assert answers(clone(fit)) == answers(clone(load(path))) == answers(fit)
        assert name == "chunked" or clone(fit).resid.equals(fit.resid)
    base = patsy.Treatment("b")  # noqa: F841
    for method in METHODS:
        for data in (d, dd.from_pandas(d, npartitions=2))[: 1 + (method == "ols")]:
            model = getattr(esl_linear, method)("y ~ np.log(w) + x + C(g, base)", data)
            assert str(clone(model).fit().summary()) == str(model.fit().summary())


def test_a_pickle_drops_a_lambda_of_chunks_and_says_so(d):
    model = ols("y ~ x", lambda: [d])
    assert copy.deepcopy(model).fit(cov_type="HC1").nobs == 24
    with pytest.raises(EslLinearError, match="lambda or a local function"):
        pickle.loads(pickle.dumps(model)).fit(cov_type="HC1")


@pytest.mark.parametrize("method", ["ols", "ridge", "stepwise", "lasso", "pcr", "pls"])
def test_thirty_coefficients_take_under_100_kb(method, path):
    for count in (200, 20_000):
        getattr(esl_linear, method)("y ~ .", correlated(count, 29)).fit().save(path)
        assert path.stat().st_size < 100_000


def test_no_rows_are_stored(path):
    data = correlated(5_000, 2)
    fit = ols("y ~ I(x0 - x0[x1 > 0].mean()) + center(x1)", data, weights=data.x0.to_numpy())
    fit.fit(cov_type="cluster", cov_kwds={"groups": np.arange(5_000) // 2}).save(path)
    with zipfile.ZipFile(path) as archive:
        assert sum(member.file_size for member in archive.infolist()) < 20_000


def test_what_needs_the_rows_says_so(every, path):
    every["hc3"].save(path)
    codes = ["resid", "fittedvalues", "leverage", "predict()", "get_prediction()", "hat_matrix()"]
    codes += ["get_influence()", "outlier_test()", "breusch_pagan()", "reset()", "model.exog"]
    for code in codes:
        with pytest.raises(EslLinearError, match="a saved fit holds none"):
            eval(f"fit.{code}", {"fit": load(path)})


def test_loaded_fits_can_be_compared(tmp_path, d):
    pair = [ols(formula, d).fit() for formula in ("y ~ x", "y ~ x + g")]
    for number, fit in enumerate(pair):
        fit.save(tmp_path / str(number))
    assert anova(load(tmp_path / "0"), load(tmp_path / "1")).equals(anova(*pair))


def test_an_aliased_fit_keeps_its_gaps(d, path):
    with pytest.warns(EslLinearWarning, match="Aliased"):
        fit = ols("y ~ x + I(2 * x) + z", d).fit()
    fit.save(path)
    assert load(path).aliased == ["I(2 * x)"] and str(load(path).summary()) == str(fit.summary())


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("I(bmi * value)", np.float32(0.1)),
        ("bmi.clip(25, value)", math.inf),
        ("band.isin(value)", {"low"}),
        ("age.isin(value)", range(30, 50)),
        ("age.isin(value)", range(50, 200_000)),
        ("band.isin(value)", np.array(["mid"], object)),
        ("sex.map(value)", {1: 0.5, 2: 3}),
        ("band.map(value)", pd.Series({"low": 1, "mid": 2, "high": 7})),
        ("I(day > value)", datetime.datetime(2020, 4, 1, 12)),
        ("I(day > value)", np.datetime64("2020-04-01")),
        ("I(day + value)", datetime.timedelta(hours=5)),
        ("value(bmi)", np.cbrt),
        ("value.sqrt(bmi)", np),
        ("C(band, value)", patsy.Helmert()),
        ("C(day.dt.month) + band.str.upper() + np.where(bp > 90, bmi, value)", 0),
    ],
)
def test_captured_constants_are_kept(path, term, value):
    data = rows()
    fit = ols(f"target ~ {term}", data).fit()
    fit.save(path)
    assert load(path).predict(data).equals(fit.predict(data))


@pytest.mark.parametrize(
    ("term", "value"),
    [
        ("value(x)", expit),
        ("value(x)", lambda x: x**3),
        ("value.cut(x, [-9, 5, 99])", pd),
        ("I(x * value.tau)", math),
        ("g.map(value)", defaultdict(lambda: 7.0, a=1.0)),
    ],
)
def test_other_names_come_through_the_namespace(d, path, term, value):
    fit = ols(f"y ~ {term}", d).fit()
    fit.save(path)
    with pytest.raises(EslLinearError, match=r"namespace=\{'value': value\}"):
        load(path)
    assert load(path, namespace={"value": value}).predict(d).equals(fit.predict(d))


def test_numpy_beyond_its_element_wise_functions_must_be_passed(d, path):
    fit = ols("y ~ np.interp(x, [0, 5, 20], [0, 4, 5])", d).fit()
    fit.save(path)
    with pytest.raises(EslLinearError, match=r"namespace=\{'np': np\}"):
        load(path)
    assert load(path, namespace={"np": np}).predict(d).equals(fit.predict(d))


def test_a_formula_that_could_not_be_loaded_is_not_saved(d, path):
    with pytest.raises(EslLinearError, match="cannot be saved safely"):
        ols("y ~ x.map(lambda v: v * v)", d).fit().save(path)
    assert not path.exists()
