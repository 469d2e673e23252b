"""A policy that states adopt in different years, from a survey of people to a table and a figure.

The data are generated, and the true effect on log wages is 0.04 at adoption and grows by 0.02 a
year. The script writes event_study.tex and event_study.png to the current folder. It needs
matplotlib.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from esl_linear import Raw, event_study, ols, summary_col

# Each year's survey has different people. With real data, read this table with pd.read_csv.
rng = np.random.default_rng(0)
size = 60_000
people = pd.DataFrame({"state": rng.integers(0, 50, size), "year": rng.integers(2008, 2020, size)})
people["region"] = people.state % 3
people["age"] = rng.integers(20, 60, size)
people["weight"] = rng.uniform(0.5, 2, size)
people["adopted"] = np.repeat([2012, 2015, 2017, np.nan], [12, 12, 10, 16])[people.state]
people["treated"] = (people.year >= people.adopted).astype(int)
effect = (0.04 + 0.02 * (people.year - people.adopted)).where(people.treated == 1, 0)
lasting_shocks = rng.normal(0, 0.01, (50, 12)).cumsum(axis=1)[people.state, people.year - 2008]
noise = rng.normal(0, 0.3, size)
people["wage"] = np.exp(2.5 + 0.01 * people.age + effect + lasting_shocks + noise)


def study(formula):
    options = {"unit": "state", "time": "year", "adopted": "adopted", "weights": "weight"}
    return event_study(formula, people, **options).fit()


fit = study("log(wage) ~ age | region^year")
print(fit.summary(window=(-5, 5)))
print(f"\nThe true mean effect is {effect[people.treated == 1].mean():.3f}.\n")

# One coefficient with state and year effects is biased when the effect grows with time.
two_way = ols("log(wage) ~ treated + age | state + year", people, weights="weight")
table = summary_col(
    {
        "Two-way effects": two_way.fit(cluster="state"),
        "Event study": study("log(wage) ~ age"),
        "Within regions": fit,
    },
    labels={"treated": "Policy", "nobs": Raw("$N$"), "n_clusters": "States"},
    indicate={
        "Age": ["age"],
        "State and year effects": ["state", "year"],
        "Region by year effects": ["region:year"],
    },
    stats=["nobs", "n_clusters"],
    float_format="%.3f",
    stars=True,
    notes="Standard errors, clustered by state, are in parentheses. * p < 0.1, ** p < 0.05, "
    "*** p < 0.01. The event studies use Sun and Abraham's estimator.",
)
print(table)
latex = table.as_latex(caption="The effect of the policy on log wages")
Path("event_study.tex").write_text(latex, encoding="utf-8")

ax = fit.plot(window=(-5, 5), simultaneous=True)
ax.figure.savefig("event_study.png", dpi=150)
