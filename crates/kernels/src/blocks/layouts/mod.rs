//! From GGUF's block layouts to groups. A type is its unpacking; `reference/layouts.rs` spells each one out.

#![allow(non_camel_case_types)]

pub(super) mod grids;
pub(super) mod k_quants;
pub(super) mod plain;
pub(super) mod tables;
pub(super) mod ternary;
