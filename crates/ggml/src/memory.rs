//! Tensors that stay on a device between passes.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use ggml_sys as sys;
use gguf::TensorType;

use crate::context::{Context, Raw};
use crate::{Device, Error};

/// A driver's allocations are slow, and coarse, so small tensors share buffers of this size.
const SHARED_BYTES: usize = 64 << 20;
const LARGEST_SHARING: usize = SHARED_BYTES / 8;

struct Buffer(sys::ggml_backend_buffer_t);

impl Buffer {
    fn zeroed(device: Device, bytes: usize) -> Result<Rc<Self>, Error> {
        // SAFETY: the device is live, and the buffer is used only if it is not null.
        unsafe {
            let buffer = sys::ggml_backend_buft_alloc_buffer(device.buffer_type(), bytes);
            if buffer.is_null() {
                return Err(Error::DeviceMemory { device: device.name(), bytes });
            }
            // This makes the scheduler run an operation where its operand lives.
            sys::ggml_backend_buffer_set_usage(buffer, sys::GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
            sys::ggml_backend_buffer_clear(buffer, 0);
            Ok(Rc::new(Self(buffer)))
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and each tensor in the buffer holds an `Rc` of it.
        unsafe { sys::ggml_backend_buffer_free(self.0) }
    }
}

/// Hands out a device's memory. A shared buffer is freed with the last tensor in it, so tensors of one arena
/// should live about equally long.
pub struct Arena {
    device: Device,
    /// The buffer that is being filled, and the bytes of it that are taken.
    open: Option<(Rc<Buffer>, usize)>,
}

impl Arena {
    /// An arena with no memory yet.
    pub fn new(device: Device) -> Self {
        Self { device, open: None }
    }

    /// A matrix of zeros.
    pub fn matrix(&mut self, kind: TensorType, shape: [usize; 2]) -> Result<Resident, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let context = Context::for_tensors(1);
        let tensor = context.tensor(kind, &shape);
        // SAFETY: the device and the tensor are live.
        let bytes = unsafe { sys::ggml_backend_buft_get_alloc_size(self.device.buffer_type(), tensor) };
        let (buffer, offset) = self.take(bytes.next_multiple_of(self.device.alignment()))?;
        // SAFETY: the buffer has that many aligned bytes at the offset, and no other tensor has them. Its base may
        // be no host address, so the sum is not an offset into an allocation.
        let status = unsafe {
            let place = sys::ggml_backend_buffer_get_base(buffer.0).wrapping_byte_add(offset);
            sys::ggml_backend_tensor_alloc(buffer.0, tensor, place)
        };
        if status != sys::GGML_STATUS_SUCCESS {
            return Err(Error::Compute(status));
        }
        Ok(Resident { tensor, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), _buffer: buffer, _context: context })
    }

    fn take(&mut self, bytes: usize) -> Result<(Rc<Buffer>, usize), Error> {
        if bytes > LARGEST_SHARING {
            return Ok((Buffer::zeroed(self.device, bytes)?, 0));
        }
        let (buffer, taken) = match self.open.take().filter(|(_, taken)| taken + bytes <= SHARED_BYTES) {
            Some(open) => open,
            None => (Buffer::zeroed(self.device, SHARED_BYTES)?, 0),
        };
        self.open = Some((buffer.clone(), taken + bytes));
        Ok((buffer, taken))
    }
}

/// A matrix in a device's memory: weights, or a layer's keys or values.
pub struct Resident {
    pub(crate) tensor: Raw,
    /// Never used twice, so that a plan cannot mistake a new tensor for a freed one.
    pub(crate) id: u64,
    _buffer: Rc<Buffer>,
    _context: Context,
}

impl Resident {
    /// The number of its rows.
    pub fn rows(&self) -> usize {
        // SAFETY: the tensor lives in `self`'s context.
        unsafe { (*self.tensor).ne[1] as usize }
    }

    /// Writes `data` from byte `offset` on.
    pub fn write(&self, offset: usize, data: &[u8]) {
        // SAFETY: the tensor is live and has memory, and the data is checked to fit.
        unsafe {
            assert!(offset.checked_add(data.len()).is_some_and(|end| end <= sys::ggml_nbytes(self.tensor)));
            sys::ggml_backend_tensor_set(self.tensor, data.as_ptr().cast(), offset, data.len());
        }
    }

    /// Copies all of `source`, a matrix of the same type and width, to the first rows.
    pub fn copy_from(&self, source: &Self) {
        assert!(source.rows() <= self.rows());
        let context = Context::for_tensors(1);
        // SAFETY: both tensors are live and have memory, the view lies inside this one, and ggml checks the layouts.
        unsafe {
            let [width, ..] = (*self.tensor).ne;
            let [_, stride, ..] = (*self.tensor).nb;
            let start = sys::ggml_view_2d(context.0, self.tensor, width, source.rows() as i64, stride, 0);
            sys::ggml_backend_view_init(start);
            sys::ggml_backend_tensor_copy(source.tensor, start);
        }
    }
}
