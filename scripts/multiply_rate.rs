//! Prints how many multiply-adds one x86-64 core does in a second when its operands are in registers, for the limits
//! in docs/performance.md, which says how to run it.

use std::arch::asm;
use std::time::Instant;

const ROUNDS: u64 = 20_000_000;
/// Enough independent sums to hide each instruction's latency.
const SUMS: u64 = 12;

/// Times `$step` for each of the sums, which it calls `\sum`, and prints the best of five runs.
macro_rules! measure {
    ($name:literal, $($feature:tt)&&+, $products:literal, $step:literal) => {
        if $(is_x86_feature_detected!($feature))&&+ {
            let seconds = (0..5).map(|_| {
                let began = Instant::now();
                // SAFETY: the CPU has the instructions, and they touch only registers that a call may change.
                unsafe {
                    asm!(
                        "vzeroall", "2:", ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", $step, ".endr", "dec rcx", "jnz 2b",
                        inout("rcx") ROUNDS => _, clobber_abi("C"),
                    )
                };
                began.elapsed().as_secs_f64()
            });
            let rate = (ROUNDS * SUMS * $products) as f64 / seconds.fold(f64::MAX, f64::min);
            println!("{}: {:.0} G multiply-adds/s", $name, rate / 1e9);
        }
    };
}

fn main() {
    measure!("F32, AVX2", "fma", 8, r"vfmadd231ps ymm\sum, ymm14, ymm15");
    measure!(
        "Bytes into 16-bit sums, AVX2",
        "avx2",
        32,
        r"vpmaddubsw ymm12, ymm14, ymm15; vpaddw ymm\sum, ymm\sum, ymm12"
    );
    measure!(
        "Bytes into 32-bit sums, AVX2",
        "avx2",
        32,
        r"vpmaddubsw ymm12, ymm14, ymm15; vpmaddwd ymm12, ymm12, ymm13; vpaddd ymm\sum, ymm\sum, ymm12"
    );
    measure!("F32, AVX-512", "avx512f", 16, r"vfmadd231ps zmm\sum, zmm14, zmm15");
    measure!("Bytes, AVX-512 VNNI", "avx512f" && "avx512vnni", 64, r"vpdpbusd zmm\sum, zmm14, zmm15");
}
