# The default tests, for tests/inference/test_defaults.py. Run from this folder: Rscript calibrated.R
d <- read.csv("../data/small.csv", stringsAsFactors = TRUE)
d$treated <- as.numeric(d$cl < 2)
options(contrasts = c("contr.sum", "contr.poly"))

centred <- transform(d, x = x - mean(x), z = z - mean(z), treated = factor(treated))
type3 <- function(formula) {
  table <- car::Anova(lm(as.formula(formula), centred), type = 3)
  list(formula = formula, terms = head(rownames(table), -1), F = head(table$`F value`, -1))
}

m <- lm(y ~ x + z + treated, d)
cr2 <- clubSandwich::coef_test(m, "CR2", cluster = d$cl)
p <- c(0.01, 0.04, 0.03, 0.5, 0.002, 0.04)

jsonlite::write_json(
  list(
    type3 = lapply(c("y ~ g * x", "y ~ treated * h + z", "y ~ treated * x * z"), type3),
    cr2 = list(se = cr2$SE, df = cr2$df_Satt, p = cr2$p_Satt),
    fdr = list(p = p, adjusted = p.adjust(p, "BH"))
  ),
  "calibrated.json", auto_unbox = TRUE, digits = I(17)
)
