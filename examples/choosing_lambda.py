"""Fit on a training set, choose λ on a validation set, and judge the choice on a test set."""

from esl_linear import datasets, ols, ridge, split

train, validation, test = split(datasets.load("diabetes"), (0.6, 0.2, 0.2), seed=0)

# Ten predictors and their 45 products are a lot to estimate from 265 rows.
formula = "target ~ .**2"
chosen = ridge(formula, train).fit(select="validation", validation=validation)
print(chosen.path)

# The validation error is optimistic, since λ was chosen to make it small. The test error is not.
print(f"\nlambda = {chosen.lam:.1f}, with {chosen.edf:.1f} effective degrees of freedom\n")
print(f"{'Mean squared error':<20}{'training':>10}{'validation':>12}{'test (se)':>14}")
for name, fit in {"least squares": ols(formula, train).fit(), "ridge": chosen}.items():
    seen, tuned, unseen = (fit.evaluate(rows) for rows in (train, validation, test))
    print(f"{name:<20}{seen.mse:>10.0f}{tuned.mse:>12.0f}{unseen.mse:>8.0f} ({unseen.se:.0f})")
