site_name: byop-lightning
strict: true
use_directory_urls: false  # So that the built pages open from the disk.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [style.css]
nav:
  - Overview: index.md
  - Your images:
      - tutorial.md
      - own-images.md
      - review.md
      - next-week.md
      - counts.md
      - features.md
      - embeddings.md
      - project.md
  - Research:
      - reproduce.md
      - plugin.md
      - lightning.md
      - sweeps.md
      - devices.md
      - benchmarks.md
      - extending.md
  - Reference:
      - config.md
      - api.md
      - runs.md
      - formats.md
      - scores.md
      - glossary.md
  - Background:
      - method.md
      - gcd.md
      - rule.md
      - architecture.md
  - Results:
      - results.md
      - pools.md
      - speed.md
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 80
            merge_init_into_class: true
            members: false
            members_order: source
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false}
