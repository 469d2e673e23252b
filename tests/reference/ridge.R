# Writes ridge.json. From the repository's root: Rscript tests/reference/ridge.R
library(mgcv)

data <- list(
  small = read.csv("tests/data/small.csv"),
  penguins = na.omit(read.csv("esl_linear/datasets/penguins.csv", na.strings = "")),
  diabetes = read.csv("esl_linear/datasets/diabetes.csv")
)
rows <- c(1, 2, 11, 24)

# A penalty of the columns' variances on the raw columns is ridge on the standardised ones.
# Factors come first in each formula, as patsy puts them there.
single <- function(name, formula, lam, standardize = TRUE, weights = NULL) {
  frame <- data[[name]]
  w <- if (is.null(weights)) rep(1, nrow(frame)) else frame[[weights]]
  y <- model.response(model.frame(as.formula(formula), frame))
  X <- model.matrix(as.formula(formula), frame)
  intercept <- colnames(X)[1] == "(Intercept)"
  if (intercept) X <- X[, -1]
  variances <- diag(cov.wt(X, w / sum(w), center = intercept, method = "ML")$cov)
  S <- diag(if (standardize) variances else 1, ncol(X))
  m <- gam(if (intercept) y ~ X else y ~ 0 + X, weights = w, paraPen = list(X = list(S, sp = lam)))
  posterior <- predict(m, se.fit = TRUE)
  list(
    data = name, formula = formula, lam = lam, standardize = standardize, weights = weights,
    params = unname(coef(m)), sampling = unname(m$Ve), posterior = unname(m$Vp),
    scalars = list(
      edf = sum(m$edf) - intercept, sigma2 = m$sig2, gcv = unname(m$gcv.ubre),
      df_resid = m$df.residual, rss = deviance(m), llf = as.numeric(logLik(m))
    ),
    aic = AIC(m), leverage = m$hat[rows], fitted = unname(fitted(m)[rows]),
    mean_se = unname(c(posterior$se.fit[rows]))
  )
}

cases <- list(
  single("diabetes", "target ~ age + bmi + bp + s1 + s2 + s5", 40),
  single("diabetes", "target ~ age + bmi + bp + s1 + s2 + s5", 2500, FALSE),
  single("penguins", "body_mass_g ~ species + sex + flipper_length_mm + bill_depth_mm", 25),
  single("small", "y ~ g + h + x + z", 3, TRUE, "w"),
  single("small", "y ~ g + h + x + z", 3, FALSE, "w"),
  single("small", "y ~ 0 + x + z + k", 5),
  single("small", "y ~ 0 + g + x", 0.5, FALSE, "w"),
  single("small", "y ~ x + z + I(x + z)", 2)
)

# The manual's conversions of lambda: glmnet's 0.5, and lm.ridge's 12.
x <- as.matrix(data$small[c("x", "z", "k")])
net <- glmnet::glmnet(x, data$small$y, alpha = 0, lambda = 0.5, thresh = 1e-24)
peers <- list(glmnet = as.numeric(coef(net)), mass = unname(coef(MASS::lm.ridge(data$small$y ~ x, lambda = 12))))

jsonlite::write_json(
  c(list(rows = rows - 1, cases = cases), peers), "tests/reference/ridge.json",
  auto_unbox = TRUE, digits = I(13), null = "null"
)
