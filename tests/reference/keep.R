# Writes keep.json. From the repository's root: Rscript tests/reference/keep.R
suppressMessages(library(glmnet))

d <- read.csv("esl_linear/datasets/diabetes.csv")
x <- as.matrix(d[names(d) != "target"])
keep <- c("age", "sex", "s1")
lambda <- c(30, 10, 3, 1, 0.3, 0.03)
glmnet.control(fdev = 0, devmax = 1)

case <- function(alpha, standardize, weighted) {
  w <- if (weighted) d$age else rep(1, nrow(d))
  fit <- glmnet(x, d$target, weights = w, alpha = alpha, lambda = lambda,
                penalty.factor = as.numeric(!colnames(x) %in% keep),
                standardize = standardize, thresh = 1e-26, maxit = 1e8)
  list(alpha = alpha, standardize = standardize, weighted = weighted,
       coefs = unname(t(as.matrix(coef(fit)))))
}

jsonlite::write_json(list(
  keep = keep,
  lambda = lambda,
  cases = list(case(1, TRUE, FALSE), case(0, TRUE, TRUE), case(0.5, FALSE, TRUE))
), "tests/reference/keep.json", auto_unbox = TRUE, digits = I(12))
