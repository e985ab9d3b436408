name: publish the manual

# It is started by hand. First choose "GitHub Actions" as the source, under Settings, Pages.
on: workflow_dispatch

permissions:
  contents: read
  pages: write
  id-token: write

concurrency: pages

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install tox
      - run: tox -e docs
      - uses: actions/upload-pages-artifact@v4
        with:
          path: build/site
      - id: deployment
        uses: actions/deploy-pages@v4
