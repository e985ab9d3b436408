name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # The CPU build of torch, in place of several gigabytes of CUDA libraries.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: .ci/run
