name: speed history

on:
  push:
    branches: [main]

permissions:
  contents: read

# Each run adds to the results of the one before.
concurrency: speed-history

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  history:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: results/asv/github
          key: asv-${{ github.sha }}
          restore-keys: asv-
      - run: pip install tox
      - run: tox -e asv -- --history 'HEAD^!' --machine github
      - uses: actions/upload-artifact@v4
        with:
          name: asv-site
          path: .asv/html
          include-hidden-files: true
