"""What predicts a penguin's body mass? A coefficient table, F-tests and a prediction."""

import pandas as pd

from esl_linear import anova, datasets, ols

# Fits can be compared only on the same rows, so drop the incomplete ones first.
penguins = datasets.load("penguins").dropna()

small = ols("body_mass_g ~ flipper_length_mm", penguins).fit()
full = ols("body_mass_g ~ flipper_length_mm + species + sex", penguins).fit()
print(full.summary())

print("\nDo species and sex add anything to flipper length?\n")
print(anova(small, full))

print("\nWhat does each term add to those before it?\n")
print(anova(full))

print("\nThe mass of a female Gentoo with 215 mm flippers:\n")
bird = pd.DataFrame({"flipper_length_mm": [215], "species": ["Gentoo"], "sex": ["female"]})
print(full.get_prediction(bird))
