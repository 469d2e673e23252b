# Writes experiments.json. Run from the repository's root: Rscript tests/reference/experiments.R
source("tests/reference/rdatasets.R")
suppressMessages({library(afex); library(emmeans); library(jsonlite)})
options(contrasts = c("contr.sum", "contr.poly"))
factors <- function(d, names) { d[names] <- lapply(d[names], factor); d }
figures <- function(x) {
  s <- as.data.frame(summary(x, infer = TRUE))
  first <- which(names(s) == "SE") - 1
  list(estimate = s[[first]], se = s$SE, df = s$df, lower = s$lower.CL, upper = s$upper.CL,
       p = s$p.value)
}
strata <- function(fit) {
  rows <- lapply(summary(fit), function(s) {
    s <- s[[1]]
    data.frame(term = trimws(rownames(s)), df = s$Df, sum_sq = s[["Sum Sq"]], F = s[["F value"]],
               p = s[["Pr(>F)"]], df_denom = s$Df[nrow(s)])
  })
  as.list(subset(do.call(rbind, rows), term != "Residuals"))
}
repeated <- function(fit) {
  plain <- anova(fit, correction = "none", es = "pes")
  corrected <- anova(fit, correction = "GG")
  list(term = rownames(plain), df = plain[["num Df"]], df_denom = plain[["den Df"]], F = plain$F,
       epsilon = corrected[["num Df"]] / plain[["num Df"]], p = corrected[["Pr(>F)"]],
       eta = plain$pes)
}
out <- list()

oats <- factors(real("MASS/oats"), c("B", "V", "N"))
fit <- aov(Y ~ N * V + Error(B / V), oats)
out$oats <- list(table = strata(fit), V = figures(emmeans(fit, ~V)),
  cells = figures(emmeans(fit, ~ N * V)),
  V_by_N = figures(contrast(emmeans(fit, ~ V | N), "revpairwise")),
  poly = figures(contrast(emmeans(fit, ~N), "poly")))

plots <- expand.grid(c = 1:2, b = 1:3, a = 1:3, block = 1:4)
plots$y <- with(plots, a + c / 2 + 3 * sin(block) + 2 * sin(7 * block + a^2) +
  sin(block * a * 5 + b^3) + sin(seq_along(a)^2) / 2)
plots <- factors(plots, c("block", "a", "b", "c"))
fit <- aov(y ~ a * b * c + Error(block / a / b), plots)
out$split_split <- list(y = plots$y, table = strata(fit), cells = figures(emmeans(fit, ~ a * b * c)))
fit <- aov(y ~ a * b + Error(block / (a * b)), plots)
out$strips <- list(table = strata(fit), cells = figures(emmeans(fit, ~ a * b)))
out$npk <- strata(aov(yield ~ N * P * K + Error(block),
                      factors(real("datasets/npk"), c("block", "N", "P", "K"))))

long <- factors(real("carData/OBrienKaiserLong"), c("id", "hour", "phase", "treatment", "gender"))
fit <- aov_ez("id", "score", long, between = c("treatment", "gender"), within = c("phase", "hour"))
out$obrien <- list(table = repeated(fit), hour = figures(emmeans(fit, ~hour)),
  treatment = figures(emmeans(fit, ~treatment)),
  phases = figures(contrast(emmeans(fit, ~ phase | treatment), "revpairwise")))

teeth <- factors(real("nlme/Orthodont"), c("Subject", "Sex", "age"))
fit <- aov_ez("Subject", "distance", teeth, between = "Sex", within = "age")
out$teeth <- list(table = repeated(fit), cells = figures(emmeans(fit, ~ age * Sex)),
  sexes = figures(contrast(emmeans(fit, ~ Sex | age), "revpairwise")),
  aov = strata(aov(distance ~ Sex * age + Error(Subject), teeth)))

breaks <- factors(real("datasets/warpbreaks"), c("wool", "tension"))[-c(1, 2, 30), ]
means <- emmeans(lm(breaks ~ wool * tension, breaks), ~ tension | wool)
simple <- joint_tests(means, by = "wool")
out$breaks <- list(
  planned = figures(contrast(means, list(low = c(-1, 2, -1), high = c(1, 0, -1)))),
  scheffe = figures(contrast(means, "revpairwise", adjust = "scheffe")),
  greater = as.list(test(contrast(means, "revpairwise"), side = ">", adjust = "none")["p.value"]),
  simple = list(F = simple$F.ratio, p = simple$p.value))
