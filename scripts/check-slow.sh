#!/usr/bin/env bash
# Runs the tests on real models that would take CI past its time.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --release --test end_to_end real_models -- --ignored
