name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the gate builds an earlier commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - name: Tests, style, packaging and the regression gate
        run: bash .ci/run