links <- list(log = log(breaks) ~ wool * tension, log10 = log10(breaks) ~ wool * tension,
              log2 = log2(breaks) ~ wool * tension, log1p = log1p(breaks) ~ wool * tension,
              shifted = log(breaks + 3) ~ wool * tension, sqrt = sqrt(breaks) ~ wool * tension,
              inverse = inverse(breaks) ~ wool * tension)
out$links <- lapply(links, function(f) {
  means <- emmeans(eval(bquote(lm(.(f), breaks))), ~ tension | wool, type = "response")
  list(means = figures(means), pairs = figures(contrast(means, "revpairwise")))
})

breaks$site <- factor(paste(breaks$wool, breaks$tension))
breaks <- droplevels(subset(breaks, site != "B M"))
out$nested <- figures(emmeans(lm(breaks ~ wool / site, breaks), ~wool))

# Repeated measures with several trials in a cell, sphericity, and variance components.
suppressMessages(library(lme4))
paper <- function(fit) {
  plain <- summary(fit)$univariate.tests[-1, , drop = FALSE]
  corrected <- anova(fit, correction = "GG", es = "ges")
  c(repeated(fit), list(sum_sq = plain[, "Sum Sq"], sum_sq_error = plain[, "Error SS"],
    df_corrected = corrected[["num Df"]], df_denom_corrected = corrected[["den Df"]],
    eta_sq_generalized = corrected$ges))
}
sphericity <- function(fit) {
  s <- summary(fit)
  list(term = rownames(s$sphericity.tests), W = s$sphericity.tests[, 1],
       p = s$sphericity.tests[, 2], epsilon_gg = s$pval.adjustments[, "GG eps"],
       epsilon_hf = pmin(s$pval.adjustments[, "HF eps"], 1))
}
components <- function(formula, data) {
  tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12))
  found <- as.data.frame(VarCorr(lmer(formula, data, control = tight)))
  as.list(setNames(found$vcov, found$grp))
}
machines <- factors(real("nlme/Machines"), c("Worker", "Machine"))
lost <- c(2, 3, 6, 8, 9, 12, 19, 20, 27, 33)
out$machines <- lapply(list(whole = machines, uneven = machines[-lost, ]), function(data) {
  fit <- aov_ez("Worker", "score", data, within = "Machine", fun_aggregate = mean)
  list(table = paper(fit), sphericity = sphericity(fit), means = figures(emmeans(fit, ~Machine)),
       pairs = figures(contrast(emmeans(fit, ~Machine), "revpairwise", adjust = "holm")))
})
out$machines$lost <- lost - 1
out$machines$aov <- strata(aov(score ~ Machine + Error(Worker / Machine), machines))
fit <- aov_ez("id", "score", long, between = c("treatment", "gender"), within = c("phase", "hour"))
out$obrien$paper <- paper(fit)
out$obrien$sphericity <- sphericity(fit)
rabbits <- factors(real("MASS/Rabbit"), c("Animal", "Treatment", "Dose"))
out$rabbits <- list(
  aov = strata(aov(BPchange ~ Treatment * Dose + Error(Animal / Treatment), rabbits)),
  afex = repeated(aov_ez("Animal", "BPchange", rabbits, within = c("Treatment", "Dose"))))
assay <- factors(real("nlme/Assay"), c("Block", "sample", "dilut"))
out$assay <- strata(aov(logDens ~ sample * dilut + Error(Block / (sample + dilut)), assay))
out$components <- list(
  pastes = components(strength ~ (1 | batch) + (1 | batch:cask), real("lme4/Pastes")),
  penicillin = components(diameter ~ (1 | plate) + (1 | sample), real("lme4/Penicillin")),
  oats = components(Y ~ N * V + (1 | B) + (1 | B:V), oats),
  machines = components(score ~ Machine + (1 | Worker) + (1 | Worker:Machine), machines),
  teeth = components(distance ~ Sex * age + (1 | Subject), teeth))

# A crossover with sequences of unequal size.
crossover <- data.frame(subject = rep(1:11, each = 2), period = 1:2)
crossover$order <- ifelse(crossover$subject <= 6, "AB", "BA")
crossover$drug <- substr(crossover$order, crossover$period, crossover$period)
crossover$y <- with(crossover, 3 * sin(subject^2) + period / 2 + (drug == "B") + sin(seq_along(drug)^3))
fit <- lmerTest::lmer(y ~ order + factor(period) + drug + (1 | subject), crossover)
out$crossover <- list(data = as.list(crossover),
  drugs = figures(contrast(emmeans(fit, ~drug, lmer.df = "satterthwaite", nesting = NULL), "revpairwise")))
write_json(out, "tests/reference/experiments.json", digits = NA)
