//! ggml's devices, and what each can do.

use ggml_sys as sys;
use gguf::TensorType;

use crate::context::Context;
use crate::ops::flash_attention;
use crate::system::text;

/// A GPU, or the CPU as ggml's own back end sees it. ggml keeps devices for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device(pub(crate) sys::ggml_backend_dev_t);

impl Device {
    /// Attention kernels want the cache's length to be a multiple of this.
    pub const CACHE_STEP: usize = 256;

    /// The GPUs that this build can use, then the CPU.
    pub fn all() -> Vec<Self> {
        crate::system::initialize();
        // SAFETY: the indices are below the count.
        let all = unsafe { (0..sys::ggml_backend_dev_count()).map(|index| Self(sys::ggml_backend_dev_get(index))) };
        // On a Mac, ggml's build includes Metal unasked.
        let wants_gpus = cfg!(any(feature = "cuda", feature = "metal", feature = "vulkan"));
        let mut all: Vec<_> = all.filter(|device| wants_gpus || device.is_cpu()).collect();
        all.sort_by_key(|device| device.is_cpu());
        all
    }

    /// Whether this is ggml's CPU back end.
    pub fn is_cpu(self) -> bool {
        // SAFETY: the device is live.
        unsafe { sys::ggml_backend_dev_type(self.0) == sys::GGML_BACKEND_DEVICE_TYPE_CPU }
    }

    /// Its short name, such as `CUDA0`.
    pub fn name(self) -> String {
        // SAFETY: the device is live, and its name is a C string.
        unsafe { text(sys::ggml_backend_dev_name(self.0)) }
    }

    /// What its driver calls it.
    pub fn description(self) -> String {
        // SAFETY: the device is live, and its description is a C string.
        unsafe { text(sys::ggml_backend_dev_description(self.0)) }
    }

    /// Its memory that is free now.
    pub fn free_bytes(self) -> usize {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the device is live, and both pointers are to locals.
        unsafe { sys::ggml_backend_dev_memory(self.0, &mut free, &mut total) };
        free
    }

    /// The bytes that the start of a tensor, or of a view, should be a multiple of.
    pub fn alignment(self) -> usize {
        // SAFETY: the buffer type lives as long as the device.
        unsafe { sys::ggml_backend_buft_get_alignment(self.buffer_type()) }
    }

    /// Whether it can multiply by such a matrix. A back end may lack the type, and a driver may limit a tensor's size.
    pub fn can_multiply(self, kind: TensorType, [width, rows]: [usize; 2]) -> bool {
        let context = Context::for_tensors(3);
        let weights = context.tensor(kind, &[width, rows]);
        let input = context.tensor(TensorType::F32, &[width]);
        // SAFETY: the tensors and the device are live, and the context has room.
        unsafe { sys::ggml_backend_dev_supports_op(self.0, sys::ggml_mul_mat(context.0, weights, input)) }
    }

    /// Whether it has flash attention over F16 keys and values with heads of this size.
    pub fn has_flash_attention(self, head_size: usize) -> bool {
        let context = Context::for_tensors(4);
        let queries = context.tensor(TensorType::F32, &[head_size]);
        let cache = context.tensor(TensorType::F16, &[head_size, Self::CACHE_STEP]);
        let mask = context.tensor(TensorType::F16, &[Self::CACHE_STEP]);
        // SAFETY: the tensors and the device are live, and the context has room.
        unsafe {
            sys::ggml_backend_dev_supports_op(self.0, flash_attention(context.0, [queries, cache, cache, mask], 1.0))
        }
    }

    pub(crate) fn buffer_type(self) -> sys::ggml_backend_buffer_type_t {
        // SAFETY: the device is live.
        unsafe { sys::ggml_backend_dev_buffer_type(self.0) }
    }
}
