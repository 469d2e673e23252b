"""A policy that states adopt in different years, from generated data to a table and a figure.

Its true effect starts at 1 and grows each year, fastest in the states that adopt early.
Writes event_study.tex and event_study.png to the current folder. The plot needs matplotlib.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from esl_linear import Raw, event_study, ols, summary_col

rng = np.random.default_rng(0)
panel = pd.MultiIndex.from_product([range(50), range(2008, 2020)], names=["state", "year"])
panel = panel.to_frame(index=False)
start = np.repeat([2012, 2015, 2017, 9999], [18, 14, 12, 6])[panel.state]
panel["policy"] = (panel.year >= start).astype(int)
panel["since"] = np.where(start < 9999, panel.year - start, -1)
panel["income"] = rng.normal(size=len(panel))
effect = panel.policy * (1 + panel.since * np.where(start == 2012, 1.5, 0.5))
shocks = rng.normal(0, 0.5, (50, 12)).cumsum(axis=1).ravel()  # they last
panel["jobs"] = rng.normal(60, 3, 50)[panel.state] + 0.8 * panel.income + effect + shocks


def study(formula):
    return event_study(formula, panel, unit="state", time="year", treated="policy").fit()


def two_way(terms):
    return ols(f"jobs ~ {terms} + income | state + year", panel).fit(cluster="state")


fit = study("jobs ~ income")
print(fit.summary(), f"\nThe true mean effect is {effect[panel.policy == 1].mean():.2f}.\n")

table = summary_col(
    {"Two-way effects": two_way("policy"), "Event study": study("jobs ~ 1"), "With controls": fit},
    labels={"policy": "Policy", "nobs": Raw("$N$"), "n_clusters": "States"},
    indicate={"Income": ["income"], "State and year effects": ["state", "year"]},
    stats=["nobs", "n_clusters", "mean_response"],
    float_format="%.2f",
    stars=True,
    notes="Standard errors, clustered by state, are in parentheses. * p < 0.1, ** p < 0.05, "
    "*** p < 0.01. The event studies use Sun and Abraham's estimator.",
)
print(table)
Path("event_study.tex").write_text(table.as_latex(caption="The effect of the policy on jobs"))

ax = fit.plot(label="Sun and Abraham")
term = "C(since, Treatment(-1))"
two_way(term).plot_coefficients(keep=term, vertical=True, label="Two-way effects", ax=ax)
ax.set_xlabel("Years since adoption")
ax.figure.savefig("event_study.png", dpi=150)
