site_name: esl_linear
theme:
  name: readthedocs
  highlightjs: true
use_directory_urls: false  # so that the built pages open from disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  refresh.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Chapter 3, step by step: chapter.md
  - Fit a model:
      - Guide: guide.md
      - Formulas and data: formulas.md
      - t-tests, ANOVA and ANCOVA: anova.md
      - Designed experiments: experiments.md
      - Fixed effects: fixed-effects.md
      - Difference-in-differences: difference-in-differences.md
      - Panel data: panels.md
      - Time series: time-series.md
      - Instrumental variables: instruments.md
      - Many fits at once: many.md
      - Large data: large-data.md
  - Test and interpret it:
      - A 5% test rejects 5%: calibration.md
      - Confidence intervals and tests: inference.md
      - Clustered standard errors: clusters.md
      - A/B tests: ab-test.md
      - Interactions, marginal means and effects: effects.md
      - Diagnostics: diagnostics.md
  - Select or shrink:
      - Prediction and cross-validation: prediction.md
      - Choosing predictors: subsets.md
      - Ridge, lasso, elastic net, PCR and PLS: ridge-and-lasso.md
  - Report and keep it:
      - Tables: tables.md
      - Saving: saving.md
  - Work with other libraries:
      - From statsmodels: statsmodels.md
      - scikit-learn: sklearn.md
      - Differences: differences.md
  - Look up:
      - Reference: reference.md
      - Statistics: statistics.md
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: CHANGELOG.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: false
            show_bases: false
            show_source: false
