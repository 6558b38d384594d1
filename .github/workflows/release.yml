# Builds a wheel and an archive for each system, and keeps them as the run's artifacts. It publishes nothing.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.system }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install Rust and what packs the wheel
        run: |
          rustup default 1.95
          pip install hatchling cargo-zigbuild ziglang==0.17.1
      # The Windows image has cmake and libclang already.
      - name: Install cmake and libclang
        if: runner.os != 'Windows'
        run: scripts/setup.sh
      - name: Build the wheel
        run: scripts/wheel.sh
      - name: Try the wheel
        run: |
          pip install target/dist/*.whl
          runner check examples/suite.toml
          python -c "import runner"
      - name: Hold it to the golden hashes
        if: runner.os == 'Linux'
        run: RUNNER_TEST_BINARY=$(command -v runner) cargo test --release --locked --test end_to_end -- golden::tiny
      - name: Pack its binary as an archive
        run: RUNNER_BINARY=$(command -v runner) scripts/release.sh
      - uses: actions/upload-artifact@v4
        with:
          name: runner-${{ matrix.system }}
          path: |
            target/dist/*.whl
            target/dist/*.tar.gz
          if-no-files-found: error
