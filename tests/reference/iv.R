# fixest, ivreg and clubSandwich, for tests/models/test_iv.py. Run from this folder: Rscript iv.R
source("rdatasets.R")
library(fixest)
card <- real("wooldridge/card")
card$region <- as.matrix(card[paste0("reg66", 1:9)]) %*% 1:9
card$region <- as.vector(card$region)
card$g <- card$id %% 40
mroz <- subset(real("wooldridge/mroz"), inlf == 1)
mroz$g <- mroz$age
cigarettes <- transform(real("AER/CigarettesSW"), g = state)
data <- list("wooldridge/card" = card, "wooldridge/mroz" = mroz, "AER/CigarettesSW" = cigarettes)

case <- function(name, formula, weights = NULL) {
  d <- data[[name]]
  d$w <- if (is.null(weights)) 1 else d[[weights]]
  written <- as.formula(gsub("C(", "factor(", formula, fixed = TRUE))
  m <- feols(written, d, weights = ~w, vcov = "iid")
  statistic <- function(m, type) unname(sapply(fitstat(m, type), `[[`, "stat"))
  clustered <- summary(m, cluster = ~g)
  found <- list(
    data = name, formula = formula, weights = weights, names = sub("fit_", "", names(coef(m))),
    coef = unname(coef(m)), classical = unname(se(m)), HC1 = unname(se(m, vcov = "hetero")),
    cluster = unname(se(clustered)), first_f = statistic(m, "ivf1"), hausman = statistic(m, "wh"),
    fixest_sargan = if (is.list(s <- fitstat(m, "sargan")[[1]])) s$stat,
    first_f_clustered = statistic(feols(written, d, weights = ~w, cluster = ~g), "ivwald1")
  )
  parts <- trimws(strsplit(gsub("C(", "factor(", formula, fixed = TRUE), "[|~]")[[1]])
  if (length(parts) == 4) {
    three <- as.formula(paste(parts[1], "~", parts[2], "|", parts[3], "|", parts[4]))
    i <- ivreg::ivreg(three, data = d, weights = w)
    order <- match(found$names, sapply(names(coef(i)), function(n) {
      flipped <- paste(rev(strsplit(n, ":")[[1]]), collapse = ":")
      if (n %in% found$names) n else flipped
    }))
    found$HC3 <- unname(sqrt(diag(sandwich::vcovHC(i, type = "HC3"))))[order]
    found$rsquared <- summary(i)$r.squared
    found$sargan <- summary(i)$diagnostics["Sargan", "statistic"]
    if (is.null(weights)) {
      cr2 <- clubSandwich::coef_test(ivreg::ivreg(three, data = d), "CR2", cluster = d$g)
      found$CR2 <- cr2$SE[order]
      found$df <- cr2$df_Satt[order]
    }
  }
  found
}

jsonlite::write_json(
  list(
    case("wooldridge/card", "lwage ~ exper + expersq + black + south + smsa | educ ~ nearc4"),
    case("wooldridge/card", "lwage ~ exper + black | region | educ ~ nearc4 + nearc2", "weight"),
    case("wooldridge/card", "lwage ~ exper + black | educ + educ:black ~ nearc4 + nearc4:black"),
    case("wooldridge/card", "lwage ~ exper | educ ~ C(region)"),
    case("wooldridge/mroz", "lwage ~ exper + expersq | educ ~ motheduc + fatheduc"),
    case("wooldridge/mroz", "lwage ~ 1 | educ + exper ~ motheduc + huseduc + age", "hours"),
    case("AER/CigarettesSW", "log(packs) ~ log(income) | log(price) ~ tax + taxs"),
    case("AER/CigarettesSW", "log(packs) ~ log(income) | state + year | log(price) ~ tax + taxs")
  ),
  "iv.json", auto_unbox = TRUE, digits = I(17), null = "null", na = "null"
)
