//! Up to four tokens: the pass waits for memory, so weights go from the file to registers and are used at once.

use bytemuck::{Zeroable, cast_slice};

use super::groups::{Group, Sums};
use super::inputs::STRETCH;
use super::task::{Stretch, Task};
use super::unpack::{Eight, Layout};
use crate::lanes::{Avx2, Lanes};

/// All eight rows are read side by side, so fetching runs eight rows ahead, and this much more.
const EXTRA_LEAD: usize = 2048;

#[inline(always)]
fn fetch(avx2: Avx2, ahead: &mut *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(64) {
        avx2.prefetch(ahead.wrapping_add(64 * line));
    }
    *ahead = ahead.wrapping_add(bytes);
}

pub(super) fn multiply<F: Layout, const T: usize>(avx2: Avx2, task: Task, inputs: &[Stretch<F>]) {
    let stride = task.stride;
    let stretches = inputs.as_chunks::<T>().0;
    let blocks = stride / F::BYTES;
    let per_stretch = STRETCH / F::GROUPS;
    let group_bytes = 8 * F::BYTES / F::GROUPS;
    avx2.run(
        #[inline(always)]
        |avx2| {
            for (index, rows) in task.data.chunks_exact(8 * stride).enumerate() {
                let (mut sums, mut ahead) = (Sums::<1, T>::zeroed(), rows.as_ptr_range().end.wrapping_add(EXTRA_LEAD));
                for (stretch, inputs) in stretches.iter().enumerate() {
                    let range = stretch * per_stretch..blocks.min((stretch + 1) * per_stretch);
                    for (block, at) in Eight::<F>::blocks(avx2, rows, stride, range).zip(0..per_stretch) {
                        if T == 1
                            && let Some(added) = F::multiply_one(block, &inputs[0][at], sums[0][0])
                        {
                            fetch(avx2, &mut ahead, group_bytes);
                            sums[0][0] = added;
                            continue;
                        }
                        F::unpack(
                            block,
                            #[inline(always)]
                            |group, weights| {
                                fetch(avx2, &mut ahead, group_bytes);
                                let inputs = std::array::from_fn(|t| &inputs[t][at * F::GROUPS + group]);
                                Group::accumulate(avx2, [&weights], inputs, &mut sums);
                            },
                        );
                    }
                }
                for t in 0..T {
                    task.put(t, 8 * index, cast_slice(&sums[t]));
                }
            }
        },
    );
}
