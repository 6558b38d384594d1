//! What ggml was built with.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{Once, OnceLock};

use ggml_sys as sys;

use crate::Error;

// ggml-sys leaves out the C++ runtime with MinGW.
#[cfg(all(windows, target_env = "gnu"))]
#[link(name = "stdc++")]
unsafe extern "C" {}

/// ggml's version.
pub fn version() -> String {
    // SAFETY: ggml returns a static C string.
    unsafe { text(sys::ggml_version()) }
}

/// # Safety
/// `pointer` must point to a C string.
pub(crate) unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Each feature that ggml's CPU code was compiled for, and whether this CPU has it.
fn compiled_features() -> Vec<(&'static str, bool)> {
    let mut features = Vec::new();
    let mut add = |name, compiled: unsafe extern "C" fn() -> c_int, present| {
        // SAFETY: these functions take nothing and return a constant.
        if unsafe { compiled() } != 0 {
            features.push((name, present));
        }
    };
    #[cfg(target_arch = "x86_64")]
    {
        add("AVX", sys::ggml_cpu_has_avx, is_x86_feature_detected!("avx"));
        add("AVX2", sys::ggml_cpu_has_avx2, is_x86_feature_detected!("avx2"));
        add("FMA", sys::ggml_cpu_has_fma, is_x86_feature_detected!("fma"));
        add("F16C", sys::ggml_cpu_has_f16c, is_x86_feature_detected!("f16c"));
        add("BMI2", sys::ggml_cpu_has_bmi2, is_x86_feature_detected!("bmi2"));
        add("AVX-VNNI", sys::ggml_cpu_has_avx_vnni, is_x86_feature_detected!("avxvnni"));
        add("AVX-512", sys::ggml_cpu_has_avx512, is_x86_feature_detected!("avx512f"));
        add("AVX-512-VNNI", sys::ggml_cpu_has_avx512_vnni, is_x86_feature_detected!("avx512vnni"));
    }
    add("NEON", sys::ggml_cpu_has_neon, true);
    features
}

/// The CPU features that ggml uses in this build.
pub fn cpu_features() -> Vec<&'static str> {
    compiled_features().into_iter().map(|(name, _)| name).collect()
}

/// ggml has no run-time dispatch, so this must pass before any other call computes something.
pub fn check_cpu() -> Result<(), Error> {
    compiled_features()
        .into_iter()
        .find(|(_, present)| !present)
        .map_or(Ok(()), |(name, _)| Err(Error::MissingCpuFeature(name)))
}

/// Has `end` called with the cause where ggml would abort, as it does when CUDA runs out of scratch memory.
pub fn on_fatal_error(end: fn(&str) -> !) {
    static END: OnceLock<fn(&str) -> !> = OnceLock::new();
    unsafe extern "C" fn call_end(message: *const c_char) {
        // SAFETY: ggml passes a C string.
        let cause = unsafe { text(message) };
        if let Some(end) = END.get() {
            end(&cause);
        }
    }
    // SAFETY: the call only stores the pointer, and the `OnceLock` lets one thread make it.
    END.get_or_init(|| unsafe {
        sys::ggml_set_abort_callback(Some(call_end));
        end
    });
}

static ERROR_LOG: OnceLock<fn(&str)> = OnceLock::new();

/// Has `log` called with each error that ggml or a driver reports. Only the first call counts; before it, they are dropped.
pub fn on_error_log(log: fn(&str)) {
    ERROR_LOG.get_or_init(|| log);
}

pub(crate) fn initialize() {
    unsafe extern "C" fn log_errors(level: sys::ggml_log_level, message: *const c_char, _: *mut c_void) {
        if level == sys::GGML_LOG_LEVEL_ERROR
            && let Some(log) = ERROR_LOG.get()
        {
            // SAFETY: ggml passes a C string.
            log(unsafe { text(message) }.trim_end());
        }
    }
    static ONCE: Once = Once::new();
    // SAFETY: both calls only set up global state, and `Once` keeps other callers out until they are done.
    ONCE.call_once(|| unsafe {
        sys::ggml_log_set(Some(log_errors), std::ptr::null_mut());
        sys::ggml_cpu_init();
    });
}
