"""From raw data to a table for a paper: fit, check, make the errors robust, test, export.

Writes penguin_table.{tex,html,md,csv} and penguin_diagnostics.png to the current folder.
The plot needs matplotlib.
"""

from pathlib import Path

from esl_linear import anova, datasets, ols, summary_col

raw = datasets.load("penguins")
# Fits can be compared only on the same rows, so drop those that any model would lose.
penguins = raw.dropna(subset=["body_mass_g", "flipper_length_mm", "species", "sex"])
print(f"{len(penguins)} of {len(raw)} birds have every measurement.")

formulas = {
    "Size": "body_mass_g ~ flipper_length_mm",
    "Additive": "body_mass_g ~ flipper_length_mm + species + sex + C(year)",
    "Interaction": "body_mass_g ~ flipper_length_mm + species * sex + C(year)",
}
models = {name: ols(formula, penguins) for name, formula in formulas.items()}

print("\nIs there curvature, or a variance that changes? (p-values)\n")
for name, model in models.items():
    fit = model.fit()
    curved, unequal = fit.reset().pvalue, fit.breusch_pagan().pvalue
    print(f"{name:12} RESET {curved:<10.2g} Breusch-Pagan {unequal:.2g}")

largest = models["Interaction"].fit()
largest.plot_diagnostics().savefig("penguin_diagnostics.png")
print("\nThe most influential birds:\n")
influence = largest.get_influence().summary_frame()[["cooks_d", "hat_diag", "student_resid"]]
print(influence.join(largest.outlier_test()["bonf(p)"]).nlargest(3, "cooks_d").round(3))
print("\nVariance inflation:\n")
print(models["Additive"].fit().vif().round(2))

# HC3 errors stay valid whether or not the variance is constant.
fits = {name: model.fit(cov_type="HC3") for name, model in models.items()}
print("\nRobust tests of each term:\n")
print(anova(fits["Interaction"], typ=2))

table = summary_col(
    fits,
    drop=["Intercept", "C(year)"],
    regressor_order=["flipper_length_mm", "sex"],
    labels={
        "flipper_length_mm": "Flipper length (mm)",
        "sex[T.male]": "Male",
        "species[T.Chinstrap]": "Chinstrap",
        "species[T.Gentoo]": "Gentoo",
        "year": "Year effects",
        "nobs": "Birds",
        "rsquared": "R²",
    },
    float_format="%.2f",
    stars=(0.05, 0.01, 0.001),
    stats=["nobs", "rsquared"],
    title="Body mass of penguins (g). The reference is a female Adelie",
)
print(f"\n{table}")
exports = {
    "tex": table.as_latex(label="tab:penguins"),  # a numbered float, with the title as its caption
    "html": table.as_html(),
    "md": table.as_markdown(),
    "csv": table.as_csv(),
}
for suffix, text in exports.items():
    Path(f"penguin_table.{suffix}").write_text(text, encoding="utf-8")
print(f"\nWrote penguin_diagnostics.png, and penguin_table as {', '.join(exports)}.")
