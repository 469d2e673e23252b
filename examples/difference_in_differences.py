"""A difference-in-differences on generated data, with its event study and its table.

Twenty of 50 states adopt a policy in 2016. Its true effect starts at 1 and grows by 0.5 a year.
Writes event_study.png to the current folder. The plot needs matplotlib.
"""

import numpy as np
import pandas as pd

from esl_linear import ols, summary_col

rng = np.random.default_rng(0)
states, years, start = 50, range(2011, 2021), 2016
panel = pd.MultiIndex.from_product([range(states), years], names=["state", "year"]).to_frame(False)
panel["treated"] = (panel.state < 20).astype(int)
panel["policy"] = panel.treated * (panel.year >= start)
panel["income"] = rng.normal(size=len(panel))
panel["employment"] = (
    rng.normal(60, 3, states)[panel.state]
    - 4 * panel.treated  # the states that adopt it were worse off all along
    + 0.4 * (panel.year - start)
    + 0.8 * panel.income
    + panel.policy * (1 + 0.5 * (panel.year - start))
    + rng.normal(0, 0.5, (states, len(years))).cumsum(axis=1).ravel()  # shocks last
)


def fit(terms):
    model = ols(f"employment ~ {terms}", panel)
    return model.fit(cov_type="cluster", cov_kwds={"groups": "state"})


table = summary_col(
    {
        "Pooled": fit("policy + income"),
        "States": fit("policy + income | state"),
        "States and years": fit("policy + income | state + year"),
    },
    drop="Intercept",
    labels={"state": "State effects", "year": "Year effects"},
    stats=["nobs", "rsquared", "rsquared_within"],
    float_format="%.2f",
    title="Effect of the policy on employment. The true average is 2",
)
print(table)

# One effect for each year, measured from the last year before the policy.
term = f"C(year, Treatment({start - 1})):treated"
study = fit(f"{term} + income | state + year")
leads = study.params.drop("income").index[: years.index(start - 1)]
before = study.f_test(", ".join(leads))
print(
    f"\nWere the trends parallel before {start}? F = {before.fvalue:.2f}, p = {before.pvalue:.2f}"
)

ax = study.plot_coefficients(keep=term, vertical=True)
ax.axvline(years.index(start) - 0.5, color="grey", linestyle=":")
ax.set_title("Effect on employment", loc="left")
ax.figure.savefig("event_study.png")
print("Wrote event_study.png.")
