//! What the files of intrinsics share.

use bytemuck::Pod;

/// Defines methods that are nothing but intrinsics on values.
macro_rules! intrinsics {
    ($(fn $name:ident($self:ident $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($self $(, $argument: $type)*) -> $result {
            // SAFETY: `self` proves that the CPU has the instructions, and none of them takes a pointer.
            unsafe { $body }
        }
    )*};
}
pub(super) use intrinsics;

/// The vector that `values` starts with.
#[inline(always)]
pub(super) fn first<V: Pod, E: Pod>(values: &[E]) -> V {
    bytemuck::pod_read_unaligned(&bytemuck::cast_slice(values)[..size_of::<V>()])
}
