# Writes least_squares.json. From the repository's root: Rscript tests/reference/least_squares.R
library(splines)

data <- list(
  penguins = read.csv("esl_linear/datasets/penguins.csv", na.strings = ""),
  diabetes = read.csv("esl_linear/datasets/diabetes.csv")
)
rows <- c(1, 2, 50, 160, 200, 300, 330)  # complete in both data sets

fit <- function(name, formula, weights = NULL) {
  frame <- data[[name]]
  do.call(lm, list(as.formula(formula), frame, weights = if (!is.null(weights)) frame[[weights]]))
}

# R reads x**2 as x^2, so one spelling of a formula serves both languages.
single <- function(name, formula, weights = NULL) {
  m <- fit(name, formula, weights)
  s <- summary(m)
  new <- data[[name]][rows, ]
  w <- if (is.null(weights)) 1 else new[[weights]]
  mean <- predict(m, new, interval = "confidence", level = 0.9, se.fit = TRUE)
  obs <- predict(m, new, interval = "prediction", level = 0.9, weights = w)
  at <- as.character(rows)
  table <- anova(m)
  f <- s$fstatistic
  list(
    data = name, formula = formula, weights = weights, names = I(names(coef(m))),
    coefficients = unname(coef(s)), conf_int_90 = unname(confint(m, level = 0.9)),
    cov = unname(vcov(m)),
    scalars = list(
      nobs = nobs(m), rank = m$rank, df_resid = m$df.residual, rss = deviance(m),
      sigma2 = s$sigma^2, rsquared = s$r.squared, rsquared_adj = s$adj.r.squared,
      fvalue = f[[1]], df_model = f[[2]], f_pvalue = pf(f[[1]], f[[2]], f[[3]], lower.tail = FALSE),
      llf = as.numeric(logLik(m))
    ),
    aic = AIC(m), bic = BIC(m),
    per_row = list(fittedvalues = fitted(m)[at], resid = resid(m)[at], leverage = hatvalues(m)[at]),
    prediction_90 = unname(cbind(mean$fit[, 1], mean$se.fit, mean$fit[, 2:3], obs[, 2:3])),
    terms = rownames(table), anova = unname(as.matrix(table))
  )
}

nested <- function(name, formulas, weights = NULL) {
  table <- do.call(anova, lapply(formulas, function(formula) fit(name, formula, weights)))
  list(data = name, formulas = formulas, weights = weights, anova = unname(as.matrix(table)))
}

hypothesis <- function(name, formula, constraints, weights = NULL) {
  test <- car::linearHypothesis(fit(name, formula, weights), constraints)
  list(
    data = name, formula = formula, weights = weights,
    constraints = paste(constraints, collapse = ", "),
    fvalue = test$F[2], pvalue = test$`Pr(>F)`[2], df_num = test$Df[2], df_denom = test$Res.Df[2],
    effect = I(as.numeric(attr(test, "value"))), sd = I(unname(sqrt(diag(attr(test, "vcov")))))
  )
}

# Designs in which R codes, orders or centres otherwise, so that only these results are comparable.
spanning <- function(name, formula, weights = NULL) {
  m <- fit(name, formula, weights)
  at <- as.character(rows)
  list(
    data = name, formula = formula, weights = weights, rank = m$rank,
    per_row = list(fittedvalues = fitted(m)[at], leverage = hatvalues(m)[at]),
    anova = unname(as.matrix(anova(m)))
  )
}

jsonlite::write_json(list(
  rows = rows - 1,
  fits = list(
    single("penguins", "body_mass_g ~ flipper_length_mm"),
    single("penguins", "body_mass_g ~ flipper_length_mm + species + sex"),
    single("penguins", "body_mass_g ~ bill_length_mm * species + sex"),
    single("penguins", "bill_depth_mm ~ species * sex * body_mass_g"),
    single("penguins", "bill_depth_mm ~ sex:species + island + species + sex"),
    single("penguins", "body_mass_g ~ species + species:flipper_length_mm"),
    single("penguins", "log(body_mass_g) ~ log(flipper_length_mm) + factor(year)"),
    single("penguins", "body_mass_g ~ bs(flipper_length_mm, df=5) + species"),
    single("penguins", "body_mass_g ~ 0 + bill_length_mm + bill_depth_mm"),
    single("penguins", "body_mass_g ~ flipper_length_mm * sex + species", "bill_depth_mm"),
    single("penguins", "body_mass_g ~ ."),
    single("diabetes", "target ~ ."),
    single("diabetes", "target ~ (bmi + bp + s5)**2 + I(age**2)"),
    single("diabetes", "target ~ poly(bmi, 3) + factor(sex)"),
    single("diabetes", "target ~ bmi * factor(sex) + s5", "age"),
    single("diabetes", "target ~ 0 + bmi + s5", "age")
  ),
  spanning = list(
    spanning("penguins", "body_mass_g ~ 0 + species + flipper_length_mm"),
    spanning("penguins", "body_mass_g ~ 0 + flipper_length_mm + species", "bill_depth_mm"),
    spanning("penguins", "body_mass_g ~ 0 + species * sex", "bill_depth_mm"),
    spanning("penguins", "body_mass_g ~ 0 + species:island"),
    spanning("penguins", "body_mass_g ~ species * island + flipper_length_mm", "bill_depth_mm"),
    spanning("diabetes", "target ~ s1 + s2 + I(s1 - s2) + bmi")
  ),
  nested = list(
    nested("penguins", paste("body_mass_g ~", c(
      "1", "flipper_length_mm", "flipper_length_mm + species", "flipper_length_mm * species + island"
    ))),
    nested("penguins", paste("body_mass_g ~", c("sex", "sex * species")), "bill_depth_mm"),
    nested("diabetes", paste("target ~", c("bmi", "bs(bmi, df=5)", "bs(bmi, df=5) + bp + s5"))),
    nested("diabetes", paste("target ~", c("0 + bmi", "bmi", "bmi * factor(sex)")), "age")
  ),
  hypotheses = list(
    hypothesis("diabetes", "target ~ .", "s1 - s2 = 0"),
    hypothesis("diabetes", "target ~ .", "2*bmi + bp = 10"),
    hypothesis("diabetes", "target ~ .", c("s1 = 0", "s2 = 0", "age = 0")),
    hypothesis("diabetes", "target ~ bmi + bp + s5", c("bmi = 6", "s5 - 50*bp = 0"), "age")
  )
), "tests/reference/least_squares.json", auto_unbox = TRUE, digits = I(15), na = "null", null = "null")
