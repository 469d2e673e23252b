"""A saved fit gives nobody away, and always opens."""

import io
import json
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import EslLinearError, load, ols
from tests.formula.design.support import refused, warned
from tests.saving.cases import changed_rows
from tests.support import ROOT, assert_close, save_whole

PEOPLE = 53  # a count that no other dimension has
FORMULAS = [
    "y ~ x + g",
    "y ~ x + g + alone",
    "y ~ x | person",
    "y ~ x + born | person + g",
    "y ~ x * g + np.log(x) | person:g",
    "y ~ x + person.str.endswith('7')",
]
OPTIONS = [{}, {"cov_type": "HC1"}, {"cluster": "person"}, {"cov_type": "CR2", "cluster": "person"}]


def people(seed, each):
    rng = np.random.default_rng(seed)
    who = np.repeat(np.arange(PEOPLE), each)
    levels = pd.Categorical(rng.choice(["a", "b"], len(who)), ["a", "secret-level", "b"])
    columns = {"x": rng.normal(2, 1, len(who)), "y": rng.normal(size=len(who)), "g": levels}
    frame = pd.DataFrame(columns).assign(
        person=[f"secret-{i}" for i in who], born=1950 + who, alone=np.arange(len(who)) == 3
    )
    return frame.set_axis([f"secret-row-{i}" for i in frame.index])


def contents(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return members.pop("fit.json").decode(), [np.load(io.BytesIO(m)) for m in members.values()]


@settings(max_examples=30)
@given(st.integers(0, 99), st.sampled_from(FORMULAS), st.sampled_from(OPTIONS))
def test_nothing_in_a_file_is_about_one_row_or_cluster(tmp_path_factory, seed, formula, options):
    path, data = tmp_path_factory.mktemp("files") / "fit", people(seed, 4)
    with warnings.catch_warnings(action="ignore"):
        ols(formula, data).fit(**options).save(path)
    text, arrays = contents(path)
    assert "secret" not in text and all(array.dtype.kind in "fib" for array in arrays)
    assert max(size for array in arrays for size in array.shape) < 10


LABELS = st.sampled_from(
    [
        lambda n: [(i % 3, f"p{i}") for i in n],
        lambda n: pd.to_datetime(n, unit="D").tz_localize(tz.gettz("Europe/Paris")),
        lambda n: pd.to_datetime(100 * n, unit="D").tz_localize("America/New_York"),
        lambda n: pd.to_datetime(n, unit="D").tz_localize(tz.tzoffset("JST", 32400)),
        lambda n: pd.to_datetime(31 * n, unit="D").to_period("M"),
        lambda n: pd.to_timedelta(n, unit="h"),
        lambda n: pd.cut(n, 6),
        lambda n: [frozenset({int(i)}) for i in n],
        lambda n: [bytes([97 + i]) for i in n],
        lambda n: n / 4,
    ]
)


@settings(max_examples=40)
@given(LABELS, st.sampled_from(["y ~ x | k", "y ~ x + C(k)", "y ~ x | k:g"]))
def test_what_save_accepts_load_opens(tmp_path_factory, labels, formula):
    path, data = tmp_path_factory.mktemp("files") / "fit", people(0, 2)
    data["k"] = pd.Series(labels(np.arange(len(data)) % 6)).array
    path.write_text("the older file")
    try:
        fit = ols(formula, data).fit()
        save_whole(fit, path)
    except EslLinearError:
        assert path.read_text() == "the older file"
        return
    loaded = load(path)
    assert str(loaded.summary()) == str(fit.summary())
    assert_close(loaded.predict(data), fit.predict(data), rtol=1e-12)


def test_absorbed_levels_are_kept_only_on_request(tmp_path):
    data, path = people(0, 4), tmp_path / "fit"
    with warned("Aliased: 'born'"):
        fit = ols("y ~ x + born | person", data).fit()
    fit.save(path)
    loaded = load(path)
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.design_matrix(data).equals(fit.design_matrix(data))
    for use in (loaded.predict, loaded.evaluate, lambda _: loaded.fixed_effects()):
        with refused("fixed_effects=True"):
            use(data)
    fit.save(path, fixed_effects=True)
    assert_close(load(path).predict(data), fit.predict(data))
    (effects,) = [array for array in contents(path)[1] if array.shape == (4, PEOPLE)][:1]
    assert not effects[1].any()  # each person's mean of x
    with refused("absorbs no fixed effects"):
        ols("y ~ x", data).fit().save(path, fixed_effects=True)


@pytest.mark.parametrize("each", [1, 3])
def test_cr2_after_load_is_exact_for_coefficients_and_cautious_for_the_rest(tmp_path, each):
    fit = ols("y ~ x * g", people(1, each)).fit(cov_type="CR2", cluster="person")
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    rows = np.random.default_rng(0).normal(size=(50, 4))
    bound, exact = loaded.t_test(rows), fit.t_test(rows)
    assert (bound.df_denom <= exact.df_denom).all() and (bound.df_denom >= 1).all()
    assert "cautious" in str(bound) and "cautious" not in str(loaded.t_test("x = 1"))
    with warned("cautious"):
        assert loaded.f_test(rows[:2]).df_denom <= fit.f_test(rows[:2]).df_denom
    prediction = loaded.get_prediction(people(1, each))
    for read in bound.conf_int, bound.summary_frame, lambda: bound.pvalue, prediction.summary_frame:
        with warned("cautious"):
            read()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Paris", "dateutil/Asia/Tokyo"])
def test_means_of_zoned_days_after_load(d, tmp_path, zone):
    d["day"] = pd.to_datetime(90 * d.t, unit="D", origin="2024-01-01").dt.tz_localize(zone)
    fit = ols("y ~ C(day) + h", d).fit()
    fit.save(tmp_path / "fit")
    for name in ("day", "h"):
        assert str(load(tmp_path / "fit").marginal_means(name)) == str(fit.marginal_means(name))


def test_a_read_only_file_stays(d, tmp_path):
    path = tmp_path / "fit"
    path.write_text("older")
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        ols("y ~ x", d).fit().save(path)
    assert path.read_text() == "older" and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("name", ["either", "zoned"])
def test_format_2_files_whose_spelling_has_changed(name):
    folder = ROOT / "tests" / "saving" / "version_2_more"
    fit, expected = load(folder / f"{name}.fit"), json.loads((folder / "figures.json").read_text())
    assert_close(fit.predict(changed_rows()), expected[name], rtol=1e-12)
    assert name != "either" or fit.model.formula == "target ~ bp + I(a | b) + np.log(bmi)"
    assert name != "zoned" or len(fit.marginal_means("when").summary_frame()) == 3
