#!/usr/bin/env bash
# Checks another platform from x86-64 Linux: check-platform.sh arm|windows|types
#   arm      builds for aarch64, and runs the kernels' tests and the golden hashes under qemu on three kinds of CPU
#   windows  builds with MinGW, and runs the golden hashes and the tests of files under Wine
#   types    runs clippy for macOS and for Windows with MSVC, without compiling any C
# docs/installing.md lists what each needs.
set -euo pipefail
cd "$(dirname "$0")/.."
target_folder=$(realpath -m "${CARGO_TARGET_DIR:-target}")
cross_folder=$target_folder/cross

# Runs a cargo command for $target. Without that target's standard library, it builds one from rust-src.
cross() {
  # A folder of its own, because RUSTC_BOOTSTRAP would make cargo build this machine's macros again.
  local flags=(--release --locked --target "$target" --target-dir "$cross_folder")
  if [ -d "$(rustc --print target-libdir --target "$target")" ]; then
    cargo "$1" "${flags[@]}" "${@:2}"
  else
    RUSTC_BOOTSTRAP=1 cargo "$1" -Zbuild-std "${flags[@]}" "${@:2}"
  fi
}

# Runs this machine's end-to-end tests on the binary $1, behind $emulator.
test_binary() {
  local wrapper=$cross_folder/$target/emulated
  printf '#!/usr/bin/env bash\nexec %s %q "$@"\n' "$emulator" "$cross_folder/$target/release/$1" >"$wrapper"
  chmod +x "$wrapper"
  RUNNER_TEST_BINARY=$wrapper cargo test --release --test end_to_end -- "${@:2}"
}

arm() {
  target=aarch64-unknown-linux-gnu
  emulator="qemu-aarch64 -L /usr/aarch64-linux-gnu"
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
  export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$emulator
  export BINDGEN_EXTRA_CLANG_ARGS_aarch64_unknown_linux_gnu=--sysroot=/usr/aarch64-linux-gnu
  cross build
  # The kernels' tests take every instruction set that the CPU has.
  QEMU_CPU=max cross test --test matmul --test attention --test recurrent
  for pair in cortex-a72=NEON neoverse-n1=dotprod max=i8mm; do
    QEMU_CPU=${pair%=*} RUNNER_KERNELS=${pair#*=} test_binary runner golden::tiny
  done
}

windows() {
  target=x86_64-pc-windows-gnu
  emulator=wine
  export WINEPREFIX=$target_folder/wine WINEDEBUG=-all
  # Debian's default MinGW has no std::thread.
  local gcc=x86_64-w64-mingw32-gcc-posix
  export CC_x86_64_pc_windows_gnu=$gcc CXX_x86_64_pc_windows_gnu=${gcc/gcc/g++} CARGO_TARGET_X86_64_PC_WINDOWS_GNU_LINKER=$gcc
  BINDGEN_EXTRA_CLANG_ARGS_x86_64_pc_windows_gnu="-isystem $($gcc -print-file-name=include)"
  export BINDGEN_EXTRA_CLANG_ARGS_x86_64_pc_windows_gnu
  # MinGW 10 lacks these three for threads. Those for processes have the same fields and values.
  export CFLAGS_x86_64_pc_windows_gnu=
  for name in STATE CURRENT_VERSION EXECUTION_SPEED; do
    CFLAGS_x86_64_pc_windows_gnu+=" -DTHREAD_POWER_THROTTLING_$name=PROCESS_POWER_THROTTLING_$name"
  done
  # Wine must find MinGW's C++ and thread libraries.
  WINEPATH="$(dirname "$($gcc -print-libgcc-file-name)");/usr/x86_64-w64-mingw32/lib"
  export WINEPATH
  cross build
  # Rust takes its random numbers from this library, which Wine 8 lacks.
  $gcc -shared -x c -o "$cross_folder/$target/release/bcryptprimitives.dll" - <<'C'
#include <windows.h>
#include <ntsecapi.h>
BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
C
  # Otherwise the first command starts Wine's server, which keeps that command's pipes open.
  mkdir -p "$WINEPREFIX"
  wineserver --persistent=60 || true
  wineboot --init >/dev/null 2>&1
  test_binary runner.exe golden::tiny prompt_cache:: arithmetic::an_older arithmetic::a_failed
}

types() {
  # The build scripts of ggml and ring need each system's compiler, so they are left out. ggml's bindings are this machine's.
  local bindings ring
  cargo build --release --locked
  bindings=$(dirname "$(find "$target_folder/release/build" -path '*llama-cpp-sys*' -name bindings.rs | head -n 1)")
  ring=$(cargo pkgid ring | sed 's/.*@//; s/\./_/g')
  for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
    cross clippy --config "target.$target.llama.rustc-env.OUT_DIR='$bindings'" \
      --config "target.$target.ring_core_${ring}_.rustc-cfg=[]" -- -D warnings
  done
}

case ${1:-} in
  arm | windows | types) "$1" ;;
  *) sed -n '2,5s/^# //p' "$0" >&2; exit 2 ;;
esac
