"""Every p-value and interval that the library offers, on the designs of real data sets.

Each figure's null hypothesis is true, so it should reject, or its interval miss, in 5% of draws.
Every figure gets a few draws. Only those that look too high get more, so that a run stays short.
Power is measured where each coefficient is 2.8 of its true standard errors from 0, which a test
that knew the variance would find 80% of the time. Each diagnostic test meets its own alternative.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats

import esl_linear as esl
from calibrations.common import LEVEL, MOST
from calibrations.designs import DESIGNS, independent, standard_score

# At each look: the draws so far, and the rate above which a figure's call gets more draws.
LOOKS = ((50, 0.11), (200, 0.09), (700, 1))
POWER_DRAWS = 12
CHANCE = 0.01  # a rate is too high "beyond chance" if a true 7.5% would give it this seldom
BOOTSTRAP_REPS = 399


class Trial(NamedTuple):
    """One draw of a design: its rows, its fit, and the generator for any further draws."""

    design: object
    data: pd.DataFrame
    fit: object
    rng: np.random.Generator


def covers(limits, truth=0.0):
    """Return 1 for each interval that holds the truth and 0 for a miss, to count as p-values do."""
    lower, upper = np.asarray(limits, float).reshape(-1, 2).T
    return np.where(np.isnan(lower + upper), np.nan, (lower <= truth) & (truth <= upper))


def labelled(estimates):
    """Return the table of some estimates, indexed by their labels."""
    table = estimates.summary_frame()
    labels = table.iloc[:, : table.columns.get_loc("estimate")].astype(str)
    return table.set_axis([", ".join(row) for row in labels.to_numpy()])


def coefficients(trial):
    return trial.fit.pvalues


def intervals(trial):
    return dict(zip(trial.fit.params.index, covers(trial.fit.conf_int())))


def terms(trial):
    table = esl.anova(trial.fit, typ=3 if "*" in trial.design.terms else 2)
    return table.loc[[not name.startswith(("Resid", "Error")) for name in table.index], "PR(>F)"]


def contrast(trial):
    """Test the sum of the last two coefficients, each scaled by its column's spread."""
    weights = np.zeros(len(trial.fit.params))
    weights[-2:] = trial.fit.model.exog[:, -2:].std(axis=0)
    return float(trial.fit.t_test(weights).pvalue)


def means(trial):
    found = trial.fit.marginal_means(trial.design.factor)
    smallest = found.compare().summary_frame()["p-value"].min()
    return {**labelled(found)["p-value"], "any pair": smallest}


def slope(trial):
    return labelled(trial.fit.marginal_effects(trial.design.number))["p-value"]


def predictions(trial):
    """Check the intervals for the mean and for a new response, at the first and the last row."""
    prediction = trial.fit.get_prediction(trial.data.iloc[[0, -1]])
    new = np.asarray(trial.design.errors(trial.rng, trial.data))[[0, -1]]
    found = [*covers(prediction.conf_int()), *covers(prediction.conf_int(obs=True), new)]
    return dict(zip(["first mean", "last mean", "first response", "last response"], found))


def bootstrap(trial):
    limits = trial.fit.bootstrap(BOOTSTRAP_REPS).conf_int()
    return dict(zip(limits.index, covers(limits)))


def wild_bootstrap(trial):
    return trial.fit.wild_bootstrap(np.eye(len(trial.fit.params))[-1], reps=199).pvalue


def delta_method(trial):
    """Test a curved function of the last coefficient, on the scale of its standard error."""
    unit = 4 * trial.fit.bse.iloc[-1]
    found = trial.fit.delta_method(lambda params: np.expm1(params.iloc[-1] / unit))
    return found.summary_frame()["p-value"].iloc[0]


def likelihood_ratio(trial):
    smaller = esl.ols("y ~ 1", trial.data, **trial.design.model).fit()
    return trial.fit.compare_lr_test(smaller)[1]


def any_finding(trial):
    return trial.fit.pvalues.drop("Intercept").min() if len(trial.fit.params) > 1 else 1.0


def jarque_bera(trial):
    printed = re.search(r"p-value of JB +<?(\S+)", str(trial.fit.summary()))
    return {"": float(printed[1])} if printed else {}


def event_study(trial):
    fit = trial.fit
    periods = labelled(fit.by_period())
    return {
        "ATT": fit.att.summary_frame()["p-value"].iloc[0],
        "pre-trends": fit.pretrend_test().pvalue,
        **periods.loc[periods["estimate"] != 0, "p-value"].add_prefix("period "),
        **labelled(fit.by_cohort())["p-value"].add_prefix("cohort "),
    }


# Alternatives. Each takes a draw of the errors, and the standard scores of a numeric predictor.


def fanning_out(errors, scores):
    return errors * np.exp(0.5 * scores)


