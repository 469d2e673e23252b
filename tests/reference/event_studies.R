# Event studies by fixest's sunab and by did, on generated data that are stored with them.
# Run from this folder: Rscript event_studies.R.
library(fixest)
library(did)
set.seed(1)

states <- data.frame(state = 1:48, first = rep(c(3, 5, 6, 9999), each = 12), region = 1:3)
states$size <- round(exp(rnorm(48, 0, 0.4)), 2)
panel <- merge(states, data.frame(year = 1:7))
panel$shock <- rnorm(48)[panel$state] + rnorm(nrow(panel), 0, 0.5) + panel$region * sin(panel$year)
people <- panel[rep(seq_len(nrow(panel)), sample(1:4, nrow(panel), replace = TRUE)), ]
people$person <- ave(people$year, people$state, people$year, FUN = seq_along)
people$x <- round(rnorm(nrow(people)) + people$year * people$state / 100, 2)
people$w <- round(people$size * runif(nrow(people), 0.5, 2), 2)
effect <- pmax(people$year - people$first + 1, 0) * (1 + people$first / 5)
people$y <- round(people$shock + effect + people$x / 2 + rnorm(nrow(people)), 2)
people$shock <- NULL
balanced <- subset(people, person == 1)
samples <- list(
  people = people,
  balanced = balanced,
  unbalanced = subset(balanced, (state * 5 + year * 3) %% 7 != 0)
)

sunab_fit <- function(sample, terms, effects, weights, cluster) {
  formula <- paste("y ~", terms, "+ sunab(first, year) | state +", effects)
  d <- samples[[sample]]
  m <- feols(
    as.formula(formula), d, weights = d$w^weights, cluster = d[[cluster]],
    fixef.rm = "none", fixef.tol = 1e-11
  )
  figures <- function(table) unname(table[, 1:2, drop = FALSE])
  list(
    sample = sample, terms = terms, effects = effects, weights = weights, cluster = cluster,
    att = figures(aggregate(m, "att")),
    periods = figures(aggregate(m, "period")),
    cohorts = figures(aggregate(m, "cohort")),
    slopes = figures(coeftable(m)[rownames(coeftable(m)) == "x", , drop = FALSE])
  )
}
cases <- rbind(
  expand.grid(
    sample = c("people", "unbalanced"), terms = c("1", "x"), effects = c("year", "region^year"),
    weights = c(FALSE, TRUE), cluster = "state", stringsAsFactors = FALSE
  ),
  expand.grid(
    sample = c("people", "unbalanced"), terms = "x", effects = "year", weights = TRUE,
    cluster = c("year", "region"), stringsAsFactors = FALSE
  )
)

cells <- function(d, ...) {
  d$g <- ifelse(d$first == 9999, 0, d$first)
  att_gt("y", "year", gname = "g", data = d, bstrap = FALSE, cband = FALSE, base_period = "universal", ...)
}
by_cell <- function(m) list(cohort = m$group, year = m$t, effect = m$att)
weighted <- cells(balanced, idname = "state", weightsname = "size")
dynamic <- aggte(weighted, "dynamic")
simple <- aggte(weighted, "simple")

jsonlite::write_json(
  list(
    people = as.list(people),
    sunab = unname(do.call(Map, c(sunab_fit, cases))),
    did = list(
      att = c(simple$overall.att, simple$overall.se),
      periods = dynamic$egt, effects = dynamic$att.egt, se = dynamic$se.egt,
      people = by_cell(cells(people, panel = FALSE, weightsname = "w")),
      unbalanced = by_cell(
        cells(samples$unbalanced, idname = "state", weightsname = "size", allow_unbalanced_panel = TRUE)
      )
    )
  ),
  "event_studies.json", auto_unbox = TRUE, digits = I(13), na = "null"
)
