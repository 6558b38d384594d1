//! Where each quantised type keeps its weights, spelled out one weight at a time.

use std::array::from_fn;

use gguf::TensorType;
use half::f16;

use crate::codebooks::{self, FP4_LEVELS, IQ1_LEVELS, IQ2_LEVELS, IQ3_S_LEVELS, IQ3_XXS_LEVELS, IQ4_LEVELS};

/// Thirty-two weights: `scale * factor * value + offset`.
pub(crate) struct Group {
    pub values: [i32; 32],
    pub scale: f32,
    /// One for each sixteen weights.
    pub factors: Option<[f32; 2]>,
    pub offsets: Offsets,
}

pub(crate) enum Offsets {
    None,
    Whole(f32),
    Halves([f32; 2]),
}

impl Group {
    fn new(scale: f32, value: impl Fn(usize) -> i32) -> Self {
        Self { values: from_fn(value), scale, factors: None, offsets: Offsets::None }
    }

    fn offset(self, offset: f32) -> Self {
        Self { offsets: Offsets::Whole(offset), ..self }
    }

    fn factors(self, factor: impl Fn(usize) -> i32) -> Self {
        Self { factors: Some(from_fn(|half| factor(half) as f32)), ..self }
    }
}

pub(crate) fn decode(kind: TensorType, row: &[u8]) -> Vec<Group> {
    let (values, bytes) = kind.block();
    row.chunks(bytes).flat_map(|block| (0..values / 32).map(move |group| Block(block).group(kind, group))).collect()
}

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    fn half(self, at: usize) -> f32 {
        f16::from_le_bytes([self.0[at], self.0[at + 1]]).to_f32()
    }

    /// `count` bits, from the `first`th after the start of byte `at`.
    fn bits(self, at: usize, first: usize, count: usize) -> i32 {
        let byte = |index: usize| i32::from(self.0.get(at + first / 8 + index).copied().unwrap_or(0));
        (byte(0) | byte(1) << 8) >> (first % 8) & ((1 << count) - 1)
    }

    /// Sixteen bytes hold the first sixteen weights in their low nibbles, and the others in their high ones.
    fn nibble(self, at: usize, i: usize) -> i32 {
        self.bits(at + i % 16, i / 16 * 4, 4)
    }

    /// Thirty-two bytes hold four groups, in two bits each.
    fn two_bits(self, at: usize, group: usize, i: usize) -> i32 {
        self.bits(at + group / 4 * 32 + i, group % 4 * 2, 2)
    }

    fn group(self, kind: TensorType, group: usize) -> Group {
        use TensorType::*;
        let five = |at: usize, i: usize| self.nibble(at + 4, i) + 16 * self.bits(at, i, 1) - 16;
        let level = |levels: [i8; 16], index: i32| i32::from(levels[index as usize]);
        match kind {
            Q8_0 => Group::new(self.half(0), |i| (self.0[2 + i] as i8).into()),
            Q5_1 => Group::new(self.half(0), |i| five(4, i)).offset(self.half(0).mul_add(16.0, self.half(2))),
            Q5_0 => Group::new(self.half(0), |i| five(2, i)),
            Q4_1 => Group::new(self.half(0), |i| self.nibble(4, i)).offset(self.half(2)),
            Q4_0 => Group::new(self.half(0), |i| self.nibble(2, i) - 8),
            Q2_0 => Group::new(self.half(0), |i| self.bits(2 + 8 * group, 2 * i, 2) - 1),
            Q1_0 => Group::new(self.half(0), |i| 2 * self.bits(2 + 4 * group, i, 1) - 1),
            TQ2_0 => Group::new(self.half(64), |i| self.two_bits(0, group, i) - 1),
            TQ1_0 => Group::new(self.half(52), |i| self.ternary_digit(32 * group + i) - 1),
            IQ4_NL => Group::new(self.half(0), |i| level(IQ4_LEVELS, self.nibble(2, i))),
            IQ4_XS => {
                let scale = self.bits(4, 4 * group, 4) + 16 * self.bits(2, 2 * group, 2) - 32;
                Group::new(self.half(0) * scale as f32, |i| level(IQ4_LEVELS, self.nibble(8 + 16 * group, i)))
            }
            MXFP4 => Group::new(libm::ldexpf(1.0, self.bits(0, 0, 8) - 128), |i| level(FP4_LEVELS, self.nibble(1, i))),
            NVFP4 => {
                let value = |i| level(FP4_LEVELS, self.bits(4 + 16 * group + i / 16 * 8 + i % 8, i / 8 % 2 * 4, 4));
                Group { factors: Some(from_fn(|half| self.fp8(2 * group + half) / 256.0)), ..Group::new(128.0, value) }
            }
            Q2_K | Q3_K | Q4_K | Q5_K | Q6_K => self.k_group(kind, group),
            _ => self.codebook_group(kind, group),
        }
    }

    /// A byte is a fraction in base three. The first 32 hold five digits each, then 16 hold five, and 4 hold four.
    fn ternary_digit(self, index: usize) -> i32 {
        let (at, place) = match index {
            ..160 => (index % 32, index / 32),
            160..240 => (32 + index % 16, (index - 160) / 16),
            _ => (48 + index % 4, (index - 240) / 4),
        };
        i32::from(self.0[at].wrapping_mul(3u8.pow(place as u32))) * 3 / 256
    }

    /// A float with four bits of exponent and three of mantissa. The one that is not a number counts as zero.
    fn fp8(self, at: usize) -> f32 {
        let mantissa = self.bits(at, 0, 3) as f32;
        match self.bits(at, 3, 4) {
            _ if self.0[at] == 0x7F => 0.0,
            0 => libm::ldexpf(mantissa, -9),
            exponent => libm::ldexpf(8.0 + mantissa, exponent - 10),
        }
    }

    fn k_group(self, kind: TensorType, group: usize) -> Group {
        let nibble = |at: usize, i: usize| self.bits(at + group / 2 * 32 + i, group % 2 * 4, 4);
        // Six bits of scale (0) or minimum (1) for this group.
        let six_bits = |which: usize| match group {
            ..4 => self.bits(4 + 4 * which + group, 0, 6) as f32,
            _ => (self.bits(8 + group, 4 * which, 4) + 16 * self.bits(4 * which + group, 6, 2)) as f32,
        };
        match kind {
            TensorType::Q2_K => {
                let offsets = from_fn(|half| -self.half(82) * self.bits(2 * group + half, 4, 4) as f32);
                let scaled = Group::new(self.half(80), |i| self.two_bits(16, group, i));
                Group { offsets: Offsets::Halves(offsets), ..scaled.factors(|half| self.bits(2 * group + half, 0, 4)) }
            }
            TensorType::Q3_K => {
                let value = |i| self.two_bits(32, group, i) + 4 * self.bits(i, group, 1) - 4;
                let factor = |n: usize| self.bits(96 + n % 8, n / 8 * 4, 4) + 16 * self.bits(104 + n % 4, n / 4 * 2, 2);
                Group::new(self.half(108), value).factors(|half| factor(2 * group + half) - 32)
            }
            TensorType::Q4_K => {
                Group::new(self.half(0) * six_bits(0), |i| nibble(16, i)).offset(-self.half(2) * six_bits(1))
            }
            TensorType::Q5_K => {
                let scale = self.half(0) * six_bits(0);
                Group::new(scale, |i| nibble(48, i) + 16 * self.bits(16 + i, group, 1) - 16)
                    .offset(scale.mul_add(16.0, -self.half(2) * six_bits(1)))
            }
            _ => {
                let low = |i| self.bits(group / 4 * 64 + group % 2 * 32 + i, group % 4 / 2 * 4, 4);
                Group::new(self.half(208), |i| low(i) + 16 * self.two_bits(128, group, i) - 32)
                    .factors(|half| (self.0[192 + 2 * group + half] as i8).into())
            }
        }
    }

    fn codebook_group(self, kind: TensorType, group: usize) -> Group {
        let level = |codebook: &[u32], levels: &[i8], index: i32, weight: usize| {
            i32::from(levels[(codebook[index as usize] >> (weight % 4 * 8 + weight / 4 * 4) & 15) as usize])
        };
        let sign = |bit: i32| 1 - 2 * bit;
        // Seven signs are stored, and the eighth makes the number of negative weights even.
        let eighth_implied = |seven: i32, i: usize| sign((seven | (seven.count_ones() as i32 & 1) << 7) >> (i % 8) & 1);
        let odd = |at: usize, first: usize, count: usize| 2 * self.bits(at, first, count) + 1;
        let byte = |at: usize| self.bits(at, 0, 8);
        match kind {
            TensorType::IQ3_S => Group::new(self.half(0) * odd(106, 4 * group, 4) as f32, |i| {
                let index = byte(2 + 8 * group + i / 4) + 256 * self.bits(66 + group, i / 4, 1);
                level(&*codebooks::IQ3_S, &IQ3_S_LEVELS, index, i % 4) * sign(self.bits(74 + 4 * group, i, 1))
            }),
            TensorType::IQ3_XXS => Group::new(self.half(0) / 4.0 * odd(66 + 4 * group, 28, 4) as f32, |i| {
                level(&*codebooks::IQ3_XXS, &IQ3_XXS_LEVELS, byte(2 + 8 * group + i / 4), i % 4)
                    * eighth_implied(self.bits(66 + 4 * group, i / 8 * 7, 7), i)
            }),
            TensorType::IQ2_S => Group::new(self.half(0) / 8.0, |i| {
                let index = byte(2 + 4 * group + i / 8) + 256 * self.bits(66 + group, i / 8 * 2, 2);
                level(&*codebooks::IQ2_S, &IQ2_LEVELS, index, i % 8) * sign(self.bits(34 + 4 * group, i, 1))
            })
            .factors(|half| odd(74 + group, 4 * half, 4)),
            TensorType::IQ2_XS => Group::new(self.half(0) / 8.0, |i| {
                let at = 2 + 8 * group + i / 8 * 2;
                level(&*codebooks::IQ2_XS, &IQ2_LEVELS, self.bits(at, 0, 9), i % 8)
                    * eighth_implied(self.bits(at, 9, 7), i)
            })
            .factors(|half| odd(66 + group, 4 * half, 4)),
            TensorType::IQ2_XXS => Group::new(self.half(0) / 8.0 * odd(6 + 8 * group, 28, 4) as f32, |i| {
                level(&*codebooks::IQ2_XXS, &IQ2_LEVELS, byte(2 + 8 * group + i / 8), i % 8)
                    * eighth_implied(self.bits(6 + 8 * group, i / 8 * 7, 7), i)
            }),
            TensorType::IQ1_S => Group::new(self.half(0) / 8.0 * odd(34 + 2 * group, 12, 3) as f32, |i| {
                let index = byte(2 + 4 * group + i / 8) + 256 * self.bits(34 + 2 * group, i / 8 * 3, 3);
                8 * level(&*codebooks::IQ1, &IQ1_LEVELS, index, i % 8) + sign(self.bits(34 + 2 * group, 15, 1))
            }),
            TensorType::IQ1_M => {
                let step: i32 = (0..4).map(|word| self.bits(48 + 2 * word, 12, 4) << (4 * word)).sum();
                Group::new(f16::from_bits(step as u16).to_f32() / 8.0, |i| {
                    let rest = self.bits(32 + 2 * group, i / 8 * 4, 4);
                    8 * level(&*codebooks::IQ1, &IQ1_LEVELS, byte(4 * group + i / 8) + 256 * (rest & 7), i % 8)
                        + sign(rest >> 3)
                })
                .factors(|half| odd(48 + group / 2 * 2, group % 2 * 6 + 3 * half, 3))
            }
            _ => panic!("weights cannot be of type {kind}"),
        }
    }
}
