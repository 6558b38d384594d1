#!/usr/bin/env bash
# Fuzzes the parsers that runner has of its own, on stable Rust: fuzz.sh [SECONDS each, default 600] [TARGET...]
set -euo pipefail
cd "$(dirname "$0")/../fuzz"
seconds=${1:-600}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(gguf gbnf row schema)

host=$(rustc -vV | sed -n 's/^host: //p')
coverage="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4"
for part in inline-8bit-counters pc-table trace-compares; do
  coverage+=" -Cllvm-args=-sanitizer-coverage-$part"
done
RUSTFLAGS="$coverage -Cdebug-assertions -Coverflow-checks" cargo build --release --target "$host"
for target in "${targets[@]}"; do
  mkdir -p "corpus/$target" artifacts
  "target/$host/release/$target" "corpus/$target" -max_total_time="$seconds" -timeout=5 -artifact_prefix=artifacts/
done
