# .ci/run on Linux, and an install and the quick tier on each system that agog is meant for.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: .ci/run

  quick:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[test]"
      - name: The installed package, outside the checkout
        working-directory: ${{ runner.temp }}
        run: |
          agog info
          python "$GITHUB_WORKSPACE/examples/digits.py" --epochs 3
      - name: The quick tier
        run: python -m pytest -n auto --quick
      # Only real Arm cores reorder memory, so these run in full.
      - name: Threads, and every kind of kernel
        run: python -m pytest tests/runtime/test_threads.py tests/runtime/executor tests/backend/test_processors.py
