"""Awkward but ordinary jobs, each beside its easy twin or statsmodels."""

import contextlib
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from esl_linear import (
    EslLinearError,
    anova,
    best_subset,
    cross_validate,
    elastic_net,
    event_study,
    iv,
    lasso,
    ols,
    ols_many,
    pcr,
    pls,
    ridge,
    stepwise,
)
from harness import (
    best_times,
    correlated,
    duration,
    formula_of,
    print_environment,
    print_table,
    scale_option,
)


def grouped(rows, levels):
    rng = np.random.default_rng(0)
    frame = correlated(rows, 3).assign(year=rng.integers(1990, 2021, rows).astype(float))
    frame["g"], frame["h"] = (pd.Categorical(rng.integers(0, n, rows)) for n in (levels, 100))
    return frame.assign(twice=2 * frame["x0"], exact=frame["x0"] + 1e-3 * rng.normal(size=rows))


def fitting(formula, data, **options):
    return lambda: ols(formula, data).fit(**options).pvalues


def in_chunks(frame):
    size = len(frame) // 8
    return lambda: (frame[start : start + size] for start in range(0, len(frame), size))


def with_a_factor(scale):
    base, frame = "y ~ x0 + x1 + year + g", grouped(int(60_000 * scale), 200)
    easy = fitting(base, frame)
    yield "A year, its square and 200 levels", 5, fitting(base + " + I(year**2)", frame), easy
    yield "200 levels and an aliased column", 5, fitting(base + " + twice", frame), easy
    yield "200 levels and R² = 0.999999", 5, fitting("exact" + base[1:], frame), easy
    two = fitting(base + " + h", frame)
    yield "A second factor, of 100 levels", "", two, easy
    yield "Both factors and an aliased column", "", fitting(base + " + h + twice", frame), two
    gaps = frame.assign(x1=frame["x1"].mask(frame.index % 3 == 0))
    yield "A third of the rows incomplete", "", fitting(base, gaps), easy
    frame = grouped(int(400_000 * scale), 200)
    rare = frame.assign(g=frame["g"].mask((frame["g"] == 0) & (frame.index > 0), 1))
    rare.loc[0, "g"] = 0
    yield "A reference level with one row", 2, fitting(base, rare), fitting(base, frame)
    chunks = (fitting(base, in_chunks(each)) for each in (frame.sort_values("g"), frame))
    yield "Chunks sorted by the factor", 2, *chunks
    frame = grouped(int(30_000 * scale), 1000)
    yield "HC1 with 1,000 levels", 3, fitting(base, frame, cov_type="HC1"), fitting(base, frame)


def absorbing(scale):
    """Flights: each plane flies in many hours, and mostly to a few places."""
    rng = np.random.default_rng(0)
    rows = int(300_000 * scale)
    plane = rng.integers(4000, size=rows)
    frame = correlated(rows, 2).assign(plane=plane, hour=rng.integers(7000, size=rows))
    frame["place"] = (plane + rng.geometric(0.3, rows)) % 100
    jobs = (fitting(f"y ~ x0 + x1 | plane + hour{more}", frame) for more in (" + place", ""))
    yield "Three absorbed factors beside two, with many rows in each level", 10, *jobs


def after_the_fit():
    frame = correlated(2000, 100)
    formula, frame = formula_of(frame), frame.assign(twice=2 * frame["x0"])
    aliased, plain = (ols(formula + more, frame).fit() for more in (" + twice", ""))
    tables = (lambda fit=fit: anova(fit, typ=2) for fit in (aliased, plain))
    yield "Type 2 `anova`, 100 terms, one aliased", 3, *tables
    formula = formula_of(small := correlated(2000, 10))
    each_row = lambda: cross_validate(ols(formula, small), folds=2000)  # noqa: E731
    yield "A fold for each row, 2,000 × 10", 5, each_row, fitting(formula, small)


def crossed(**levels):
    cells = pd.MultiIndex.from_product([range(n) for n in levels.values()], names=list(levels))
    return cells.to_frame(index=False).assign(y=np.random.default_rng(0).normal(size=len(cells)))


