"""Estimates that are right by their definition, yet biased, get a note however they are spelt."""

import numpy as np
import pandas as pd
import pytest

import esl_linear as esl


def panel(units=60, periods=6, rho=0.5, seed=0):
    """A dynamic panel, in which a third of the units adopt at time 2 and a third at time 4."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(units, periods + 20)) + rng.normal(size=(units, 1))
    for t in range(1, y.shape[1]):
        y[:, t] += rho * y[:, t - 1]
    unit, t = np.divmod(np.arange(units * periods), periods)
    data = pd.DataFrame({"id": unit, "t": t, "y": y[:, 20:].ravel(), "before": y[:, 19:-1].ravel()})
    return data.assign(
        x=rng.normal(size=len(t)),
        on=1 * (t >= np.array([2, 4, 99])[unit % 3]),
        together=1 * (t >= np.array([3, 99])[unit % 2]),
        switching=rng.integers(2, size=len(t)),
        week=[f"w{number + 7}" for number in t],
        region=unit % 2,
    )


def notes(fit):
    return " ".join(str(fit.summary()).split())


STAGGERED = ["on | id + t", "on + C(t) | id", "on + C(id) | t", "on + C(id) + C(t)"]
STAGGERED += ["C(on) | id + week", "I(on > 0) + week | id", "on | id + region^t"]


@pytest.mark.parametrize("terms", STAGGERED)
def test_a_staggered_treatment_has_its_note(terms, tmp_path):
    fit = esl.ols(f"y ~ x + {terms}", panel().sample(frac=0.9, random_state=0)).fit()
    fit.save(tmp_path / "fit")
    assert "at different times" in notes(fit) and notes(esl.load(tmp_path / "fit")) == notes(fit)


def test_a_rare_dummy_beside_two_factors_is_no_staggered_treatment():
    data = panel().drop(index=5)  # so that each of the two marked rows is its unit's last
    data = data.assign(rare=1 * data.index.isin([4, 11]))
    assert "at different times" not in notes(esl.ols("y ~ rare + C(id) + week", data).fit())


def test_chunks_have_the_note_too():
    data = panel().sample(frac=1, random_state=0)
    fit = esl.ols("y ~ on + C(t) | id", lambda: (data[:100], data[100:])).fit()
    assert "at different times" in notes(fit)


@pytest.mark.parametrize(
    "terms", ["together | id + t", "together | id + region^t", "switching + week | id", "on | id"]
)
def test_other_treatments_have_none(terms):
    data = panel().assign(region=lambda rows: rows["id"] // 30).sample(frac=0.8, random_state=0)
    assert "at different times" not in notes(esl.ols(f"y ~ {terms}", data).fit())


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("lag(y) | id", {"unit": "id", "time": "t"}),
        ("lag(y) + C(id)", {"unit": "id", "time": "t"}),
        ("before | id + t", {}),
        ("before + C(t) + C(id)", {}),
    ],
)
def test_a_lagged_response_has_its_note(terms, options, tmp_path):
    fit = esl.ols(f"y ~ x + {terms}", panel().sample(frac=1, random_state=0), **options).fit()
    fit.save(tmp_path / "fit")
    assert "Nickell" in notes(fit) and notes(esl.load(tmp_path / "fit")) == notes(fit)


def test_the_stated_bias_is_near_the_true_one_and_the_remedy_removes_it():
    data = panel(2000)
    fit = esl.ols("y ~ before | id", data).fit()
    stated = float(notes(fit).split("roughly ")[1].split(". ")[0])
    assert abs(stated - (fit.params["before"] - 0.5)) < 0.05
    remedy = esl.iv("diff(y) ~ 1 | diff(before) ~ lag(y, 2)", data, unit="id", time="t").fit()
    assert abs(remedy.params.iloc[-1] - 0.5) < 2 * remedy.bse.iloc[-1] < 0.3
    assert "Nickell" not in notes(remedy)


@pytest.mark.parametrize(
    "formula", ["y ~ before + C(t)", "y ~ x | id", "switching ~ opposite | id"]
)
def test_other_models_have_no_note_on_a_lag(formula):
    data = panel().assign(opposite=lambda rows: (1 - rows["switching"]).mask(rows.index < 9, 1))
    assert "Nickell" not in notes(esl.ols(formula, data).fit())


def spread_by_group(sd, rows=600):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=rows), np.arange(rows) % 2
    return pd.DataFrame(
        {"y": np.exp(x + np.where(g, sd, 0.4) * rng.normal(size=rows)), "x": x, "g": g}
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_smearing_warns_if_the_variances_differ(weights, tmp_path):
    data = spread_by_group(1.0).assign(w=lambda rows: np.where(rows["g"], 1, 6))
    fit = esl.ols("log(y) ~ x + g", data, weights=weights).fit()
    fit.save(tmp_path / "fit")
    for ask in (fit.predict, fit.evaluate, esl.load(tmp_path / "fit").predict):
        with pytest.warns(esl.EslLinearWarning, match="variance changes with 'g'"):
            ask(data, scale="response")


def test_smearing_is_silent_if_they_do_not():
    data = spread_by_group(0.4)
    assert esl.ols("log(y) ~ x + g", data).fit().predict(data, scale="response").notna().all()


@pytest.mark.parametrize("terms", ["+ C(weekday)", "| weekday"])
@pytest.mark.parametrize("count", [1, 3])
def test_weekdays_beside_a_weekly_lag_are_not_units(terms, count):
    data = pd.DataFrame({"id": np.repeat(range(count), 90), "t": np.tile(range(90), count)})
    data = data.assign(weekday=data.t % 7, y=np.random.default_rng(0).normal(size=len(data)))
    unit = "id" if count > 1 else None
    assert "Nickell" not in notes(
        esl.ols(f"y ~ lag(y, 7) {terms}", data, time="t", unit=unit).fit()
    )
