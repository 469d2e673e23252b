"""Absorbed levels of every type come back from a file, and damage to them is refused."""

import datetime
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, load, ols
from tests.saving.editing import npy, pack, unpack

DAYS = pd.date_range("2020-03-27", periods=4)
LABELS = {
    "ints": [3, -1, 7, 0],
    "floats": [0.5, 1.0, 2.5, -4.0],
    "int64": [2**62 + j for j in range(4)],
    "uint64": [2**63 + j for j in range(4)],
    "huge": [10**30 + j for j in range(4)],
    "nullable": pd.array([1, 2, 3, 4], "Int64"),
    "text": ["a", "é", "b c", "中"],
    "string": pd.array(list("abcd"), "string"),
    "categorical": pd.Categorical(list("dcba"), list("zdbca"), ordered=True),
    "dates": [datetime.date(2020, 1, day) for day in range(1, 5)],
    "times": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=5.5))),
    "durations": DAYS - DAYS[0],
    "periods": pd.period_range("2020Q1", periods=4, freq="Q"),
    "months": pd.period_range("2020-01", periods=4, freq="M"),
    "booleans": [True, False, True, False],
}


@pytest.mark.parametrize("bar", ["a + b", "a:b"])
@pytest.mark.parametrize("kind", LABELS)
def test_labels_come_back(kind, bar, tmp_path):
    rng, position = np.random.default_rng(0), np.arange(48)
    data = pd.DataFrame({"a": pd.Series(LABELS[kind]).iloc[position % 4]}).reset_index(drop=True)
    data = data.assign(b=position % 3, x=rng.normal(size=48), y=rng.normal(position % 4))
    fit = ols(f"y ~ x | {bar}", data).fit()
    fit.save(tmp_path / "fit", fixed_effects=True)
    loaded = load(tmp_path / "fit")
    np.testing.assert_allclose(loaded.predict(data), fit.fittedvalues, atol=1e-12)
    assert str(loaded.summary()) == str(fit.summary())
    for name, effects in fit.fixed_effects().items():
        assert list(loaded.fixed_effects()[name].items()) == list(effects.items())
    with pytest.raises(EslLinearError, match="saved fit"):
        loaded.get_prediction(data).summary_frame()


@pytest.mark.parametrize(
    ("place", "change"),
    [
        (lambda f: f[0]["effects"], lambda a: a[:, 1:]),
        (lambda f: f[0]["effects"], lambda a: a * np.nan),
        (lambda f: f[1]["null"], lambda a: a[:, 1:]),
        (lambda f: f[1]["parts"][0], lambda a: a + 1),
        (lambda f: f[0]["columns"][0]["labels"]["array"], np.zeros_like),
        (lambda f: f[1]["columns"][0]["codes"], lambda a: a + 9),
        (lambda f: f[1]["columns"][0]["codes"], lambda a: a - 1),
        (lambda f: f[1]["columns"][0]["codes"], lambda a: a[1:]),
    ],
)
def test_damaged_levels_are_refused(place, change, tmp_path):
    index, members = unpack(Path(__file__).with_name("version_2") / "absorbed.fit")
    name = place(index["content"]["design"]["absorbed"]["factors"])
    members[name] = npy(change(np.load(io.BytesIO(members[name]))))
    pack(tmp_path / "fit", index, members)
    with pytest.raises(EslLinearError, match="damaged"):
        load(tmp_path / "fit")
