#!/usr/bin/env bash
# Trains the guide's adapter in target/guide, and runs the guide's commands on it. It needs `pip install trl peft .`.
set -euo pipefail
cd "$(dirname "$0")/.."

commands=$(sed -n -e ':line' -e '/\\$/{N;b line' -e '}' -e 's/^\$ //p' docs/guide.md)
rm -rf target/guide
mkdir -p target/guide
cp examples/tickets-* examples/train.py target/guide
cd target/guide
python3 train.py
bash -exc "$commands"
