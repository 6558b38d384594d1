#!/usr/bin/env bash
# The whole check of a GPU back end: check-gpu.sh cuda|metal|vulkan [LLAMA_BIN]
# It holds the first GPU to the reference cases. Given llama.cpp's binaries for the same back end, it also times both.
set -euo pipefail
cd "$(dirname "$0")/.."
feature=${1:?name a back end: cuda, metal or vulkan}

cargo build --release --features "$feature"
runner=${CARGO_TARGET_DIR:-target}/release/runner
device=$("$runner" --list-devices | awk -F: 'NR == 1 { print $1 }')
if [ "$device" = CPU ]; then
  echo "This build found no GPU." >&2
  exit 1
fi
RUNNER_TEST_DEVICE=$device cargo test --release --features "$feature" --test end_to_end devices:: -- --include-ignored --show-output
if [ -n "${2:-}" ]; then
  scripts/bench.py "$2" --runner "$runner" --gpu-layers 99 --only 'Prompt|Decode|T5'
fi
