# fixest, sandwich and did, for tests/panels. Run from this folder: Rscript panels.R
source("rdatasets.R")
library(fixest)
castle <- real("causaldata/castle")
castle$first <- ave(ifelse(castle$post == 1, castle$year, 9999), castle$sid, FUN = min)
gappy <- subset(castle, (sid * 7 + year * 3) %% 11 != 0 | abs(year - first + 0.5) < 1)

lags <- feols(l_homicide ~ l(poverty, 1:2) + f(unemployrt) + d(l_income) | sid, gappy, panel.id = ~ sid + year)
pooled <- lm(l_homicide ~ post + poverty, gappy)
kraay <- sandwich::vcovPL(pooled, cluster = gappy$sid, order.by = gappy$year, lag = 2, adjust = FALSE)

study <- function(d, covariates = "", weights = NULL) {
  formula <- as.formula(paste("l_homicide ~", covariates, "sunab(first, year) | sid + year"))
  m <- feols(formula, d, weights = weights, cluster = ~sid, fixef.rm = "none", fixef.tol = 1e-11)
  list(
    att = unname(aggregate(m, "att")[1:2]),
    periods = unname(aggregate(m, "period")[, 1]),
    cohorts = unname(aggregate(m, "cohort")[, 1])
  )
}
castle$g <- ifelse(castle$first == 9999, 0, castle$first)
groups <- did::att_gt("l_homicide", "year", "sid", "g", data = transform(castle, g = as.numeric(g)), bstrap = FALSE, cband = FALSE, base_period = "universal")
dynamic <- did::aggte(groups, "dynamic")

jsonlite::write_json(
  list(
    lags = list(coef = unname(coef(lags)), nobs = nobs(lags)),
    kraay = unname(sqrt(diag(kraay))),
    studies = list(
      balanced = study(castle),
      gappy = study(gappy, "poverty +"),
      weighted = study(castle, weights = ~popwt),
      single = study(subset(castle, first %in% c(2007, 9999))),
      all_treated = study(transform(subset(castle, first < 9999 & year < 2010), first = ifelse(first == 2010, 9999, first)))
    ),
    did = list(att = did::aggte(groups, "simple")$overall.se, periods = dynamic$egt, se = dynamic$se.egt)
  ),
  "panels.json", auto_unbox = TRUE, digits = I(17), na = "null"
)
