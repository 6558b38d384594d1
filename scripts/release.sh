#!/usr/bin/env bash
# Builds target/dist/runner-VERSION-HOST.tar.gz. Arguments go to cargo, as in: release.sh --features vulkan
# If RUNNER_BINARY names a binary, such as a wheel's, that one is packed and nothing is built.
set -euo pipefail
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}
runner=${RUNNER_BINARY:-$target/release/runner}
if [ -z "${RUNNER_BINARY:-}" ]; then
  # Under this variable, ggml's build silently leaves out AVX2.
  unset SOURCE_DATE_EPOCH
  cargo build --release --locked "$@"
  strip -o "$target/runner-stripped" "$runner"
  runner=$target/runner-stripped
fi

host=$(rustc -vV | sed -n 's/^host: //p')
name=runner-$("$runner" --version | awk 'NR == 1 { print $2 }')-$host
out=$target/dist/$name
rm -rf "$out"
mkdir -p "$out"/{bin,share/man/man1,share/bash-completion/completions,share/zsh/site-functions,share/fish/vendor_completions.d}

case $host in
  *windows*) install "$runner" "$out/bin/runner.exe" ;;
  *) install "$runner" "$out/bin/runner" ;;
esac
"$runner" completions man >"$out/share/man/man1/runner.1"
"$runner" completions bash >"$out/share/bash-completion/completions/runner"
"$runner" completions zsh >"$out/share/zsh/site-functions/_runner"
"$runner" completions fish >"$out/share/fish/vendor_completions.d/runner.fish"
cp -r README.md LICENSE-MIT LICENSE-APACHE docs examples vendor "$out"
cargo metadata --format-version 1 --locked --filter-platform "$host" | python3 -X utf8 scripts/notices.py >"$out/THIRD-PARTY-NOTICES"
cat vendor/NOTICE-ggml >>"$out/THIRD-PARTY-NOTICES"
tar -C "$target/dist" -czf "$out.tar.gz" "$name"
echo "$out.tar.gz"
