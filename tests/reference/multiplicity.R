# Writes multiplicity.json. Run from the repository's root.
library(mvtnorm)
set.seed(1)

# JSON has no infinity, so df = 0 stands for the normal curve, as it does in mvtnorm.
tukey <- expand.grid(means = c(3, 6, 20), df = c(4.5, 12, 200, 0), t = c(0.5, 2, 3.5))
df <- ifelse(tukey$df == 0, Inf, tukey$df)
tukey$p <- ptukey(sqrt(2) * tukey$t, tukey$means, df, lower.tail = FALSE)
tukey$critical <- qtukey(0.95, tukey$means, df) / sqrt(2)

# ptukey loses the far tail. Integrate the density of the range against the scale's distribution.
far_tail <- function(means, df, t) {
  density <- Vectorize(function(r) {
    inner <- function(z) dnorm(z + r / 2) * dnorm(z - r / 2) *
      (pnorm(z + r / 2) - pnorm(z - r / 2))^(means - 2)
    means * (means - 1) * integrate(inner, -9, 9, rel.tol = 1e-11, abs.tol = 0)$value
  })
  outer <- function(r) density(r) * pchisq(df * r^2 / (2 * t^2), df)
  sum(sapply(0:39, function(a) integrate(outer, a, a + 1, rel.tol = 1e-10, abs.tol = 1e-200)$value))
}
far <- expand.grid(means = c(4, 100), df = c(0.5, 2, 30, 500), t = c(4, 15))
far$p <- mapply(far_tail, far$means, far$df, far$t)

one_factor <- function(loadings) tcrossprod(loadings) + diag(1 - loadings^2)
correlations <- list(
  balanced = one_factor(rep(sqrt(0.5), 3)),
  unbalanced = one_factor(c(0.3, -0.95, 0.7)),
  pair = one_factor(c(0.9, -0.8)),
  general = matrix(c(1, 0.6, -0.3, 0.6, 1, 0.4, -0.3, 0.4, 1), 3),
  steep = one_factor(c(0.999, 0.998, 0.5)),
  six = 0.7^abs(outer(1:6, 1:6, "-"))
)
dunnett <- expand.grid(
  name = names(correlations), df = c(8, 0), alternative = c("two-sided", "greater"),
  t = c(1, 2.6), stringsAsFactors = FALSE
)
joint <- function(name, df, alternative, t) {
  r <- correlations[[name]]
  m <- nrow(r)
  if (m > 3) {
    lower <- if (alternative == "greater") -Inf else -t
    p <- pmvt(rep(lower, m), rep(t, m), df = df, corr = r, algorithm = GenzBretz(3e5, 1e-6))
    return(c(1 - p, attr(p, "error")))
  }
  below <- function(signs) pmvt(upper = t * signs, df = df, corr = r, algorithm = TVPACK(1e-13))
  if (alternative == "greater") return(c(1 - below(rep(1, m)), 0))
  corners <- as.matrix(expand.grid(rep(list(c(1, -1)), m)))
  c(1 - sum(apply(corners, 1, function(signs) prod(signs) * below(signs))), 0)
}
dunnett[c("p", "error")] <- t(do.call(mapply, c(list(joint), dunnett)))

scores <- c(2.9, -0.3, 2.2, -2.2, 4.5, 1.1)
single <- 2 * pt(-abs(scores), 9)
jsonlite::write_json(
  list(
    tukey = tukey, far = far, correlations = correlations, dunnett = dunnett, scores = scores,
    none = single, holm = p.adjust(single, "holm"), bonferroni = p.adjust(single, "bonferroni")
  ),
  "tests/reference/multiplicity.json", digits = NA
)