def experiments():
    def table(formula, data, **options):
        return lambda: str(anova(ols(formula, data).fit(**options), typ=2))

    designs = {
        "20,000 subjects at 6 times": ("C(t)", crossed(s=20_000, t=6)),
        "100 subjects at 200 times": ("C(t)", crossed(s=100, t=200)),
        "40 subjects in 216 cells": ("C(a) * C(b) * C(c)", crossed(s=40, a=6, b=6, c=6)),
        "200 subjects, 6 times, 200 trials": ("C(t)", crossed(s=200, t=6, trial=200)),
    }
    for name, (terms, data) in designs.items():
        twin = table(f"y ~ {terms}", data, cov_type="HC1")
        yield (
            f"Repeated measures, {name}, beside HC1",
            10,
            table(f"y ~ {terms} + Error(s)", data),
            twin,
        )
    data = crossed(block=4, variety=300)
    terms = ("Error(block)", "C(block)")
    fits = [ols(f"y ~ C(variety) + {term}", data).fit() for term in terms]
    means = lambda: fits[1].marginal_means("variety")  # noqa: E731
    yield (
        "Means of 300 varieties, beside their fit",
        10,
        means,
        fitting("y ~ C(variety) + C(block)", data),
    )
    letters = (fit.marginal_means("variety").letters for fit in fits)
    yield "Letters for 300 varieties, `Error(block)` beside a term", 3, *letters


def with_instruments(scale):
    rng = np.random.default_rng(0)
    rows = int(10_000 * scale)
    frame = correlated(rows, 2).assign(judge=rng.integers(201, size=rows))
    leniency = rng.normal(size=201)[frame["judge"]]
    frame["court"] = rng.integers(400, size=rows)

    def summary(data, **options):
        model = "y ~ x0 | x1 ~ C(judge)"
        return lambda: str(iv(model, data).fit(cluster="court", **options).summary())

    for strength, name in ((0.5, "weak"), (4, "strong")):
        data = frame.assign(x1=frame["x1"] + strength * leniency)
        jobs = summary(data), summary(data, cov_type="cluster")
        yield f"`iv`, 200 {name} dummy instruments, default clusters", 3, *jobs


def two_way_panel(units, periods, treated):
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame(rng.normal(size=(len(t), 2)), columns=["y", "x"])
    on = (unit < treated) & (2 * t > periods)
    return frame.assign(unit=unit, t=t, on=on * 1.0, w=rng.uniform(1, 2, len(t)))


def covariances():
    def summary(formula, data, model_options, **options):
        return lambda: str(ols(formula, data, **model_options).fit(**options).summary())

    formula = "y ~ x + on | unit + t"
    long = two_way_panel(50, 500, 25)
    usual = summary(formula, long, {}, cluster="unit", cov_type="cluster")
    for name, frame, target in [
        ("", long, 10),
        (", a fifth of the rows absent", long.sample(frac=0.8, random_state=0), 10),
        (", 3 treated", two_way_panel(50, 500, 3), ""),
    ]:
        job = summary(formula, frame, {}, cluster="unit")
        yield f"Default clusters, 50 units, 500 periods{name}", target, job, usual
    columns = correlated(10_000, 200)
    wide = columns.assign(unit=np.arange(10_000) % 100)
    for name, *model in [
        ("500 units, 200 periods", formula, two_way_panel(500, 200, 250), {}),
        ("50 units, 100 periods, weights", formula, two_way_panel(50, 100, 25), {"weights": "w"}),
        ("10,000 × 200", formula_of(columns), wide, {}),
    ]:
        jobs = (summary(*model, cluster="unit", cov_type=kind) for kind in (None, "cluster"))
        yield f"Default clusters, {name}", "", *jobs
    jobs = (summary(formula_of(columns), columns, {}, cov_type=kind) for kind in ("robust", "HC3"))
    yield "`robust` beside HC3, 10,000 × 200", "", *jobs
    panel = formula, long, {"unit": "unit", "time": "t"}
    jobs = (summary(*panel, cov_type="HAC", cov_kwds=lags) for lags in (None, {"maxlags": 4}))
    yield "Default Driscoll-Kraay beside 4 lags, 50 units, 500 periods", "", *jobs


