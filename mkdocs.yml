site_name: envkit
site_description: Locked, reproducible CUDA images for LLM training
hooks: [scripts/manual.py]
# So that the built site also opens from a folder, with no server.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }
extra_css: [style.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
validation:
  links: { anchors: warn, unrecognized_links: warn }
  nav: { omitted_files: warn }
nav:
  - Home: index.md
  - Start:
      - start/install.md
      - start/tutorial.md
      - start/terms.md
  - Guides:
      - guides/projects.md
      - guides/importing.md
      - guides/daily-loop.md
      - guides/recipes.md
      - guides/extras.md
      - guides/upkeep.md
      - guides/images.md
      - guides/running.md
      - guides/clusters.md
      - guides/launchers.md
      - guides/kernel-cache.md
      - guides/networks.md
      - guides/drivers.md
      - guides/diagnosing.md
      - guides/registries.md
      - guides/sharing.md
  - Concepts:
      - concepts/resolving.md
      - concepts/cache.md
      - concepts/audit.md
      - concepts/trust.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/causes.md
      - reference/definitions.md
      - reference/configuration.md
      - reference/stacks.md
      - reference/sites.md
      - reference/api.md
