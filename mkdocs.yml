# The manual and the API reference as a site. Build it with `python run.py docs`.
site_name: spark-de
site_description: A pure-Python Spark 4 data source for Apache Paimon Data Evolution tables
strict: true
use_directory_urls: false  # so that links also work in pages opened from disk
hooks: [docs/mkdocs_hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would fetch its fonts from the network
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]
extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            filters: ["!^_"]
            heading_level: 3
            line_length: 88
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Start here:
      - tutorial.md
      - concepts.md
      - from-delta.md
  - Guides:
      - adopting.md
      - adopting-iceberg.md
      - adopting-media.md
      - importing.md
      - reading.md
      - writing.md
      - backfill.md
      - models.md
      - declared-columns.md
      - nightly.md
      - scale.md
      - extended-session.md
      - schema.md
      - history.md
      - handing-over.md
      - publishing.md
      - media.md
      - indexes.md
      - concurrency.md
      - maintenance.md
      - file-sizes.md
      - catalogs.md
      - storage.md
  - Python API:
      - Overview: api/index.md
      - api/table.md
      - api/merge.md
      - api/catalog.md
      - api/functions.md
      - api/results.md
      - api/errors.md
  - Reference:
      - sql.md
      - expressions.md
      - cli.md
      - options.md
      - errors.md
      - limits.md
      - compatibility.md
      - performance.md
  - Project:
      - architecture.md
      - changelog.md
      - contributing.md
