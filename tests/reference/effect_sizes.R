# Partial eta and omega squared from R's sums of squares. Run from the project's root.
d <- read.csv("esl_linear/datasets/penguins.csv", na.strings = c("", "NA"), stringsAsFactors = TRUE)
options(contrasts = c("contr.sum", "contr.poly"))
formula <- "body_mass_g ~ flipper_length_mm + species * sex + island"
m <- lm(as.formula(formula), d, weights = bill_depth_mm)

sizes <- function(table) {
  last <- nrow(table)
  ss <- table[-last, "Sum Sq"]
  df <- table[-last, "Df"]
  rss <- table[last, "Sum Sq"]
  mse <- rss / table[last, "Df"]
  list(eta = ss / (ss + rss), omega = (ss - df * mse) / (ss + (nobs(m) - df) * mse))
}

types <- lapply(list(anova(m), car::Anova(m), car::Anova(m, type = 3)), sizes)
jsonlite::write_json(
  list(formula = formula, types = types), "tests/reference/effect_sizes.json",
  digits = NA, auto_unbox = TRUE
)
