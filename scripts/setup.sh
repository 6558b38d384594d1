#!/usr/bin/env bash
# Installs what building ggml needs beyond Rust and a C++ compiler: cmake, make and libclang.
set -euo pipefail

has() { command -v "$1" >/dev/null; }
has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] ||
    compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || compgen -G '/usr/lib*/libclang.so' >/dev/null
}
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

if has cmake && has make && has_libclang; then
  exit 0
elif has apt-get; then
  as_root apt-get update -qq
  as_root apt-get install -y -qq cmake make libclang-dev
elif has dnf; then
  as_root dnf install -y cmake make clang-devel
elif has pacman; then
  as_root pacman -S --needed --noconfirm cmake make clang
elif has brew; then
  brew install cmake
else
  echo "Install cmake, make and libclang with your package manager, then build again." >&2
  exit 1
fi