def many_fits(scale):
    def errors(formula, data, cov_type=None, **kind):
        return lambda: ols_many(formula, data, **kind).fit(cov_type=cov_type).bse

    rng = np.random.default_rng(0)
    rows = int(10_000 * scale)
    frame = correlated(rows, 1).assign(t=np.arange(rows), level=rng.choice([*"abcde"], rows))
    frame["x0"] = rng.normal(size=rows)
    frame["group"] = frame["t"] // 10
    frame["hour"] = pd.to_datetime(frame["t"] // 3, unit="h")
    easy = errors("y ~ x0 + I(x0**2)", frame, window=60)
    yield "Windows over a quadratic trend", 10, errors("y ~ t + I(t**2)", frame, window=60), easy
    timed = errors("y ~ x0 + I(x0**2)", frame, window="20h", time="hour")
    yield "Windows of time, with three rows an hour", 3, timed, easy
    even = frame.assign(level=np.resize([*"abcde"], rows))
    groups = (errors("y ~ x0 + level", data, by="group") for data in (frame, even))
    yield "Groups of 10 rows, some without the reference level", 3, *groups
    genes = {"responses": rng.normal(size=(60, rows))}
    robust = (errors("~ x0 + level", even[:60], kind, **genes) for kind in ("robust", "HC2"))
    yield "Many responses with `robust`, beside HC2", 3, *robust


def beside_statsmodels():
    frame = correlated(100, 5)
    formula = formula_of(frame)
    printed = (lambda f=f: str(f(formula, frame).fit().summary()) for f in (ols, smf.ols))
    yield "Formula to summary, 100 × 5, beside statsmodels", 0.2, *printed


def staggered_panel(units, periods, cohorts):
    """Cohorts of equal size adopt at evenly spaced times, and one more never does."""
    rng = np.random.default_rng(0)
    unit, time = np.divmod(np.arange(units * periods), periods)
    starts = np.linspace(1, periods, cohorts + 2)[1:-1].round()
    on = time >= np.append(starts, np.inf)[unit % (cohorts + 1)]
    frame = pd.DataFrame({"unit": unit, "t": time, "on": on * 1, "x": rng.normal(size=len(unit))})
    frame["region"] = unit // (cohorts + 1) % 2
    return frame.assign(y=frame["x"] + frame["on"] + rng.normal(size=len(unit)))


def study_and_twin(frame, further=""):
    """An event study and the regression on one treatment column, each to its printed summary."""
    formula = f"y ~ x | unit + t{further}"

    def study():
        return str(event_study(formula, frame, unit="unit", time="t", treated="on").fit().summary())

    def twin():
        model = ols(formula.replace("x", "x + on"), frame)
        return str(model.fit(cov_type="cluster", cluster="unit").summary())

    return study, twin


def event_studies():
    for units, periods, cohorts in [
        (1000, 365, 4),
        (800, 200, 198),
        (800, 365, 363),
        (50_000, 20, 10),
    ]:
        name = f"Event study: {units:,} units, {periods} periods, {cohorts} cohorts"
        yield name, 10, *study_and_twin(staggered_panel(units, periods, cohorts))
    name = "Event study: 100 units, 3,000 periods, 4 cohorts"
    yield name, "", *study_and_twin(staggered_panel(100, 3000, 4))
    name = "Event study: 1,000 units, 100 periods, 4 cohorts, region by period effects"
    yield name, "", *study_and_twin(staggered_panel(1000, 100, 4), " + region^t")


def selection():
    def table(method, frame, **options):
        """A job from the formula to the printed summary of the model that a method chooses."""
        return lambda: str(method("y ~ .", frame).fit(**options).summary())

    def with_levels(levels):
        frame = correlated(5000, 25)
        return frame.assign(g=pd.Categorical(np.arange(5000) % levels))

    def whole_path(frame):
        return lambda: best_subset("y ~ .", frame).path()

    many_levels, numbers = with_levels(200), correlated(5000, 26)
    yield (
        "Best subset's path, 25 columns and 200 levels",
        "",
        whole_path(many_levels),
        whole_path(numbers),
    )
    yield (
        "Best subset, 25 columns and 200 levels",
        "",
        table(best_subset, many_levels),
        table(ols, many_levels),
    )
    frame = correlated(1000, 60)
    yield "Best subset of size 3 among 60", 10, table(best_subset, frame, size=3), table(ols, frame)
    frame = correlated(200_000, 30)
    yield "Best subset, 200,000 × 30", 3, table(best_subset, frame), table(ols, frame)
    frame = correlated(3000, 500)
    for direction in ("forward", "backward"):
        job = table(partial(stepwise, direction=direction), frame)
        yield f"Stepwise {direction}, 3,000 × 500", 15, job, table(ols, frame)
    ten_folds = partial(cross_validate, ols("y ~ .", frame))
    yield "Ten folds, 3,000 × 500", 10, ten_folds, table(ols, frame)
    model = ols("y ~ .", correlated(200_000, 10))
    in_pairs = partial(cross_validate, model, groups=np.arange(200_000) // 2)
    yield "Ten folds of 100,000 groups", 10, in_pairs, partial(cross_validate, model)


def growing_tenfold():
    """Each method to its summary, beside the same with a tenth of the rows, columns or levels."""

    def summary(method, frame):
        return lambda: str(method("y ~ .", frame).fit().summary())

    def with_levels(levels):
        return correlated(5000, 5).assign(g=pd.Categorical(np.arange(5000) % levels))

    # The arithmetic grows with the rows, and up to the cube of the columns if rows outnumber them.
    growths = [
        ("50,000 rows for 5,000", 11, correlated(50_000, 30), correlated(5000, 30)),
        ("300 columns for 30", 100, correlated(5000, 300), correlated(5000, 30)),
        ("300 levels for 30", 100, with_levels(300), with_levels(30)),
    ]
    wide = (
        "20,000 columns for 2,000, on 60 rows",
        11,
        correlated(60, 20_000),
        correlated(60, 2000),
    )
    for method in (ols, ridge, lasso, elastic_net, pcr, pls):
        for name, target, large, small in growths if method is ols else [*growths, wide]:
            yield (
                f"`{method.__name__}`, {name}",
                target,
                summary(method, large),
                summary(method, small),
            )
    whole = correlated(200, 5000)
    blank_row = summary(ridge, whole.reindex(range(201)))
    yield "`ridge`, 200 × 5,000 and a blank row", 2, blank_row, summary(ridge, whole)
    factor = summary(ridge, whole.assign(g=pd.Categorical(np.arange(200) % 4)))
    yield "`ridge`, 200 × 5,000 and a factor", 2, factor, summary(ridge, whole)


def ratios(jobs):
    for name, target, job, twin in jobs:
        hard, easy = best_times(job, twin, seconds=0.5)
        times = {"Time": duration(hard), "Twin": duration(easy)}
        yield {"Job": name, **times, "Ratio": f"{hard / easy:.2g}", "At most": target}


def refusal(rows):
    frame = pd.DataFrame({"id": np.arange(rows), "a": np.arange(rows) % 2000, "y": 0.5})

    def refused():
        with contextlib.suppress(EslLinearError):
            ols("y ~ poly(id, 50):C(a)", frame)

    seconds = best_times(refused, repeats=1, seconds=0)[0]
    print(f"\npoly(id, 50):C(a) on {rows:,} rows is refused in {duration(seconds)}.")


if __name__ == "__main__":
    scale = scale_option(__doc__)
    warnings.simplefilter("ignore")  # of the aliased columns
    print_environment("statsmodels")
    jobs = [
        *with_a_factor(scale),
        *absorbing(scale),
        *after_the_fit(),
        *covariances(),
        *growing_tenfold(),
        *event_studies(),
        *selection(),
        *experiments(),
        *with_instruments(scale),
        *many_fits(scale),
        *beside_statsmodels(),
    ]
    print_table("Each job over its twin", ratios(jobs))
    refusal(int(1_000_000 * scale))
