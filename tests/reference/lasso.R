# Writes lasso.json. From the repository's root: Rscript tests/reference/lasso.R
suppressMessages({library(glmnet); library(pls)})

d <- read.csv("esl_linear/datasets/diabetes.csv")
x <- as.matrix(d[names(d) != "target"])
fold <- (seq_len(nrow(d)) - 1) %% 13 + 1  # 13 folds of 34 rows
lambda <- c(30, 10, 3, 1, 0.3, 0.03)
glmnet.control(fdev = 0, devmax = 1)
exact <- list(x = x, y = d$target, lambda = lambda, thresh = 1e-26, maxit = 1e8)

lasso <- function(standardize, intercept = TRUE, weighted = FALSE) {
  options <- c(exact, standardize = standardize, intercept = intercept)
  if (weighted) options$weights <- d$age
  list(standardize = standardize, intercept = intercept, weighted = weighted,
       coefs = unname(t(as.matrix(coef(do.call(glmnet, options))))))
}
cv <- do.call(cv.glmnet, c(exact, list(foldid = fold)))

components <- function(method, scale) {
  m <- get(method)(target ~ ., data = d, scale = scale, validation = "CV",
                   segments = split(seq_len(nrow(d)), fold))
  slopes <- drop(coef(m, ncomp = 1:10)) / if (scale) m$scale else 1
  list(method = method, standardize = scale, slopes = unname(t(slopes)),
       rss = unname(colSums(drop(residuals(m))^2)), cv_mse = c(m$validation$PRESS) / nrow(d))
}

jsonlite::write_json(list(
  lambda = lambda,
  lasso = list(lasso(TRUE), lasso(FALSE), lasso(TRUE, weighted = TRUE),
               lasso(FALSE, weighted = TRUE), lasso(FALSE, intercept = FALSE)),
  cv = list(mse = cv$cvm, se = cv$cvsd, min = cv$lambda.min, `1se` = cv$lambda.1se),
  components = list(components("pcr", TRUE), components("pcr", FALSE),
                    components("plsr", TRUE), components("plsr", FALSE))
), "tests/reference/lasso.json", auto_unbox = TRUE, digits = I(12))
