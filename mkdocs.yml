site_name: multiop
site_description: One surrogate for a whole family of operators, trained in a minute
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - Using it:
      - data.md
      - tables.md
      - meshes.md
      - mesh-files.md
      - bad-runs.md
      - errors.md
      - Choosing a model: models.md
      - histories.md
      - points.md
      - trust.md
      - Quantities and design: questions.md
      - experiments.md
      - explore.md
      - export.md
      - scaling.md
      - equations.md
      - from-the-equation.md
  - The papers:
      - published.md
      - theory.md
  - Reference:
      - commands.md
      - api.md
      - benchmarks.md
      - mesh-benchmarks.md
      - formats.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
