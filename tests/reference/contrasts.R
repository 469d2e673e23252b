# Writes contrasts.json. Run from the repository's root: Rscript tests/reference/contrasts.R
source("tests/reference/rdatasets.R")
suppressMessages({library(limma); library(jsonlite)})
samples <- real("dslabs/tissue_gene_expression")
genes <- t(samples[startsWith(names(samples), "x.")])
design <- model.matrix(~ 0 + y, samples)
wanted <- makeContrasts(ycerebellum - yhippocampus, ycolon - (ykidney + yliver) / 2, levels = design)
fit <- eBayes(contrasts.fit(lmFit(genes, design), wanted))
first <- topTable(fit, 1, Inf, sort.by = "none")
shown <- seq(1, 500, 20)
write_json(list(positions = shown - 1, estimate = first$logFC[shown], t = first$t[shown],
                p = first$P.Value[shown], adjusted = first$adj.P.Val[shown],
                discoveries = sum(first$adj.P.Val < 0.05),
                F = fit$F[shown], F_p = fit$F.p.value[shown]),
           "tests/reference/contrasts.json", digits = NA)
