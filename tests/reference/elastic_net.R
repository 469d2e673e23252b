# Writes elastic_net.json. From the repository's root: Rscript tests/reference/elastic_net.R
suppressMessages(library(glmnet))

d <- read.csv("esl_linear/datasets/diabetes.csv")
x <- as.matrix(d[names(d) != "target"])
lambda <- c(30, 10, 3, 1, 0.3, 0.03)
glmnet.control(fdev = 0, devmax = 1)

case <- function(alpha, standardize, weighted) {
  w <- if (weighted) d$age else rep(1, nrow(d))
  fit <- glmnet(x, d$target, weights = w, alpha = alpha, lambda = lambda,
                standardize = standardize, thresh = 1e-26, maxit = 1e8)
  list(alpha = alpha, standardize = standardize, weighted = weighted,
       coefs = unname(t(as.matrix(coef(fit)))))
}

jsonlite::write_json(list(
  lambda = lambda,
  cases = list(case(0.5, TRUE, FALSE), case(0.1, FALSE, FALSE), case(0.9, TRUE, TRUE))
), "tests/reference/elastic_net.json", auto_unbox = TRUE, digits = I(12))
