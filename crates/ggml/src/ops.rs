//! The stock ggml operations that a device runs. Each takes its name and its shape rules from ggml.

use std::ptr::null_mut;

use ggml_sys as sys;

use crate::{Device, Graph, Tensor};

macro_rules! ops {
    ($($name:ident($($tensor:ident),*; $($value:ident: $kind:ty),*) => $call:ident($($extra:expr),*);)*) => {
        impl Graph<'_> {$(
            #[allow(clippy::too_many_arguments)]
            pub fn $name(&mut self, $($tensor: Tensor,)* $($value: $kind),*) -> Tensor {
                $(let $tensor = self.raw($tensor);)*
                // SAFETY: the operands are this graph's and the context has room. ggml checks the shapes.
                let raw = unsafe { sys::$call(self.context().0, $($tensor,)* $($extra),*) };
                self.adopt(raw)
            }
        )*}
    };
}

ops! {
    add(a, b;) => ggml_add();
    mul(a, b;) => ggml_mul();
    mul_mat(weights, input;) => ggml_mul_mat();
    relu(a;) => ggml_relu();
    silu(a;) => ggml_silu();
    sigmoid(a;) => ggml_sigmoid();
    scale_bias(a; scale: f32, bias: f32) => ggml_scale_bias(scale, bias);
    rms_norm(a; epsilon: f32) => ggml_rms_norm(epsilon);
    soft_max(scores, mask; scale: f32) => ggml_soft_max_ext(scale, 0.0);
    get_rows(a, indices;) => ggml_get_rows();
    set_rows(target, rows, indices;) => ggml_set_rows();
    concat_rows(a, b;) => ggml_concat(1);
    cont(a;) => ggml_cont();
    reshape(a; shape: [usize; 3]) => ggml_reshape_3d(shape[0] as i64, shape[1] as i64, shape[2] as i64);
    permute(a; axes: [i32; 3]) => ggml_permute(axes[0], axes[1], axes[2], 3);
    rope(a, positions, divisors; size: usize, halves: bool, base: f32, magnitude: f32) =>
        ggml_rope_ext(size as i32, if halves { 2 } else { 0 }, 0, base, 1.0, 0.0, magnitude, 32.0, 1.0);
}

impl Graph<'_> {
    /// The first `count` rows of a contiguous matrix.
    pub fn first_rows(&mut self, matrix: Tensor, count: usize) -> Tensor {
        assert!(count <= self.shape(matrix)[1]);
        let matrix = self.raw(matrix);
        // SAFETY: the operand is this graph's, and the view was just checked to lie inside it.
        let raw =
            unsafe { sys::ggml_view_2d(self.context().0, matrix, (*matrix).ne[0], count as i64, (*matrix).nb[1], 0) };
        self.adopt(raw)
    }

    /// Flash attention with F32 sums, if `device` has it for these operands.
    pub fn flash_attention(&mut self, device: Device, [q, k, v, mask]: [Tensor; 4], scale: f32) -> Option<Tensor> {
        let [q, k, v, mask] = [q, k, v, mask].map(|tensor| self.raw(tensor));
        // SAFETY: the operands are this graph's, the context has room and the device is live.
        let raw = unsafe {
            let raw = sys::ggml_flash_attn_ext(self.context().0, q, k, v, mask, scale, 0.0, 0.0);
            sys::ggml_flash_attn_ext_set_prec(raw, sys::GGML_PREC_F32);
            if sys::ggml_backend_dev_supports_op(device.0, raw) { raw } else { null_mut() }
        };
        (!raw.is_null()).then(|| self.adopt(raw))
    }

    /// Asks for a product's sums in F32, where a device would otherwise use F16.
    pub fn sum_in_f32(&mut self, product: Tensor) -> Tensor {
        // SAFETY: the tensor is this graph's; ggml checks that it is a product.
        unsafe { sys::ggml_mul_mat_set_prec(self.raw(product), sys::GGML_PREC_F32) };
        product
    }
}