def correlated(errors, scores):
    return signal.lfilter([1], [1, -0.6], errors)


def curved(errors, scores):
    return errors + 2 * scores + 0.7 * scores**2


def one_outlier(errors, scores):
    return errors + 6 * (np.arange(len(errors)) == len(errors) // 2)


def skewed(errors, scores):
    return np.exp(0.6 * errors)


def is_ols(design):
    return design.method is esl.ols and "Error" not in design.terms


def is_iv(design):
    return design.method is esl.iv


def has_params(design):
    return design.method in (esl.ols, esl.iv)


def has_equal_variances(design):
    return is_ols(design) and design.assumes != "unequal"


def can_bootstrap(design):
    """Leave out fits that repeat their whole work for each draw, which would take minutes."""
    narrow = "|" not in design.terms and not re.search("Manuf|country|rowpos", design.terms)
    return is_ols(design) and narrow and design.fit.get("cov_type") != "HAC"


class Probe(NamedTuple):
    """One call of the library. It gives a p-value, or several by name."""

    pvalues: Callable
    applies: Callable  # whether a design offers it, with a null hypothesis that is true
    alternative: Callable | None = None  # for its power; by default, coefficients that are not 0
    has_power: bool = True  # False if that alternative leaves its null hypothesis true


PROBES = {
    "pvalues": Probe(coefficients, has_params),
    "conf_int": Probe(intervals, has_params),
    "f_pvalue": Probe(lambda trial: trial.fit.f_pvalue, has_params),
    "anova": Probe(terms, has_params),
    "t_test": Probe(contrast, has_params),
    "marginal_means": Probe(means, lambda design: design.factor),
    "marginal_effects": Probe(slope, lambda design: design.number),
    "delta_method": Probe(delta_method, lambda design: is_ols(design) and design.factor),
    "compare_lr_test": Probe(
        likelihood_ratio, lambda d: is_ols(d) and d.is_series and d.assumes == "independent"
    ),
    "get_prediction": Probe(predictions, has_params, has_power=False),
    "bootstrap": Probe(bootstrap, can_bootstrap),
    "wild_bootstrap": Probe(
        wild_bootstrap, lambda d: is_ols(d) and ("cluster" in d.fit or "unit" in d.model)
    ),
    "breusch_pagan": Probe(
        lambda trial: trial.fit.breusch_pagan().pvalue, has_equal_variances, fanning_out
    ),
    "breusch_godfrey": Probe(
        lambda trial: {f"{k} lags": trial.fit.breusch_godfrey(k).pvalue for k in (1, 4)},
        lambda design: design.is_series,
        correlated,
    ),
    "reset": Probe(lambda t: t.fit.reset().pvalue, lambda d: is_ols(d) and d.number, curved),
    "outlier_test": Probe(
        lambda trial: trial.fit.outlier_test()["bonf(p)"].min(), has_equal_variances, one_outlier
    ),
    "Jarque-Bera": Probe(
        jarque_bera, lambda d: d.method is esl.ols and d.assumes != "unequal", skewed
    ),
    "anderson_rubin": Probe(lambda trial: trial.fit.anderson_rubin().pvalue, is_iv),
    "overidentification": Probe(
        lambda trial: trial.fit.overidentification().pvalue,
        lambda design: is_iv(design) and "+" in design.terms.split("~")[1],
        has_power=False,
    ),
    "endogeneity": Probe(
        lambda trial: trial.fit.endogeneity().pvalue,
        lambda design: is_iv(design) and not design.endogeneity,
        has_power=False,
    ),
    "event_study": Probe(event_study, lambda design: design.method is esl.event_study),
    "sphericity": Probe(
        lambda trial: trial.fit.sphericity()["p-value"],
        lambda design: re.search(r"Error\(\w+\)", design.terms),
        has_power=False,
    ),
    "after selection": Probe(any_finding, lambda design: design.method is esl.stepwise),
}


class Simulation:
    """The draws of one design."""

    def __init__(self, design):
        self.design, self.data = design, design.load()
        self.params = []  # of each draw under the null
        if is_iv(design):
            pilot = design.fitted(self.data.assign(y=np.arange(len(self.data)) % 7.0))
            ((self.endogenous, self.first_stage),) = pilot.first_stage.items()

    def trial(self, seed, change=None):
        """Return one draw. ``change(errors, data)`` makes the response of an alternative."""
        rng, data = np.random.default_rng([seed, 3]), self.data
        errors = np.asarray(self.design.errors(rng, data))
        if is_iv(self.design):
            share, stage = self.design.endogeneity, self.first_stage
            noise = share * errors / errors.std() + np.sqrt(1 - share**2) * independent(rng, data)
            data = data.assign(**{self.endogenous: stage.fittedvalues + stage.sigma2**0.5 * noise})
        data = data.assign(y=change(errors, data) if change else errors)
        return Trial(self.design, data, self.design.fitted(data), rng)

    def run(self, probes, seeds, found, change=None):
        """Add each figure's p-value in these draws to the lists in ``found``."""
        for seed in seeds:
            trial = self.trial(seed, change)
            if change is None and has_params(self.design):
                self.params.append(trial.fit.params)
            for probe in probes:
                pvalues = PROBES[probe].pvalues(trial)
                for label, p in pvalues.items() if hasattr(pvalues, "items") else [("", pvalues)]:
                    found[probe, label].append(p)

    def change_for(self, alternative):
        """Return the function that turns errors into a response under this alternative."""
        if alternative:
            column = self.design.number or self.design.factor or self.data.columns[1]
            return lambda errors, data: alternative(errors, standard_score(data[column]))
        if self.design.method is esl.event_study:
            return lambda errors, data: errors + data["on"]
        if self.design.method is esl.stepwise:
            return lambda errors, data: errors + 0.3 * standard_score(data["PutOuts"])
        shifts = 2.8 * np.nan_to_num(np.std(self.params, axis=0))
        return lambda errors, data: errors + self._columns(data.assign(y=errors)) @ shifts

    def _columns(self, data):
        return self.design.method(f"y ~ {self.design.terms}", data, **self.design.model).exog


def rejections(pvalues):
    """Return how many of the p-values reject, and how many are not NaN."""
    pvalues = np.array(pvalues, float)
    return int((pvalues < LEVEL).sum()), int((~np.isnan(pvalues)).sum())


def is_too_high(rejected, printed):
    """Return whether a rate is above the promise by more than chance would explain."""
    return stats.binom.sf(rejected - 1, printed, MOST) < CHANCE


def swept(name, looks=LOOKS, power_draws=POWER_DRAWS, only=None):
    """Return a table with a row for each figure of one design: its size, power and share of NaN."""
    design = DESIGNS[name]
    probes = [probe for probe in only or PROBES if PROBES[probe].applies(design)]
    null, power = defaultdict(list), defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        simulation, doubtful = Simulation(design), probes
        done = 0
        for draws, doubtful_rate in looks:
            simulation.run(doubtful, range(done, draws) if doubtful else (), null)
            done = draws
            counts = {figure: rejections(pvalues) for figure, pvalues in null.items()}
            unsettled = {
                probe
                for (probe, _), (rejected, printed) in counts.items()
                if rejected > doubtful_rate * printed and not is_too_high(rejected, printed)
            }
            doubtful = [probe for probe in doubtful if probe in unsettled]
        for alternative in dict.fromkeys(PROBES[probe].alternative for probe in probes):
            own = [
                p for p in probes if PROBES[p].alternative is alternative and PROBES[p].has_power
            ]
            simulation.run(own, range(power_draws), power, simulation.change_for(alternative))
    rows = []
    for (probe, label), (rejected, printed) in counts.items():
        found, tested = rejections(power[probe, label])
        rows.append(
            {
                "Design": name,
                "Call": probe,
                "Figure": label,
                "Draws": len(null[probe, label]),
                "Size": rejected / printed if printed else np.nan,
                "Power": found / tested if tested else np.nan,
                "NaN": 1 - printed / len(null[probe, label]),
                "Too high": is_too_high(rejected, printed),
            }
        )
    return pd.DataFrame(rows)


def percent(share, digits=0):
    return "" if np.isnan(share) else f"{share:.{digits}%}"


def totals(figures):
    """Return a line for each call: how many figures it gave, and their mean size and power."""
    return [
        {
            "Call": call,
            "Designs": own["Design"].nunique(),
            "Figures": len(own),
            "Mean size": percent(own["Size"].mean(), 1),
            "Mean power": percent(own["Power"].mean()),
            "Too high": own["Too high"].sum(),
            "NaN": (own["NaN"] > 0).sum(),
        }
        for call, own in figures.groupby("Call", sort=False)
    ]


def listed(figures):
    """Return a line for each design and call among these figures, with the worst of them."""
    lines = []
    for (design, call), own in figures.groupby(["Design", "Call"], sort=False):
        worst = own.sort_values(["NaN", "Size"]).iloc[-1]
        others = f" and {len(own) - 1} more" if len(own) > 1 else ""
        line = {"Design": design, "Call": call, "Figure": worst["Figure"] + others}
        line |= {"Draws": worst["Draws"], "Size": percent(worst["Size"], 1)}
        lines.append(line | {"Power": percent(worst["Power"]), "NaN": percent(worst["NaN"])})
    return lines


def broken(figures):
    """Return the designs and calls with a rate that is too high."""
    found = figures.loc[figures["Too high"], ["Design", "Call"]].drop_duplicates()
    return [": ".join(pair) for pair in found.itertuples(False, None)]
