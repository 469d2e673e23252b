# Writes splines.json. From the repository's root: Rscript tests/reference/splines.R
library(splines)

small <- read.csv("tests/data/small.csv")
new <- data.frame(x = c(-20, 3.3, 40), g = c("a", "b", "c"))
formulas <- c("y ~ ns(x, df=1)", "y ~ ns(x, df=4)", "y ~ g + ns(x, knots=c(4, 6))")
cases <- lapply(formulas, function(formula) {
  fit <- lm(as.formula(formula), small)
  list(formula = formula, coef = unname(coef(fit)), predicted = unname(predict(fit, new)))
})
jsonlite::write_json(
  list(new = as.list(new), cases = cases), "tests/reference/splines.json",
  auto_unbox = TRUE, digits = I(15)
)
