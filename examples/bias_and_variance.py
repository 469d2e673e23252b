"""Least squares is the best unbiased linear estimator, and a biased one beats it.

The design is fixed and β is known. Each of 200 samples draws fresh noise, so the estimates'
mean squared error can be split into squared bias and variance.
"""

import numpy as np
import pandas as pd

from esl_linear import ridge

rng = np.random.default_rng(0)
rows, predictors, noise = 40, 8, 3.0
x = rng.normal(size=(rows, predictors)) + 2 * rng.normal(size=(rows, 1))  # correlation 0.8
beta = rng.normal(0, 0.5, predictors)
design = pd.DataFrame(x).add_prefix("x")

penalties = [1000, 300, 100, 30, 10, 3, 0]  # 0 is least squares
estimates = []
for _ in range(200):
    sample = design.assign(y=x @ beta + rng.normal(0, noise, rows))
    path = ridge("y ~ .", sample, standardize=False).path(lam=penalties)
    estimates.append(path.coefs.drop(columns="Intercept"))

table = path.table[["lam", "edf"]].copy()
table["bias^2"] = ((np.mean(estimates, axis=0) - beta) ** 2).sum(axis=1)
table["variance"] = np.var(estimates, axis=0).sum(axis=1)
table["mse"] = table["bias^2"] + table["variance"]
print("Error of the slopes, summed over the predictors:\n")
print(table.round(2).to_string(index=False))

best, unbiased = table.loc[table["mse"].idxmin()], table.iloc[-1]
print(
    f"\nRidge with lambda = {best['lam']:g} is biased, yet its mean squared error is "
    f"{best['mse'] / unbiased['mse']:.0%} of that of least squares."
)
