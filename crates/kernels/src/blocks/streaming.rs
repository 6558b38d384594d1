//! A few tokens: the pass waits for memory, so weights go from the file to registers and are used at once.

use super::groups::accumulate;
use super::inputs::STRETCH;
use super::layout::Layout;
use super::packed::Block;
use super::task::Task;
use crate::lanes::Integers;
use crate::lookahead::Lookahead;

pub(super) fn multiply<L: Integers, F: Layout, const T: usize>(lanes: L, task: &Task) {
    let stretches = task.inputs.as_chunks::<T>().0;
    let blocks = task.stride / F::BYTES;
    lanes.run(
        #[inline(always)]
        || {
            let per_stretch = STRETCH / F::GROUPS;
            let group_bytes = L::COUNT * F::BYTES / F::GROUPS;
            // Over a whole task, each stream has pages of its own. Streams that share a page are a sixth slower on Zen 3.
            let mut ahead = Lookahead::after(task.data);
            for (index, rows) in task.data.chunks_exact(L::COUNT * task.stride).enumerate() {
                let mut sums = [[lanes.splat(0.0)]; T];
                for (stretch, inputs) in stretches.iter().enumerate() {
                    let range = stretch * per_stretch..blocks.min((stretch + 1) * per_stretch);
                    for (block, at) in Block::all(lanes, rows, F::BYTES, F::IS_IN_LANES, range).zip(0..per_stretch) {
                        if T == 1
                            && let Some(sum) = F::multiply_one(block, &inputs[0][at], sums[0][0])
                        {
                            ahead.fetch(lanes, group_bytes);
                            sums[0][0] = sum;
                            continue;
                        }
                        F::unpack(
                            block,
                            #[inline(always)]
                            |group, weights| {
                                ahead.fetch(lanes, group_bytes);
                                let inputs = std::array::from_fn(|t| &inputs[t][at * F::GROUPS + group]);
                                accumulate::<L, F::Kind, 1, T>(lanes, &[weights], inputs, &mut sums);
                                sums[T - 1][0] = lanes.pin(sums[T - 1][0]);
                            },
                        );
                    }
                }
                task.put(lanes, L::COUNT * index, 0, &{ sums });
            }
        },
    );
}
