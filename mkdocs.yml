site_name: slem_jax
site_description: Predicting several categorical targets at once, in JAX
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder, with no server
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/linked_files.py]
watch: [README.md, CHANGELOG.md, slem_jax]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_", "^__(call|len|getitem)__$"]
            members_order: source
            heading_level: 3
            show_root_heading: true
            show_bases: false
            show_labels: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 80

nav:
  - Home: index.md
  - Start:
      - Terms and calls: interface.md
      - Over your own model: calibrated.md
      - Behind a network: neural.md
      - From a table: data.md
      - Methods: methods.md
  - Use:
      - The joint distribution: joint.md
      - Rules: rules.md
      - Evaluation: evaluation.md
      - Sweeps and many rows: sweeps.md
      - Many devices: devices.md
      - Saved models: saving.md
  - Look up:
      - Reference: reference.md
      - Fine print: fine-print.md
      - Limits and troubleshooting: limits.md
      - Results: results.md
      - Changelog: repository/CHANGELOG.md
  - Develop:
      - Your own kernel or method: extending.md
      - Architecture: architecture.md
