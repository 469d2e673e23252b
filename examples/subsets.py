"""Which measurements predict the progress of diabetes? And how a search can flatter noise."""

import numpy as np
import pandas as pd

from esl_linear import best_subset, datasets, ols, split, stepwise

train, test = split(datasets.load("diabetes"), (0.7, 0.3))

best = best_subset("target ~ .", train).fit(select="cv", rule="1se")
print(best.path)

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

print("\nThe best 3 of 100 columns of pure noise, on 40 rows, look convincing:\n")
values = np.random.default_rng(0).normal(size=(40, 101))
noise = pd.DataFrame(values, columns=["y", *(f"x{j}" for j in range(100))])
model = best_subset("y ~ .", noise, max_size=3)
print(model.fit(size=3).pvalues.drop("Intercept").to_string(float_format="p = {:.2g}".format))

print("\nCross-validation repeats the search in each fold, and is not fooled:\n")
table = model.path(folds=10).table.assign(training_mse=lambda t: t["rss"] / len(noise))
print(table[["size", "training_mse", "cv_mse", "cv_se"]].round(2).to_string(index=False))
