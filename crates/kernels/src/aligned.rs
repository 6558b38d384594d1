//! Scratch memory that starts on a cache line, so that no vector load straddles two.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

#[derive(Default)]
pub(crate) struct Aligned {
    lines: Vec<CacheLine>,
    bytes: usize,
}

impl Aligned {
    /// Room for `count` items. They hold zeros, or what an earlier use left.
    pub fn take<T: Pod>(&mut self, count: usize) -> &mut [T] {
        self.bytes = count * size_of::<T>();
        self.lines.resize(self.lines.len().max(self.bytes.div_ceil(64)), Zeroable::zeroed());
        bytemuck::cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(&mut self.lines)[..self.bytes])
    }

    /// What the last [`Self::take`] gave.
    pub fn get<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&bytemuck::cast_slice::<_, u8>(&self.lines)[..self.bytes])
    }
}
