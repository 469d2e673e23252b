# Writes robust.json. From the repository's root: Rscript tests/reference/robust.R
suppressMessages({library(sandwich); library(lmtest); library(car); library(splines)})

# tests/inference/cases.py derives the same columns.
penguins <- read.csv("esl_linear/datasets/penguins.csv", na.strings = "")
row <- seq_len(nrow(penguins)) - 1
penguins <- transform(penguins, nest = row %/% 9, day = row %% 23, w0 = (row %% 5) / 2)
rows <- c(1, 2, 51, 161, 201, 301, 331)  # complete, and of positive weight

fit <- function(formula, weights, ...) {
  frame <- penguins
  frame$w <- if (is.null(weights)) 1 else frame[[weights]]
  frame <- frame[!is.na(frame$w) & frame$w > 0, ]
  frame <- frame[complete.cases(frame[all.vars(as.formula(formula))]), ]
  m <- do.call(lm, list(as.formula(formula), frame, weights = frame$w, ...))
  m$frame <- frame
  m
}

covariance <- function(m, kind) switch(kind,
  nonrobust = vcov(m, complete = FALSE),
  cluster = vcovCL(m, m$frame$nest, type = "HC1"),
  uncorrected = vcovCL(m, m$frame$nest, type = "HC0", cadjust = FALSE),
  two_way = vcovCL(m, m$frame[c("nest", "day")], type = "HC1"),
  HAC = NeweyWest(m, lag = 4, prewhite = FALSE),
  HAC_corrected = NeweyWest(m, lag = 4, prewhite = FALSE, adjust = TRUE),
  vcovHC(m, kind)
)
kinds <- c("HC0", "HC1", "HC2", "HC3", "cluster", "uncorrected", "two_way", "HAC", "HAC_corrected")
df_of <- function(m, kind) switch(kind,
  cluster = , uncorrected = length(unique(m$frame$nest)) - 1,
  two_way = min(lengths(lapply(m$frame[c("nest", "day")], unique))) - 1,
  m$df.residual
)
each <- function(names, f) sapply(names, f, simplify = FALSE)

robust <- function(m, kind) {
  v <- covariance(m, kind)
  df <- df_of(m, kind)
  slopes <- diag(ncol(v))[colnames(v) != "(Intercept)", , drop = FALSE]
  f <- linearHypothesis(m, slopes, vcov. = v, singular.ok = TRUE)$F[2]
  # A two-way covariance may be indefinite, and then the Wald statistic is no F.
  if (min(eigen(cov2cor(slopes %*% v %*% t(slopes)))$values) < 0) f <- NA_real_
  table <- coeftest(m, v, df = df)[colnames(v), ]
  list(
    bse = table[, 2], pvalues = table[, 4], last_row = v[ncol(v), ], df = df,
    fvalue = f, f_pvalue = pf(f, nrow(slopes), df, lower.tail = FALSE)
  )
}

by_term <- function(table) {
  keep <- rownames(table) != "Residuals"
  column <- function(pattern) I(table[keep, grep(pattern, names(table))[1]])
  squares <- if ("Sum Sq" %in% names(table)) column("Sum Sq")
  list(terms = I(rownames(table)[keep]), df = column("Df"), F = column("^F"), sum_sq = squares)
}

term_tests <- function(m, type) c(
  list(nonrobust = by_term(Anova(m, type = type))),
  each(c("HC3", "cluster"), function(k) by_term(Anova(m, type = type, vcov. = covariance(m, k))))
)

influence_of <- function(m) {
  at <- as.character(rows + 1)
  outlier <- outlierTest(m, cutoff = Inf, n.max = 1)
  list(
    hat = hatvalues(m)[at], internal = rstandard(m)[at], external = rstudent(m)[at],
    press = (resid(m) / (1 - hatvalues(m)))[at], cooks = cooks.distance(m)[at],
    dffits = dffits(m)[at], cov_ratio = covratio(m)[at], dfbetas = unname(dfbetas(m)[at, ]),
    outlier = list(
      row = as.integer(names(outlier$rstudent)) - 1, t = outlier$rstudent[[1]],
      p = outlier$p[[1]], bonferroni = min(outlier$bonf.p[[1]], 1, na.rm = TRUE)
    )
  )
}

