site_name: cllbench
site_description: A benchmark and theory-validation suite for learning from concealed labels
site_dir: build/site
strict: true
# Pages then lie side by side, as in docs/, so that one relative link serves the site and a clone.
use_directory_urls: false
hooks: [docs/site/hooks.py]
exclude_docs: site/*.py
extra_css: [site/manual.css]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette: {primary: blue grey, accent: deep orange}

markdown_extensions:
  - pymdownx.betterem
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub gives.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {returns_multiple_items: false, warn_missing_types: false}
            extensions: [docs/site/defaults.py]
            filters: ["!^_", "!^extra_repr$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Comparing methods:
      - comparing.md
      - findings.md
      - commands.md
      - methods.md
      - cllbench-method.md
      - adding-a-method.md
      - deep-models.md
      - report.md
      - clusters.md
  - Testing a bound:
      - theory.md
      - theory-findings.md
      - theory-reference.md
      - proofs.md
  - Running a survey:
      - survey.md
      - survey-reference.md
      - screening.md
      - survey-findings.md
      - designs.md
  - Everyone:
      - privacy.md
      - data.md
      - api.md
      - formats.md
      - upgrading.md
      - performance.md
  - Reference:
      - command-reference.md
      - python-reference.md
  - Contributors:
      - architecture.md
      - development.md
