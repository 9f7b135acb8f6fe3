# `make docs` builds the site into site/, and `mkdocs serve` previews it.
site_name: mmdicattn
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site_hook.py]
exclude_docs: |
  site_hook.py
  __pycache__/
not_in_nav: /source/
watch: [README.md]

theme:
  name: readthedocs
  highlightjs: false  # Pygments highlights the code, so no script is fetched.
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: '#'}

nav:
  - Home: index.md
  - Guides:
      - install.md
      - ade20k.md
      - own-data.md
      - encoders.md
      - pyramid.md
      - large-images.md
      - convert.md
      - long-runs.md
      - export.md
      - plugins.md
      - projects.md
      - points.md
      - inspect.md
      - robustness.md
  - Reference:
      - commands.md
      - configs.md
      - data-formats.md
      - devices.md
      - api.md
      - peers.md
      - kernels.md
  - The paper:
      - method.md
      - reproduce.md
      - results.md
      - measurements.md
      - speed.md
  - contributing.md
