name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - name: Install the libraries that OpenCV needs
        run: sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0
      - run: make test

  stack:
    name: ${{ matrix.stack }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        stack: [newest, classic, onedl]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - name: Install the libraries that OpenCV needs
        run: sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0
      # The runner has conda, and its CONDA variable is the folder.
      - run: make test-${{ matrix.stack }} CONDA="$CONDA/bin/conda"
