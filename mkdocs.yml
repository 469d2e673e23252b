site_name: esl_linear
theme:
  name: material
  font: false  # so that reading the manual fetches nothing from another site
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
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
  - Home: index.md
  - Learn:
      - Tutorial: tutorial.md
      - Least squares in detail: guide.md
      - Formulas and dummy variables: formulas.md
      - Standard errors and tests: inference.md
      - Diagnostics: diagnostics.md
      - Interactions and marginal means: effects.md
      - Chapter 3 of the book: chapter.md
  - Groups and experiments:
      - t-tests, ANOVA and ANCOVA: anova.md
      - A/B tests: ab-test.md
      - Designed experiments: experiments.md
  - Panels, time and causes:
      - Clustered standard errors: clusters.md
      - Panel data: panels.md
      - Fixed effects: fixed-effects.md
      - Difference-in-differences: difference-in-differences.md
      - Instrumental variables: instruments.md
      - Time series: time-series.md
  - Selection and prediction:
      - Choosing predictors: subsets.md
      - Ridge and the lasso: ridge-and-lasso.md
      - Prediction and cross-validation: prediction.md
  - Large jobs:
      - Many regressions: many.md
      - Data larger than memory: large-data.md
  - Reporting:
      - Tables for a paper: tables.md
      - Saving fits: saving.md
  - Other libraries:
      - From statsmodels: statsmodels.md
      - Differences from statsmodels and R: differences.md
      - scikit-learn: sklearn.md
  - Look up:
      - Reference: reference.md
      - Formulas of the statistics: statistics.md
      - Error rates: calibration.md
      - Speed and accuracy: performance.md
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
