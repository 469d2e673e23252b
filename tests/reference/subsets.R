# Writes subsets.json. From the repository's root: Rscript tests/reference/subsets.R
data <- list(
  penguins = na.omit(read.csv("esl_linear/datasets/penguins.csv", na.strings = "")),
  diabetes = read.csv("esl_linear/datasets/diabetes.csv")
)

# The 10 standardised predictors, their 9 squares, and the first 11 of their products.
x <- scale(data$diabetes[1:10])
pairs <- combn(10, 2)[, 1:11]
data$quadratic <- data.frame(cbind(x, x[, -2]^2, x[, pairs[1, ]] * x[, pairs[2, ]]))
names(data$quadratic) <- paste0("x", 0:29)
data$quadratic$target <- data$diabetes$target

search <- function(method, name, weights = NULL, intercept = TRUE, keep = NULL) {
  frame <- data[[name]]
  x <- as.matrix(frame[setdiff(names(frame), c("target", weights))])
  found <- summary(leaps::regsubsets(
    x, frame$target, weights = if (is.null(weights)) rep(1, nrow(x)) else frame[[weights]],
    intercept = intercept, force.in = keep, nvmax = ncol(x), method = method
  ))
  members <- apply(found$which[, colnames(x)], 1, function(row) paste(row + 0, collapse = ""))
  list(
    method = method, data = name, weights = weights, intercept = intercept,
    keep = I(as.character(keep)), members = unname(members), rss = found$rss, cp = found$cp,
    rsquared_adj = found$adjr2
  )
}

walk <- function(name, formula, select, direction = "both", weights = NULL, keep = "1") {
  frame <- data[[name]]
  upper <- formula(terms(as.formula(formula), data = frame))
  lower <- update(upper, paste(". ~", keep))
  start <- do.call(lm, list(
    if (direction == "backward") upper else lower, frame,
    weights = if (!is.null(weights)) frame[[weights]]
  ))
  k <- if (select == "aic") 2 else log(nrow(frame))
  m <- step(start, list(lower = lower, upper = upper), direction = direction, k = k, trace = 0)
  list(
    data = name, formula = formula, select = select, direction = direction, weights = weights,
    keep = I(setdiff(keep, "1")), steps = I(as.character(m$anova$Step[-1])),
    rss = m$anova$`Resid. Dev`, terms = I(labels(terms(m)))
  )
}

methods <- c("exhaustive", "forward", "backward")
birds <- "(species + sex + island + bill_length_mm + bill_depth_mm + flipper_length_mm)**2"
jsonlite::write_json(list(
  leaps = c(
    lapply(methods, search, "diabetes"),
    lapply(methods, search, "quadratic"),
    lapply(methods, search, "diabetes", weights = "age"),
    lapply(methods, search, "diabetes", intercept = FALSE),
    lapply(methods, search, "diabetes", keep = c("age", "sex"))
  ),
  step = list(
    walk("diabetes", "target ~ .", "aic"),
    walk("diabetes", "target ~ .", "bic"),
    walk("diabetes", "s5 ~ .**2", "aic"),
    walk("diabetes", "s2 ~ .", "bic"),
    walk("diabetes", "target ~ .**2", "aic"),
    walk("diabetes", "target ~ .**2", "aic", keep = "s4"),
    walk("quadratic", "target ~ .", "aic"),
    walk("penguins", paste("body_mass_g ~", birds), "aic"),
    walk("penguins", paste("body_mass_g ~", birds), "bic", weights = "bill_length_mm", keep = "island"),
    walk("penguins", "bill_length_mm ~ (species + sex + body_mass_g + bill_depth_mm)**3", "aic"),
    walk("penguins", "year ~ species * sex * bill_depth_mm + island", "aic", "backward"),
    walk("penguins", paste("body_mass_g ~", birds), "aic", "backward"),
    walk("penguins", paste("body_mass_g ~", birds), "aic", "forward")
  )
), "tests/reference/subsets.json", auto_unbox = TRUE, digits = I(13), null = "null")
