//! Memory for the descriptions of tensors and graphs. It holds no tensor data.

use ggml_sys as sys;
use gguf::TensorType;

pub(crate) type Raw = *mut sys::ggml_tensor;

/// Panics on a shape whose size in bytes could overflow inside ggml.
pub(crate) fn check_shape(shape: &[usize]) {
    let values = shape.iter().fold(1usize, |values, &length| values.saturating_mul(length.max(1)));
    assert!(values < 1 << 56, "a tensor of shape {shape:?} is too large");
}

pub(crate) struct Context(pub *mut sys::ggml_context);

impl Context {
    fn new(bytes: usize) -> Self {
        let parameters = sys::ggml_init_params { mem_size: bytes, mem_buffer: std::ptr::null_mut(), no_alloc: true };
        // SAFETY: ggml allocates the memory itself.
        Self(unsafe { sys::ggml_init(parameters) })
    }

    pub fn for_tensors(count: usize) -> Self {
        // SAFETY: returns a constant.
        Self::new(count * unsafe { sys::ggml_tensor_overhead() })
    }

    /// A context with room for `count` tensors, and an empty graph in it that can hold them.
    pub fn with_graph(count: usize) -> (Self, *mut sys::ggml_cgraph) {
        // SAFETY: the first two calls only compute sizes, and the context has room for the graph.
        unsafe {
            let context =
                Self::new(count * sys::ggml_tensor_overhead() + sys::ggml_graph_overhead_custom(count, false));
            let graph = sys::ggml_new_graph_custom(context.0, count, false);
            (context, graph)
        }
    }

    pub fn tensor(&self, kind: TensorType, shape: &[usize]) -> Raw {
        check_shape(shape);
        let shape: Vec<_> = shape.iter().map(|&length| length as i64).collect();
        // SAFETY: the context is live, and the count is the shape's own.
        unsafe { sys::ggml_new_tensor(self.0, kind as _, shape.len() as i32, shape.as_ptr()) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this is the only owner.
        unsafe { sys::ggml_free(self.0) }
    }
}
