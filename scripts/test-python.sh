#!/usr/bin/env bash
# Builds the module into python/runner, and runs its tests. It needs `pip install -r python/tests/requirements.txt`.
set -euo pipefail
cd "$(dirname "$0")/.."

# With the tests, every library has the features that `cargo test` has built it with.
cargo build --release --lib --tests
built=${CARGO_TARGET_DIR:-target}/release
rm -f python/runner/_native.abi3.so
cp "$built"/librunner_python.[sd][oy]* python/runner/_native.abi3.so
PATH=$(cd "$built" && pwd):$PATH python3 -m pytest -q "$@"
