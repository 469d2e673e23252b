# Average marginal effects and average predictions, from marginaleffects. Run from the project's root.
suppressMessages({library(marginaleffects); library(splines)})
read <- function(path) read.csv(path, na.strings = c("", "NA"), stringsAsFactors = TRUE)
small <- read("tests/data/small.csv")
penguins <- read("esl_linear/datasets/penguins.csv")
# Every figure is linear in the coefficients, so a long step gives their Jacobian exactly.
long <- list("fdcenter", eps = 1)

case <- function(data, formula, variables, factor, by = NULL, at = NULL, weights = NULL,
                 cov = "nonrobust") {
  d <- get(data)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  d <- droplevels(na.omit(d[c(all.vars(as.formula(formula)), ".w")]))
  m <- do.call(lm, list(as.formula(formula), d, weights = d$.w))
  v <- if (cov == "nonrobust") vcov(m) else sandwich::vcovHC(m, cov)
  for (name in names(at)) d[[name]] <- at[[name]]
  effects <- lapply(variables, function(name) {
    found <- avg_slopes(m, variables = name, newdata = d, by = if (is.null(by)) TRUE else by,
                        wts = ".w", vcov = v, eps = 1e-5, numderiv = long)
    as.data.frame(found)[c("term", "contrast", by, "estimate", "std.error")]
  })
  means <- avg_predictions(m, variables = factor, newdata = d, wts = ".w", vcov = v, numderiv = long)
  Filter(Negate(is.null), list(
    data = data, formula = formula, variables = I(variables), factor = factor, by = by, at = at,
    weights = weights, cov = cov, effects = do.call(rbind, effects),
    means = as.data.frame(means)[c(factor, "estimate", "std.error")]
  ))
}

square <- "y ~ x * g + I(x**2) + z * h"
cases <- list(
  square = case("small", square, c("x", "g", "z", "h"), "g"),
  by = case("small", square, c("x", "g"), "g", by = "h"),
  at = case("small", square, c("x", "g"), "h", at = list(x = 4)),
  weights = case("small", square, c("x", "g"), "g", by = "h", weights = "w", cov = "HC3"),
  ratio = case("small", "y ~ 0 + g + I(x / k) + exp(z):x", c("x", "k", "z"), "g"),
  log = case("penguins", "body_mass_g ~ log(bill_length_mm) * species + sex",
             c("bill_length_mm", "species"), "species", by = "sex", cov = "HC1"),
  spline = case("penguins", "body_mass_g ~ bs(bill_depth_mm, df=5) * sex + poly(bill_length_mm, 3)",
                c("bill_depth_mm", "bill_length_mm", "sex"), "sex"),
  natural = case("penguins", "body_mass_g ~ ns(bill_depth_mm, df=3) * sex + species",
                 "bill_depth_mm", "species", by = "species")
)
jsonlite::write_json(cases, "tests/reference/slopes.json", digits = I(12), auto_unbox = TRUE,
                     dataframe = "columns")
