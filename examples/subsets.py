"""Which measurements predict the progress of diabetes? And a search that finds nothing in noise."""

import numpy as np
import pandas as pd

from esl_linear import best_subset, datasets, ols, split, stepwise

train, test = split(datasets.load("diabetes"), (0.7, 0.3))

best = best_subset("target ~ .", train).fit(select="cv", rule="1se")
print(best.path)
print(best_subset("target ~ .", train).fit().summary())

interactions = stepwise("target ~ .**2", train, direction="both")
fits = {
    "all ten predictors": ols("target ~ .", train).fit(),
    "best subset, by cross-validation": best,
    "forward, by BIC": stepwise("target ~ .", train).fit(),
    "both ways with interactions, by AIC": interactions.fit(select="aic"),
}
print("\nMean squared error on rows that played no part in the choice:\n")
for name, fit in fits.items():
    error = fit.evaluate(test)
    print(f"{name:36} size {fit.df_model:2.0f}   {error.mse:5.0f} (se {error.se:.0f})")

print("\nThe best 3 of 20 columns of pure noise convince the textbook's test, but not ours:\n")
values = np.random.default_rng(5).normal(size=(100, 21))
model = best_subset("y ~ .", pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(20))]))
pvalues = {
    "textbook": model.fit(size=3, inference="textbook").pvalues,
    "allowing for the search": model.fit(size=3).pvalues,
}
print(pd.DataFrame(pvalues).drop("Intercept").round(3))
