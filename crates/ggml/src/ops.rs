//! The stock ggml operations that a device runs. Each takes its name and its shape rules from ggml.

use ggml_sys as sys;

use crate::Tensor;
use crate::context::{Context, Raw, check_shape};

/// Defines `Op`, with a variant for each operation.
macro_rules! define_op {
    ($($(#[$doc:meta])* $name:ident($($tensor:ident),*; $($value:ident: $kind:ty),*) => $call:path[$($extra:expr),*];)*) => {
        #[derive(PartialEq)]
        #[allow(non_camel_case_types)]
        pub(crate) enum Op {
            $($name { $($tensor: Tensor,)* $($value: $kind),* },)*
        }

        impl Op {
            /// # Safety
            /// `made` must hold live tensors, and `context` must have room for one more.
            pub unsafe fn make(&self, context: &Context, made: &[Raw]) -> Raw {
                match *self {$(
                    // SAFETY: the caller's promise. ggml checks the shapes.
                    Op::$name { $($tensor,)* $($value),* } => unsafe { $call(context.0, $(made[$tensor.0],)* $($extra),*) },
                )*}
            }
        }
    };
}

/// Hands the macro `$define` every operation: its name, its tensors, its other arguments, and the call that makes it.
macro_rules! with_each_op {
    ($define:ident) => {
        $define! {
            add(a, b;) => sys::ggml_add[];
            mul(a, b;) => sys::ggml_mul[];
            /// Unless `sum_in_f32`, a device may sum in F16.
            mul_mat(weights, input; sum_in_f32: bool) => mul_mat[sum_in_f32];
            /// Sums in F32. Ask [`Device::has_flash_attention`](crate::Device::has_flash_attention) first.
            flash_attention(q, k, v, mask; scale: f32) => flash_attention[scale];
            relu(a;) => sys::ggml_relu[];
            silu(a;) => sys::ggml_silu[];
            sigmoid(a;) => sys::ggml_sigmoid[];
            swiglu(gate, up;) => sys::ggml_swiglu_split[];
            geglu(gate, up;) => sys::ggml_geglu_split[];
            scale_bias(a; scale: f32, bias: f32) => sys::ggml_scale_bias[scale, bias];
            rms_norm(a; epsilon: f32) => sys::ggml_rms_norm[epsilon];
            soft_max(scores, mask; scale: f32) => sys::ggml_soft_max_ext[scale, 0.0];
            /// The indices must be an input. Running the graph panics if one is not a row.
            get_rows(a, indices;) => sys::ggml_get_rows[];
            /// The indices must be an input. Running the graph panics if one is not a row.
            set_rows(target, rows, indices;) => sys::ggml_set_rows[];
            concat_rows(a, b;) => sys::ggml_concat[1];
            cont(a;) => sys::ggml_cont[];
            transpose(a;) => sys::ggml_transpose[];
            /// Part of a contiguous tensor. The strides, of the three outer axes, and the offset count values.
            view(a; shape: [usize; 4], strides: [usize; 3], offset: usize) => view[shape, strides, offset];
            rope(a, positions, divisors; size: usize, halves: bool, base: f32, magnitude: f32) =>
                sys::ggml_rope_ext[size as i32, if halves { 2 } else { 0 }, 0, base, 1.0, 0.0, magnitude, 32.0, 1.0];
        }
    };
}
pub(crate) use with_each_op;

with_each_op!(define_op);

impl Op {
    /// The table and the indices of an operation that picks rows, which no GPU checks.
    pub fn indexing(&self) -> Option<(Tensor, Tensor)> {
        match *self {
            Self::get_rows { a, indices } => Some((a, indices)),
            Self::set_rows { target, indices, .. } => Some((target, indices)),
            _ => None,
        }
    }
}

// These three ask of their callers what `Op::make` does.

unsafe fn mul_mat(context: *mut sys::ggml_context, weights: Raw, input: Raw, sum_in_f32: bool) -> Raw {
    // SAFETY: the caller's promise.
    unsafe {
        let product = sys::ggml_mul_mat(context, weights, input);
        if sum_in_f32 {
            sys::ggml_prec_set_acc(product, sys::GGML_PREC_F32);
        }
        product
    }
}

pub(crate) unsafe fn flash_attention(
    context: *mut sys::ggml_context,
    q: Raw,
    k: Raw,
    v: Raw,
    mask: Raw,
    scale: f32,
) -> Raw {
    // SAFETY: the caller's promise.
    unsafe {
        let mixed = sys::ggml_flash_attn_ext(context, q, k, v, mask, scale, 0.0, 0.0);
        sys::ggml_prec_set_acc(mixed, sys::GGML_PREC_F32);
        mixed
    }
}

unsafe fn view(context: *mut sys::ggml_context, a: Raw, shape: [usize; 4], strides: [usize; 3], offset: usize) -> Raw {
    check_shape(&shape);
    check_shape(&[offset]);
    for (&length, stride) in shape[1..].iter().zip(strides) {
        check_shape(&[length, stride]);
    }
    // SAFETY: the caller's promise, and the view is checked to lie inside its source.
    unsafe {
        let bytes = |values: usize| sys::ggml_row_size((*a).type_, values as i64);
        let [n0, n1, n2, n3] = shape.map(|length| length as i64);
        let [s1, s2, s3] = strides.map(bytes);
        let view = sys::ggml_view_4d(context, a, n0, n1, n2, n3, s1, s2, s3, bytes(offset));
        assert!(bytes(offset) + sys::ggml_nbytes(view) <= sys::ggml_nbytes(a));
        view
    }
}
