"""A two-way factorial, from the data to the ANOVA table, the comparisons and the figure."""

from esl_linear import anova, datasets, ols

penguins = datasets.load("penguins").dropna()
print(penguins.groupby(["species", "sex"]).size().unstack(), end="\n\n")

# The cells are unequal, so the order of the terms would matter to type 1 tests.
fit = ols("body_mass_g ~ species * sex", penguins).fit()
print(anova(fit, typ=2, effect_size=True), end="\n\n")

# Species and sex interact, so compare the levels of each within the levels of the other.
means = fit.marginal_means("species", by="sex")
print(means.summary(), end="\n\n")
print(means.compare().summary(), end="\n\n")
print(fit.marginal_means("sex", by="species").compare().summary())

ax = fit.plot_effect("species", by="sex")
ax.set(xlabel="Species", ylabel="Body mass (g), with 95% interval")
ax.figure.savefig("factorial.png", dpi=100)
