# A generated panel, and fixest's fits to it. Run from the project's root.
library(fixest)
set.seed(1)
d <- expand.grid(year = 1:6, worker = 1:60)
d$firm <- ifelse(runif(360) < 0.3, sample(12, 360, TRUE), d$worker %% 12 + 1)
d$region <- d$worker %% 10  # workers are nested in regions
d$shift <- sample(8, 360, TRUE)  # nothing is nested in shifts
d$w <- sample(5, 360, TRUE)
d$x <- round(rnorm(360) + d$worker / 30, 2)
d$z <- round(rnorm(360) + d$year / 3, 2)
d$y <- round(d$x - d$z / 2 + rnorm(60)[d$worker] + rnorm(12)[d$firm] + rnorm(360) * d$shift / 4, 2)
d <- d[runif(360) < ifelse(d$worker > 50, 0.25, 0.85), ]  # leaves some workers with one row

case <- function(absorbed, weighted = FALSE, singletons = "drop") {
  formula <- paste("y ~ x + z |", absorbed)
  m <- feols(as.formula(formula), d, weights = d$w^weighted, fixef.tol = 1e-11, notes = FALSE,
             fixef.rm = if (singletons == "drop") "singletons" else "none")
  errors <- function(vcov) as.vector(se(m, vcov = vcov))
  list(formula = formula, weighted = weighted, singletons = singletons, params = unname(coef(m)),
       nobs = nobs(m), rsquared = unname(r2(m, "r2")), rsquared_within = unname(r2(m, "wr2")),
       nonrobust = errors("iid"), HC1 = errors("hetero"),
       clustered = list(worker = errors(~worker), region = errors(~region),
                        shift = errors(~shift), year = errors(~year)),
       two_way = errors(vcov_cluster(m, ~worker + shift, vcov_fix = FALSE,
                                     ssc = ssc(G.df = "conventional"))))
}

cases <- list(
  one = case("worker"),
  two = case("worker + year"),
  three = case("worker + firm + year"),
  weighted = case("worker + firm + year", weighted = TRUE),
  kept = case("worker + year", singletons = "keep"),
  combined = case("firm^year")
)
jsonlite::write_json(list(data = as.list(d), cases = cases), "tests/reference/fixed_effects.json",
                     digits = I(13), auto_unbox = TRUE)
