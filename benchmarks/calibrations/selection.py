"""Intervals after selection, among ten columns with correlation 0.5 on 100 rows."""

import numpy as np
import pandas as pd

import esl_linear as esl
from calibrations.common import MOST

ROWS = {}


SLOPES = {
    "none": [],
    "three of 0.25": [0.25] * 3,
    "three of 1": [1] * 3,
    "ten of 0.15": [0.15] * 10,
}


def candidates(rng, slopes, rows=100, columns=10, factors=0):
    """The data, with E y as the column ``mean``. The last columns may be cut into three levels."""
    x = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / 2**0.5
    data, mean = pd.DataFrame(x).add_prefix("x"), x[:, : len(slopes)] @ np.array(slopes, float)
    for name in data.columns[:factors]:
        data[name] = pd.qcut(data[name], 3, labels=list("abc"))
    return data.assign(y=mean + rng.normal(size=rows), mean=mean)


def choosing(method, refit=None, size=None, **options):
    model = {name: options.pop(name) for name in ("direction",) if name in options}

    def fitted(data):
        fit = method("y ~ . - mean", data, **model).fit(**options)
        return fit if refit is None else fit.refit(**refit)

    return fitted, size or {}


SELECTIONS = {f"Best subset, slopes {name}": (*choosing(esl.best_subset), name) for name in SLOPES}
for label, method in {
    "Forward": choosing(esl.stepwise),
    "Backward": choosing(esl.stepwise, direction="backward"),
    "Both ways": choosing(esl.stepwise, direction="both"),
    "Forward by ten folds": choosing(esl.stepwise, select="cv"),
    "Forward, three factors": choosing(esl.stepwise, size={"factors": 3}),
    "Lasso's refit, λ = 15": choosing(esl.lasso, {}, lam=15),
    "Lasso's refit, by ten folds": choosing(esl.lasso, {}),
    "Forward, 20 columns": choosing(esl.stepwise, size={"columns": 20}),
    "Forward by three folds, conditional, 4 columns": choosing(
        esl.stepwise, size={"columns": 4}, select="cv", folds=3, inference="conditional"
    ),
}.items():
    SELECTIONS |= {f"{label}, slopes {name}": (*method, name) for name in ("none", "three of 0.25")}


def covered(name, samples):
    """One line of the table of slopes after selection, and whether it keeps the promise."""
    fitted, size, slopes = SELECTIONS[name]
    if slopes != "none" and not name.startswith("Best subset"):
        samples //= 4  # each has several intervals, and takes up to a second
    found, findings = [np.empty((0, 3))], 0
    for seed in range(samples):
        data = candidates(np.random.default_rng([seed, 2]), SLOPES[slopes], **size)
        fit = fitted(data)
        plain, ours = fit.model.fit().conf_int().to_numpy()[1:], fit.conf_int().to_numpy()[1:]
        target = np.linalg.lstsq(fit.model.exog, data["mean"], rcond=None)[0][1:]
        hits = [(ends[:, 0] <= target) & (target <= ends[:, 1]) for ends in (ours, plain)]
        found.append(np.column_stack([*hits, np.diff(ours) / np.diff(plain)]))
        findings += (ours.prod(axis=1) > 0).any()
    hits, textbook, widths = np.vstack(found).T
    line = {
        "Selection": name,
        "Covers": f"{hits.mean():.1%}",
        "Textbook": f"{textbook.mean():.0%}",
        "Width": f"{np.median(widths):.2f}, {widths.max():.1f}",
        "A finding": f"{findings / samples:.1%}",
    }
    return line, hits.mean() >= 1 - MOST


class Selection:
    """A row of the table that ``covered`` measures."""

    measure = staticmethod(covered)


ROWS |= {name: Selection() for name in SELECTIONS}

# The settings that the tests run on a few samples.
QUICK = []