# lmtest's weighted bptest changes with the scale of the weights, and resettest ignores them.
# So weighted fits get the two regressions written out.
specification <- function(m, weighted) {
  w <- m$frame$w
  x <- model.matrix(m)[, !is.na(coef(m))]
  y <- model.response(model.frame(m))
  f <- fitted(m) / sd(fitted(m))
  if (attr(terms(m), "intercept")) f <- f - mean(f)
  small <- lm(y ~ 0 + x, weights = w)
  large <- lm(y ~ 0 + x + I(f^2) + I(f^3), weights = w)
  squares <- lm(I(w * resid(m)^2) ~ x)
  bp <- nobs(m) * summary(squares)$r.squared
  out <- list(
    bp = c(bp, pchisq(bp, squares$rank - 1, lower.tail = FALSE), squares$rank - 1),
    reset = unlist(anova(small, large)[2, c("F", "Pr(>F)")], use.names = FALSE),
    reset_HC3 = unlist(waldtest(small, large, vcov = vcovHC)[2, 3:4], use.names = FALSE)
  )
  plain <- lm(formula(m), m$frame)
  if (!weighted && !anyNA(coef(m))) {
    out$reset <- with(resettest(plain), unname(c(statistic, p.value)))
    if (attr(terms(m), "intercept"))
      out$bp <- with(bptest(plain), unname(c(statistic, p.value, parameter)))
  }
  out
}

single <- function(formula, weights = NULL) {
  m <- fit(formula, weights)
  out <- list(
    formula = formula, weights = weights, names = names(which(!is.na(coef(m)))),
    robust = each(kinds, function(kind) robust(m, kind)), influence = influence_of(m),
    specification = specification(m, !is.null(weights))
  )
  if (anyNA(coef(m))) return(c(out, list(type2 = list(nonrobust = by_term(Anova(m))))))
  old <- options(contrasts = c("contr.sum", "contr.sum"))
  on.exit(options(old))
  gvif <- as.matrix(suppressWarnings(vif(m)))
  # With one column in every term, car gives the VIF alone, whose root is the adjusted figure.
  adjusted <- if (ncol(gvif) == 3) gvif[, 3] else sqrt(gvif[, 1])
  c(out, list(
    type2 = term_tests(m, 2), type3 = term_tests(fit(formula, weights), 3),
    vif = list(terms = rownames(gvif), gvif = unname(gvif[, 1]), adjusted = unname(adjusted))
  ))
}

nested <- function(weights = NULL) {
  formulas <- paste("body_mass_g ~", c("sex", "sex + bill_length_mm", "sex * bill_length_mm + species"))
  fits <- lapply(formulas, fit, weights)
  wald <- function(kind) sapply(1:2, function(i) {
    waldtest(fits[[i]], fits[[i + 1]], vcov = covariance(fits[[i + 1]], kind))$F[2]
  })
  list(formulas = formulas, weights = weights, F = each(c("HC3", "cluster", "two_way", "HAC"), wald))
}

# bill_length_mm + bill_depth_mm = 50 and year = -10, by substitution.
constrained <- function(weights = NULL) {
  m <- fit(paste(
    "I(body_mass_g - 50 * bill_depth_mm + 10 * year) ~",
    "I(bill_length_mm - bill_depth_mm) + flipper_length_mm"
  ), weights)
  list(
    weights = weights, params = coef(m), rss = deviance(m), df_resid = m$df.residual,
    llf = as.numeric(logLik(m)), influence = influence_of(m),
    bse = each(c("nonrobust", kinds), function(kind) sqrt(diag(covariance(m, kind))))
  )
}

jsonlite::write_json(list(
  rows = rows,
  fits = list(
    single("body_mass_g ~ flipper_length_mm + species + sex"),
    single("body_mass_g ~ bill_length_mm * species + sex", "bill_depth_mm"),
    single("bill_depth_mm ~ species * sex * bill_length_mm", "w0"),
    single("log(body_mass_g) ~ bs(flipper_length_mm, df=4) + island + island:sex"),
    single("body_mass_g ~ 0 + bill_length_mm + bill_depth_mm"),
    single("body_mass_g ~ species * island + bill_depth_mm", "w0")
  ),
  nested = list(nested(), nested("w0")),
  constrained = list(constrained(), constrained("w0"))
), "tests/reference/robust.json", auto_unbox = TRUE, digits = I(12), na = "null", null = "null")
