//! The stock ggml operations that a device runs. Each takes its name and its shape rules from ggml.

use ggml_sys as sys;

use crate::Tensor;
use crate::context::{Context, Raw, check_shape};

#[derive(PartialEq)]
pub(crate) enum Op {
    Add(Tensor, Tensor),
    Mul(Tensor, Tensor),
    MulMat { weights: Tensor, input: Tensor, sum_in_f32: bool },
    FlashAttention { inputs: [Tensor; 4], scale: f32 },
    Relu(Tensor),
    Silu(Tensor),
    Sigmoid(Tensor),
    SwiGlu(Tensor, Tensor),
    GeGlu(Tensor, Tensor),
    ScaleBias(Tensor, f32, f32),
    RmsNorm(Tensor, f32),
    SoftMax { scores: Tensor, mask: Tensor, scale: f32 },
    GetRows { table: Tensor, indices: Tensor },
    SetRows { table: Tensor, rows: Tensor, indices: Tensor },
    ConcatRows(Tensor, Tensor),
    Cont(Tensor),
    Transpose(Tensor),
    View { source: Tensor, shape: [usize; 4], strides: [usize; 3], offset: usize },
    Rope { inputs: [Tensor; 3], size: usize, halves: bool, base: f32, magnitude: f32 },
}

impl Op {
    /// The table and the indices of an operation that picks rows, which no GPU checks.
    pub fn indexing(&self) -> Option<(Tensor, Tensor)> {
        match *self {
            Self::GetRows { table, indices } | Self::SetRows { table, indices, .. } => Some((table, indices)),
            _ => None,
        }
    }

    /// # Safety
    /// `made` must hold live tensors, and `context` must have room for one more.
    pub unsafe fn make(&self, context: &Context, made: &[Raw]) -> Raw {
        let context = context.0;
        let raw = |tensor: Tensor| made[tensor.0];
        // SAFETY: the caller's promise. ggml checks the shapes, except those that the functions below do.
        unsafe {
            match *self {
                Self::Add(a, b) => sys::ggml_add(context, raw(a), raw(b)),
                Self::Mul(a, b) => sys::ggml_mul(context, raw(a), raw(b)),
                Self::MulMat { weights, input, sum_in_f32 } => {
                    let product = sys::ggml_mul_mat(context, raw(weights), raw(input));
                    if sum_in_f32 {
                        sys::ggml_prec_set_acc(product, sys::GGML_PREC_F32);
                    }
                    product
                }
                Self::FlashAttention { inputs, scale } => flash_attention(context, inputs.map(raw), scale),
                Self::Relu(a) => sys::ggml_relu(context, raw(a)),
                Self::Silu(a) => sys::ggml_silu(context, raw(a)),
                Self::Sigmoid(a) => sys::ggml_sigmoid(context, raw(a)),
                Self::SwiGlu(gate, up) => sys::ggml_swiglu_split(context, raw(gate), raw(up)),
                Self::GeGlu(gate, up) => sys::ggml_geglu_split(context, raw(gate), raw(up)),
                Self::ScaleBias(a, scale, bias) => sys::ggml_scale_bias(context, raw(a), scale, bias),
                Self::RmsNorm(a, epsilon) => sys::ggml_rms_norm(context, raw(a), epsilon),
                Self::SoftMax { scores, mask, scale } => {
                    sys::ggml_soft_max_ext(context, raw(scores), raw(mask), scale, 0.0)
                }
                Self::GetRows { table, indices } => sys::ggml_get_rows(context, raw(table), raw(indices)),
                Self::SetRows { table, rows, indices } => {
                    sys::ggml_set_rows(context, raw(table), raw(rows), raw(indices))
                }
                Self::ConcatRows(a, b) => sys::ggml_concat(context, raw(a), raw(b), 1),
                Self::Cont(a) => sys::ggml_cont(context, raw(a)),
                Self::Transpose(a) => sys::ggml_transpose(context, raw(a)),
                Self::View { source, shape, strides, offset } => view(context, raw(source), shape, strides, offset),
                Self::Rope { inputs, size, halves, base, magnitude } => {
                    let [a, positions, divisors] = inputs.map(raw);
                    check_rope(a, positions, divisors, size);
                    let mode = if halves { 2 } else { 0 };
                    let size = size as i32;
                    sys::ggml_rope_ext(
                        context, a, positions, divisors, size, mode, 0, base, 1.0, 0.0, magnitude, 32.0, 1.0,
                    )
                }
            }
        }
    }
}

// These three ask of their callers what `Op::make` does.

pub(crate) unsafe fn flash_attention(context: *mut sys::ggml_context, [q, k, v, mask]: [Raw; 4], scale: f32) -> Raw {
    // SAFETY: the caller's promise. ggml checks Q against K, and would read V and the mask by their shapes.
    unsafe {
        assert_eq!(&(&(*v).ne)[1..], &(&(*k).ne)[1..], "there must be a value for each key");
        let [keys, queries, ..] = (*mask).ne;
        assert!(keys == (*k).ne[1] && queries >= (*q).ne[1], "the mask must cover each query and each key");
        assert!((*q).type_ == sys::GGML_TYPE_F32 && (*mask).type_ == sys::GGML_TYPE_F16);
        let mixed = sys::ggml_flash_attn_ext(context, q, k, v, mask, scale, 0.0, 0.0);
        sys::ggml_prec_set_acc(mixed, sys::GGML_PREC_F32);
        mixed
    }
}

unsafe fn check_rope(a: Raw, positions: Raw, divisors: Raw, size: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        assert!(size.is_multiple_of(2) && size <= (*a).ne[0] as usize, "only whole pairs of a head can turn");
        assert!((*divisors).ne[0] as usize >= size / 2, "each pair needs a divisor");
        assert!(sys::ggml_is_contiguous(positions) && sys::ggml_is_contiguous(divisors));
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
