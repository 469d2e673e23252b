# clubSandwich's CR2 on the penguins. From the project's root: Rscript tests/reference/cr2.R
library(clubSandwich)
d <- na.omit(read.csv("esl_linear/datasets/penguins.csv", na.strings = c("", "NA")))
d$y <- d$body_mass_g
d$x <- d$bill_length_mm
d$z <- d$flipper_length_mm
d$site <- paste(d$species, d$island, d$year)  # 15 unequal clusters
d$brood <- paste(d$site, d$sex)
d$one <- 1
# With far wider weights, clubSandwich takes a zero eigenvalue's rounding error for a true one.
d$varying <- d$bill_depth_mm - 12
d$level <- d$year - 2006
d$treated <- as.numeric(d$site == "Adelie Dream 2008")

figures <- function(terms, weights) {
  d$w <- d[[weights]]
  fit <- lm(as.formula(paste("y ~", terms)), d, weights = w)
  v <- vcovCR(fit, d$site, type = "CR2", inverse_var = TRUE)
  each <- coef_test(fit, v, coefs = c("x", "z"))
  both <- Wald_test(fit, constrain_zero(c("x", "z")), v, test = "HTZ")
  list(terms = terms, weights = weights, se = each$SE, df = each$df_Satt, p = each$p_Satt,
       joint = c(both$Fstat, both$df_denom, both$p_val))
}
models <- c("x + z", "x + z + treated", "x + z + sex", "x + z + site", "x + z + site + sex",
            "x + z + brood + island")
cases <- expand.grid(terms = models, weights = c("one", "level", "varying"), stringsAsFactors = FALSE)
jsonlite::write_json(unname(Map(figures, cases$terms, cases$weights)), "tests/reference/cr2.json",
                     digits = NA, auto_unbox = TRUE, pretty = TRUE)
