site_name: byzgame
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/site_hooks.py]
validation:
  anchors: warn
  unrecognized_links: warn
  omitted_files: ignore

theme:
  name: mkdocs
  highlightjs: false
  navigation_depth: 3

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, which keep Greek letters, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/packages]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            heading_level: 3
            members_order: __all__
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true

nav:
  - Home: README.md
  - Contents: docs/README.md
  - Tutorials: [docs/tutorial.md, docs/own-table.md]
  - How-to guides:
      - docs/report.md
      - docs/breaking-point.md
      - docs/precision.md
      - docs/backdoors.md
      - docs/flower.md
      - docs/operating.md
      - docs/privacy.md
      - docs/audit.md
      - docs/updates.md
      - docs/plugins.md
      - docs/notebooks.md
      - docs/byzfl.md
      - docs/rating.md
      - docs/solve.md
      - docs/publish.md
      - docs/papers.md
      - docs/workers.md
  - Explanation:
      - docs/overview.md
      - docs/game.md
      - docs/lookahead.md
      - docs/root-data.md
      - docs/recommendation.md
      - docs/training.md
      - docs/performance.md
      - docs/architecture.md
  - Reference:
      - docs/glossary.md
      - docs/cli.md
      - docs/studies.md
      - docs/run-folder.md
      - docs/rules.md
      - docs/attacks.md
      - docs/data.md
      - docs/models.md
      - docs/tasks.md
      - docs/gametheory.md
      - docs/api.md
  - Contributing: CONTRIBUTING.md
