# Marginal means, comparisons, adjusted tests and the delta method, from emmeans, multcomp and car.
# Run from the project's root.
suppressMessages({library(emmeans); library(multcomp); library(splines)})
emm_options(msg.interaction = FALSE)
set.seed(1)
read <- function(path) read.csv(path, na.strings = c("", "NA"), stringsAsFactors = TRUE)
small <- read("tests/data/small.csv")
penguins <- read("esl_linear/datasets/penguins.csv")
columns <- c("estimate", "std err", "df", "t", "p-value", "lower", "upper")
precise <- mvtnorm::GenzBretz(maxpts = 2e6, abseps = 2e-6)

figures <- function(grid, ...) {
  table <- as.data.frame(summary(grid, infer = TRUE, ...))
  table <- table[, ncol(table) - c(6, 5, 4, 1, 0, 3, 2)]
  setNames(as.list(table), columns)
}

# emmeans' own "mvt" has only three digits.
dunnett <- function(grid) {
  groups <- as.glht(grid)
  if (inherits(groups, "glht")) groups <- list(groups)
  p <- lapply(groups, function(g) summary(g, test = adjusted(algorithm = precise))$test$pvalues)
  unname(unlist(p))
}

case <- function(data, formula, variables, by = NULL, at = NULL, weights = NULL, cov = "nonrobust",
                 cluster = NULL, complete = TRUE) {
  d <- get(data)
  d$.w <- if (is.null(weights)) 1 else d[[weights]]
  ours <- formula
  formula <- as.formula(gsub("C\\(", "factor(", formula))
  d <- droplevels(na.omit(d[c(all.vars(formula), ".w", cluster)]))
  m <- lm(formula, d, weights = .w)
  v <- switch(cov, nonrobust = vcov(m, complete = FALSE),
              cluster = sandwich::vcovCL(m, d[[cluster]], type = "HC1"), sandwich::vcovHC(m, cov))
  df <- if (cov == "cluster") length(unique(d[[cluster]])) - 1 else df.residual(m)
  means <- emmeans(m, variables, by = by, at = as.list(at), vcov. = v, df = df, data = d,
                   cov.keep = character(0), nesting = NULL)
  found <- list(
    data = data, formula = ours, variables = I(variables), by = by, at = at, weights = weights,
    cov = cov, cluster = cluster, labels = means@grid[c(variables, by)], means = figures(means)
  )
  if (complete) {
    pairs <- contrast(means, "revpairwise")
    # TukeyHSD's order: the earlier level varies slowest.
    earlier <- sequence(seq_len(prod(lengths(means@levels[variables])) - 1))
    rows <- order((seq_len(nrow(pairs@grid)) - 1) %/% length(earlier), rep_len(earlier, nrow(pairs@grid)))
    ordered <- function(adjust) lapply(figures(pairs, adjust = adjust), `[`, rows)
    methods <- c("tukey", "holm", "bonferroni", "sidak", "none")
    adjusted <- lapply(methods, function(a) ordered(a)[c("p-value", "lower")])
    found$pairs <- ordered("none")
    found$adjusted <- setNames(adjusted, methods)
    if (length(variables) == 1) {
      found$contrast <- as.character(pairs@grid$contrast)[rows]
      found$dunnett <- dunnett(contrast(means, "trt.vs.ctrl1"))
    }
  }
  Filter(Negate(is.null), found)
}

mass <- function(terms) paste("body_mass_g ~", terms)
cases <- list(
  ancova = case("small", "y ~ x + g * h", "g"),
  by = case("small", "y ~ x * g + g * h", "g", by = "h"),
  cells = case("small", "y ~ g * h", c("g", "h")),
  weights = case("small", "y ~ x * g + h + z", "g", weights = "w"),
  no_intercept = case("small", "y ~ 0 + x + g * h", "h", by = "g"),
  square = case("small", "y ~ x * g + I(x**2)", "g", by = "x", at = list(x = c(3, 7))),
  at_averaged = case("small", "y ~ x * g + I(x**2)", "g", at = list(x = c(2, 3, 8))),
  at_factor = case("small", "y ~ x + g * h", "g", at = list(h = "v")),
  two_columns = case("small", "y ~ g * I(x / k) + x:z", "g"),
  cluster = case("small", "y ~ x + g + h", "g", cov = "cluster", cluster = "cl"),
  unbalanced = case("penguins", mass("species * sex + C(year)"), "year"),
  three_way = case("penguins", mass("species * sex * C(year)"), "species", by = "sex"),
  log = case("penguins", mass("log(bill_length_mm) * species + sex"), "species", cov = "HC3"),
  spline = case("penguins", mass("bs(bill_depth_mm, df=5) * sex + species"), "sex",
                by = "bill_depth_mm", at = list(bill_depth_mm = c(15, 17, 20))),
  natural = case("penguins", mass("ns(bill_depth_mm, df=3) * sex + poly(bill_length_mm, 2) + island"),
                 "island", weights = "flipper_length_mm", cov = "HC1"),
  empty_cells = case("penguins", mass("species * island"), "species", by = "island", complete = FALSE),
  empty_margins = case("penguins", mass("species * island"), "species", complete = FALSE)
)

m <- lm(y ~ x + z + g, small)
family <- function(alternative) {
  tests <- glht(m, c("z = 0", "gb = 1", "gc - gb = 2"))
  tests$alternative <- alternative
  methods <- c("none", "holm", "bonferroni")
  setNames(lapply(methods, function(a) unname(summary(tests, adjusted(a))$test$pvalues)), methods)
}
alternatives <- c(`two-sided` = "two.sided", greater = "greater", less = "less")

curve <- lm(y ~ x + I(x^2), small, weights = w)
delta <- function(text, v) {
  found <- car::deltaMethod(setNames(coef(curve), c("a", "b", "c")), text, vcov. = v)
  c(found$Estimate, found$SE)
}
functions <- c("-b / (2 * c)", "exp(b) / a", "log(a) * c")
covariances <- list(nonrobust = vcov(curve), HC3 = sandwich::vcovHC(curve))

jsonlite::write_json(
  list(
    cases = cases, t_tests = lapply(alternatives, family),
    delta = lapply(covariances, function(v) lapply(functions, delta, v = unname(v)))
  ),
  "tests/reference/means.json", digits = I(12), auto_unbox = TRUE, na = "null", dataframe = "columns"
)
