site_name: deepbelief
theme:
  name: mkdocs
  highlightjs: false
strict: true
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_"]
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Start: index.md
  - Guides:
      - models.md
      - images.md
      - tables.md
      - speech.md
      - sequences.md
      - reports.md
      - from-scikit-learn.md
      - troubleshooting.md
  - Topics:
      - training.md
      - callbacks.md
      - units.md
      - likelihood.md
      - long-runs.md
      - scaling.md
      - export.md
      - privacy.md
      - theory.md
  - Reference:
      - command-line.md
      - files.md
      - column-types.md
      - api.md
      - results.md
      - limits.md
      - architecture.md
      - adding-a-unit-type.md
