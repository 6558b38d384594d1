//! The values that a type can store.
//!
//! Each is `scale * level - minimum`, with a scale and a minimum for every group of weights.

use gguf::TensorType;
use half::f16;

pub(crate) const IQ4_LEVELS: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
const LARGEST_HALF: f32 = 65504.0;

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub kind: TensorType,
    /// The weights in a group.
    pub group: usize,
    pub lowest: f32,
    pub highest: f32,
    /// Whether the levels are `IQ4_LEVELS`, and not every whole number.
    pub is_uneven: bool,
    /// `None` if scales and minimums are F16. Otherwise they are multiples of the block's steps, up to this.
    pub largest_multiple: Option<f32>,
}

/// What the scales and the minimums of a block's groups are multiples of.
#[derive(Clone, Copy, Default)]
pub(crate) struct Steps {
    pub scale: f32,
    pub minimum: f32,
}

impl Grid {
    /// `None` for floats and for the types with codebooks.
    pub fn of(kind: TensorType) -> Option<Self> {
        let (group, lowest, highest, largest_multiple) = match kind {
            TensorType::Q8_0 => (32, -127.0, 127.0, None),
            TensorType::Q5_0 => (32, -16.0, 15.0, None),
            TensorType::Q4_0 => (32, -8.0, 7.0, None),
            TensorType::Q5_1 => (32, 0.0, 31.0, None),
            TensorType::Q4_1 => (32, 0.0, 15.0, None),
            TensorType::IQ4_NL => (32, -127.0, 113.0, None),
            TensorType::IQ4_XS => (32, -127.0, 113.0, Some(31.0)),
            TensorType::Q6_K => (16, -32.0, 31.0, Some(127.0)),
            TensorType::Q5_K => (32, 0.0, 31.0, Some(63.0)),
            TensorType::Q4_K => (32, 0.0, 15.0, Some(63.0)),
            TensorType::Q3_K => (16, -4.0, 3.0, Some(31.0)),
            TensorType::Q2_K => (16, 0.0, 3.0, Some(15.0)),
            _ => return None,
        };
        let is_uneven = matches!(kind, TensorType::IQ4_NL | TensorType::IQ4_XS);
        Some(Self { kind, group, lowest, highest, is_uneven, largest_multiple })
    }

    pub fn has_minimums(self) -> bool {
        self.lowest == 0.0
    }

    /// The steps with which every group of a block can span its `weights`.
    pub fn steps(self, weights: &[f32]) -> Steps {
        let Some(largest_multiple) = self.largest_multiple else { return Steps::default() };
        let mut largest = Steps::default();
        for group in weights.chunks(self.group) {
            let below = -group.iter().copied().fold(0.0, f32::min);
            let above = group.iter().copied().fold(0.0, f32::max);
            let scale =
                if self.has_minimums() { (above + below) / self.highest } else { above.max(below) / -self.lowest };
            largest = Steps { scale: largest.scale.max(scale), minimum: largest.minimum.max(below) };
        }
        let step = |largest: f32| half_at_least(largest / largest_multiple);
        Steps { scale: step(largest.scale), minimum: step(largest.minimum) }
    }

    /// The nearest scale or minimum that can be stored under `step`.
    #[inline(always)]
    pub fn storable(self, value: f32, step: f32) -> f32 {
        match self.largest_multiple {
            None => nearest_half(value),
            Some(largest) if self.has_minimums() => step * nearest_whole(value / step, 0.0, largest),
            Some(largest) => step * nearest_whole(value / step, -largest - 1.0, largest),
        }
    }
}

/// Never zero.
fn half_at_least(value: f32) -> f32 {
    let nearest = f16::from_f32(value.min(LARGEST_HALF));
    let is_short = nearest.to_f32() < value.min(LARGEST_HALF) || nearest == f16::ZERO;
    f16::from_bits((nearest.to_bits() & 0x7FFF) + u16::from(is_short)).to_f32()
}

#[inline(always)]
pub(crate) fn nearest_whole(value: f32, lowest: f32, highest: f32) -> f32 {
    // Adding this leaves no bits for a fraction.
    const ROUNDER: f32 = 12_582_912.0;
    let raised = if value > lowest { value } else { lowest };
    (if raised < highest { raised } else { highest } + ROUNDER) - ROUNDER
}

/// The nearest value of an F16, in operations that vectorise.
#[inline(always)]
fn nearest_half(value: f32) -> f32 {
    let size = if value.abs() < LARGEST_HALF { value.abs() } else { LARGEST_HALF };
    // A power of two beside which an F32 has only the bits left that an F16 has.
    let rounder = f32::from_bits((size.to_bits() & 0x7F80_0000).max((127 - 14) << 23) + (13 << 23));
    ((size + rounder) - rounder).copysign(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_to_a_half_agrees_with_the_library() {
        for bits in (0..LARGEST_HALF.to_bits()).step_by(4099) {
            let value = -f32::from_bits(bits);
            assert_eq!(nearest_half(value), f16::from_f32(value).to_f32(), "{value}");
            assert!(half_at_least(-value) >= -value && half_at_least(value * 0.0) > 0.0);
        }
    }
}
