# clubSandwich's CR2 with a cluster for each row, which is cov_type="robust".
# From the project's root: Rscript tests/reference/row_robust.R
library(clubSandwich)
d <- na.omit(read.csv("esl_linear/datasets/penguins.csv", na.strings = c("", "NA")))
d <- d[seq(1, nrow(d), by = 3), ]
d$y <- d$body_mass_g
d$x <- d$bill_length_mm
d$z <- d$flipper_length_mm
d$site <- paste(d$species, d$island, d$year)
d$one <- 1
d$varying <- d$bill_depth_mm - 12
d$three <- as.numeric(seq_len(nrow(d)) <= 3)
d$first <- as.numeric(seq_len(nrow(d)) == 1)

figures <- function(terms, weights) {
  d$w <- d[[weights]]
  fit <- lm(as.formula(paste("y ~", terms)), d, weights = w)
  v <- vcovCR(fit, seq_len(nrow(d)), type = "CR2", inverse_var = TRUE)
  each <- coef_test(fit, v, coefs = 2:3)
  both <- Wald_test(fit, constrain_zero(2:3), v, test = "HTZ")
  list(terms = terms, weights = weights, se = each$SE, df = each$df_Satt, p = each$p_Satt,
       joint = c(both$Fstat, both$df_denom, both$p_val))
}
models <- c("x + z", "x + three", "x + z + first", "x + z + site", "x + three + site + sex")
cases <- expand.grid(terms = models, weights = c("one", "varying"), stringsAsFactors = FALSE)
jsonlite::write_json(unname(Map(figures, cases$terms, cases$weights)),
                     "tests/reference/row_robust.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
