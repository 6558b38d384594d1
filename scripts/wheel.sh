#!/usr/bin/env bash
# Builds a wheel in target/dist. Arguments go to cargo. It needs `pip install hatchling`, and on Linux `cargo-zigbuild`.
set -euo pipefail
cd "$(dirname "$0")/.."

host=$(rustc -vV | sed -n 's/^host: //p')
cargo metadata --format-version 1 --locked --filter-platform "$host" | python3 -X utf8 scripts/notices.py >vendor/NOTICE-crates
trap 'rm vendor/NOTICE-crates' EXIT
case $host in
  # ggml's build takes Zig for a cross-compiler, and would leave these out.
  x86_64-*) export GGML_AVX=ON GGML_AVX2=ON GGML_FMA=ON GGML_F16C=ON GGML_BMI2=ON ;;
esac
build="cargo build"
case $host in
  # Zig links against an old glibc whatever this system has, and brings its own C++ library.
  *linux-gnu)
    build="cargo-zigbuild zigbuild --target $host.2.28"
    export RUNNER_WHEEL_PLATFORM=manylinux_2_28_${host%%-*}
    ;;
esac
for argument; do build+=" $(printf %q "$argument")"; done
RUNNER_CARGO=$build python3 -m hatchling build --target wheel --directory "${CARGO_TARGET_DIR:-target}/dist"
