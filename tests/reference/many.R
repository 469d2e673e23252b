# Writes many.json. Run from the repository's root: Rscript tests/reference/many.R
source("tests/reference/rdatasets.R")
suppressMessages({library(limma); library(car); library(jsonlite)})
set.seed(1)
x <- round(rnorm(12), 2)
g <- factor(rep(c("a", "b", "c"), 4))
y <- round(matrix(rnorm(40 * 12), 40) * sqrt(4 / rchisq(40, 4)) + outer(1:40 < 9, x), 3)
gappy <- y
gappy[cbind(1:30, sample(12, 30, TRUE))] <- NA
gappy[31, -(1:4)] <- NA  # no residual degrees of freedom
alike <- round(residuals(lm(t(y) ~ x + g)), 9)
alike <- t(alike) / sqrt(colSums(alike^2)) * (1 + 1:40 / 400) + outer(1:40 / 40, x)
moderated <- function(y) {
  fit <- eBayes(lmFit(y, model.matrix(~ x + g)))
  p <- fit$p.value[, "x"]
  list(y = y, t = fit$t[, "x"], p = p, F = topTable(fit, 3:4, Inf, sort.by = "none")$F,
       adjusted = lapply(c(fdr = "BH", holm = "holm", bonferroni = "bonferroni"), p.adjust, p = p))
}
soils <- real("carData/Soils")[-c(1, 2, 20), ]
tests <- Manova(lm(cbind(pH, N, Dens, P) ~ Contour * Depth + Conduc, soils))
pillai <- t(sapply(seq_along(tests$terms), function(j) {
  roots <- Re(eigen(qr.coef(qr(tests$SSPE), tests$SSP[[j]]))$values)
  car:::Pillai(roots, tests$df[j], tests$error.df)
}))
write_json(list(x = x, complete = moderated(y), gappy = moderated(gappy), alike = moderated(alike),
                terms = tests$terms, pillai = pillai),
           "tests/reference/many.json", digits = NA, na = "null")
