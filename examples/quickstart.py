"""What predicts a penguin's body mass? A coefficient table, F-tests and a prediction."""

import pandas as pd

from esl_linear import anova, datasets, ols

# Fits can be compared only on the same rows, so drop the incomplete ones first.
penguins = datasets.load("penguins").dropna()

small = ols("body_mass_g ~ flipper_length_mm", penguins).fit()
full = ols("body_mass_g ~ flipper_length_mm + species + sex", penguins).fit()
print(full.summary())

print("\nDo species and sex add anything to flipper length?\n")
comparison = anova(small, full)
for number, formula in comparison.pop("formula").items():
    print(f"{number}: {formula}")
print(comparison.to_string(na_rep=""))

print("\nWhat does each term add to those before it?\n")
print(anova(full).to_string(na_rep=""))

print("\nThe mass of a female Gentoo with 215 mm flippers, with 95% intervals:\n")
bird = pd.DataFrame({"flipper_length_mm": [215], "species": ["Gentoo"], "sex": ["female"]})
print(full.get_prediction(bird).summary_frame().round().to_string(index=False))
