//! Which type each tensor gets.

use std::fmt;
use std::str::FromStr;

use gguf::{Metadata, TensorInfo, TensorType};
use graph::Treatment;

/// Small matrices that every type leaves in F32: position tables, routers and convolutions.
const ALWAYS_F32: [&str; 6] = [
    "rel_b.weight",
    "position_embd.weight",
    "ffn_gate_inp.weight",
    "ffn_gate_inp_shexp.weight",
    "ssm_conv1d.weight",
    "shortconv.conv.weight",
];

/// The type of a converted file, under llama.cpp's name.
#[allow(non_camel_case_types)]
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant is the name that GGUF gives the type")]
pub enum OutType {
    /// Each matrix as the checkpoint has it.
    Auto,
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_K_M,
    Q5_K_M,
    Q6_K,
}

impl FromStr for OutType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        use OutType::*;
        let all = [Auto, F32, F16, BF16, Q8_0, Q4_0, Q4_K_M, Q5_K_M, Q6_K];
        let found = all.into_iter().find(|kind| kind.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("{name:?} is not one of {}", all.map(|kind| kind.to_string()).join(", ")))
    }
}

impl fmt::Display for OutType {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self:?}")
    }
}

impl OutType {
    pub(crate) fn label(self, metadata: &mut Metadata) {
        let number: u32 = match self {
            Self::Auto => return,
            Self::F32 => 0,
            Self::F16 => 1,
            Self::Q4_0 => 2,
            Self::Q8_0 => 7,
            Self::Q4_K_M => 15,
            Self::Q5_K_M => 17,
            Self::Q6_K => 18,
            Self::BF16 => 32,
        };
        metadata.set("general.file_type", number);
        metadata.set("general.quantization_version", 2u32);
    }

    /// The type for a tensor that is now stored as `info` says, in a model of `blocks` blocks.
    pub(crate) fn for_tensor(
        self,
        info: &TensorInfo,
        treatment: Treatment,
        is_head: bool,
        blocks: usize,
    ) -> TensorType {
        use TensorType::*;
        let TensorInfo { name, shape, kind: source } = info;
        let block = gguf::names::block_of(name).unwrap_or(0);
        // The "M" mixes spend more bits on values and down projections, in the outer blocks and every third between.
        let sensitive =
            ["attn_v.weight", "ffn_down.weight", "ffn_down_exps.weight"].iter().any(|end| name.ends_with(end))
                && (block < blocks / 8 || block >= 7 * blocks / 8 || (block - blocks / 8) % 3 == 2);
        let wanted = match self {
            _ if shape.len() < 2 || ALWAYS_F32.iter().any(|ending| name.ends_with(ending)) => F32,
            Self::F16 if treatment == Treatment::WideInputs => F32,
            Self::Auto => *source,
            Self::F32 => F32,
            Self::F16 => F16,
            Self::BF16 => BF16,
            Self::Q8_0 => Q8_0,
            Self::Q6_K => Q6_K,
            _ if is_head => Q6_K,
            Self::Q4_0 => Q4_0,
            _ if sensitive => Q6_K,
            Self::Q4_K_M => Q4_K,
            Self::Q5_K_M => Q5_K,
        };
        // Rows that are not whole blocks take the nearest type with smaller ones.
        let smaller_blocks = match wanted {
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            _ => Q8_0,
        };
        [wanted, smaller_blocks].into_iter().find(|kind| kind.row_bytes(shape[0]).is_some()).unwrap_or(F32)
    }
}
