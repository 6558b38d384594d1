//! ggml's devices, and tensors that stay on one between passes.

use ggml_sys as sys;
use gguf::TensorType;

use crate::Error;
use crate::context::Context;
use crate::system::text;

/// A GPU, or the CPU as ggml's own back end sees it. ggml keeps devices for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Device(pub(crate) sys::ggml_backend_dev_t);

impl Device {
    /// The GPUs that this build can use, then the CPU.
    pub fn all() -> Vec<Self> {
        crate::system::initialize();
        // SAFETY: the indices are below the count.
        let all = unsafe { (0..sys::ggml_backend_dev_count()).map(|index| Self(sys::ggml_backend_dev_get(index))) };
        let mut all: Vec<_> = all.collect();
        all.sort_by_key(|device| device.is_cpu());
        all
    }

    pub fn is_cpu(self) -> bool {
        // SAFETY: the device is live.
        unsafe { sys::ggml_backend_dev_type(self.0) == sys::GGML_BACKEND_DEVICE_TYPE_CPU }
    }

    pub fn name(self) -> String {
        // SAFETY: the device is live, and its name is a C string.
        unsafe { text(sys::ggml_backend_dev_name(self.0)) }
    }

    pub fn description(self) -> String {
        // SAFETY: the device is live, and its description is a C string.
        unsafe { text(sys::ggml_backend_dev_description(self.0)) }
    }

    pub fn free_bytes(self) -> usize {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is live, and both pointers are to locals.
        unsafe { sys::ggml_backend_dev_memory(self.0, &mut free, &mut total) };
        free
    }
}

/// A matrix in a device's memory: a weight, or a layer's keys or values.
pub struct Resident {
    pub(crate) tensor: *mut sys::ggml_tensor,
    buffer: sys::ggml_backend_buffer_t,
    _context: Context,
}

impl Resident {
    /// Starts with `data`, and zeros after it.
    pub fn new(device: Device, kind: TensorType, shape: [usize; 2], data: &[u8]) -> Result<Self, Error> {
        let context = Context::for_tensors(1);
        let tensor = context.tensor(kind, &shape);
        // SAFETY: the context, the tensor and the device are live. The buffer is used only if it is not null,
        // and the data is checked to fit.
        unsafe {
            let bytes = sys::ggml_nbytes(tensor);
            assert!(data.len() <= bytes);
            let buffer =
                sys::ggml_backend_alloc_ctx_tensors_from_buft(context.0, sys::ggml_backend_dev_buffer_type(device.0));
            if buffer.is_null() {
                return Err(Error::DeviceMemory { device: device.name(), bytes });
            }
            // This makes the scheduler run an operation where its operand lives.
            sys::ggml_backend_buffer_set_usage(buffer, sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
            if data.len() < bytes {
                sys::ggml_backend_buffer_clear(buffer, 0);
            }
            sys::ggml_backend_tensor_set(tensor, data.as_ptr().cast(), 0, data.len());
            Ok(Self { tensor, buffer, _context: context })
        }
    }

    pub fn rows(&self) -> usize {
        // SAFETY: the tensor lives in `self`'s context.
        unsafe { (*self.tensor).ne[1] as usize }
    }

    pub fn download(&self) -> Vec<u8> {
        // SAFETY: the tensor is live and allocated, and the vector has its size.
        unsafe {
            let mut data = vec![0u8; sys::ggml_nbytes(self.tensor)];
            sys::ggml_backend_tensor_get(self.tensor, data.as_mut_ptr().cast(), 0, data.len());
            data
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and a graph that uses the tensor holds an `Rc` of `self`.
        unsafe { sys::ggml_backend_buffer_free(self.buffer) }
    }
}
