"""Six methods side by side, as in Table 3.3 of The Elements of Statistical Learning.

Each is tuned on the training rows by 10-fold cross-validation with the one-standard-error rule,
and then judged on the test rows. As in the book, the predictors are scaled once, over all the rows,
and ridge, PCR and PLS do not scale them again. The plots are written to the current folder.
"""

import argparse

import matplotlib.pyplot as plt
import pandas as pd

from esl_linear import best_subset, datasets, lasso, ols, pcr, pls, ridge, split, summary_col

# Each method, its options, and the column of its path that says how complex a model is.
AS_SCALED = {"standardize": False}
METHODS = {
    "Best subset": (best_subset, {}, "size"),
    "Ridge": (ridge, AS_SCALED, "edf"),
    "Lasso": (lasso, {}, "fraction"),
    "PCR": (pcr, AS_SCALED, "n_components"),
    "PLS": (pls, AS_SCALED, "n_components"),
}


def scaled(frame, response):
    """Predictors in standard deviations, as in the book, so that coefficients can be compared."""
    x = frame.drop(columns=response)
    return ((x - x.mean()) / x.std()).join(frame[response])


def load(prostate):
    """The formula, the training rows and the test rows."""
    if prostate is None:
        return "target ~ .", *split(scaled(datasets.load("diabetes"), "target"), (0.7, 0.3))
    frame = pd.read_csv(prostate)
    train = frame.pop("train")
    frame = scaled(frame, "lpsa")
    return "lpsa ~ .", frame[train], frame[~train]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "prostate",
    nargs="?",
    help="a CSV of the prostate data: the predictors, lpsa, and train as TRUE or FALSE "
    "(default: the bundled diabetes data)",
)
formula, train, test = load(parser.parse_args().prostate)

fits = {"Least squares": ols(formula, train).fit()}
for name, (method, options, _) in METHODS.items():
    fits[name] = method(formula, train, **options).fit(select="cv", folds=10, rule="1se")

title = f"{formula}, with {len(train)} training rows and {len(test)} test rows"
table = summary_col(
    fits, test=test, statistic=None, stats=[], float_format="%.3f", title=title, notes=False
)
print(table, end="\n\n")

for name, (_, _, measure) in METHODS.items():
    fit, file = fits[name], name.lower().replace(" ", "_") + ".png"
    figure = fit.path.plot()
    figure.suptitle(name)
    figure.savefig(file)
    plt.close(figure)
    chosen = len(fit.terms) if measure == "size" else getattr(fit, measure)
    print(f"{name}: {measure} = {chosen:.3g}. Profiles and error curve are in {file}.")
