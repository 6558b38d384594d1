//! The states of a recurrent layer after some tokens, addressed by slot.

use std::io::{self, Write};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::Pool;

/// Rows that follow each other in one sequence. A run may start from the snapshot that an earlier run leaves.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// The slot of the state before its first row. `None` is the start of a sequence, whose state is zero.
    pub from: Option<u32>,
    /// The rows.
    pub rows: Range<usize>,
    /// The slot that keeps the state after its last row, if that is wanted.
    pub to: Option<u32>,
}

/// The values in a [`Line`].
pub(crate) const LINE: usize = 32;

/// Four vectors, aligned so that none crosses a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [[f32; 8]; LINE / 8]);

/// One layer's snapshots. A state is cut into parts that do not depend on each other, so each is one thread's task.
#[derive(Default)]
pub struct Snapshots {
    /// For each part, its lines in each slot.
    parts: Vec<Vec<Vec<Line>>>,
}

impl Snapshots {
    /// Writes the state in `slot`: the number of its parts and of their lines, and then the lines.
    pub fn save(&self, slot: u32, out: &mut dyn Write) -> io::Result<()> {
        let lines = self.parts.first().map_or(0, |slots| slots[slot as usize].len());
        out.write_all([self.parts.len(), lines].map(|count| (count as u32).to_le_bytes()).as_flattened())?;
        self.parts.iter().try_for_each(|slots| out.write_all(bytemuck::cast_slice(&slots[slot as usize])))
    }

    /// Takes what [`Self::save`] wrote off the front of `saved`, and puts it in `slot`. `None` if `saved` is too short.
    pub fn restore(&mut self, slot: u32, saved: &mut &[u8]) -> Option<()> {
        let counts: [u32; 2] = bytemuck::pod_read_unaligned(saved.split_off(..8)?);
        let [parts, lines] = counts.map(|count| count as usize);
        let part_bytes = lines * size_of::<Line>();
        let states = saved.split_off(..parts.checked_mul(part_bytes)?)?;
        for (part, state) in states.chunks(part_bytes.max(1)).enumerate() {
            self.parts.resize_with(self.parts.len().max(part + 1), Vec::new);
            let slots = &mut self.parts[part];
            slots.resize_with(slots.len().max(slot as usize + 1), Vec::new);
            slots[slot as usize] = bytemuck::pod_collect_to_vec(state);
        }
        Some(())
    }

    /// Calls `advance` for each of `parts` parts and each run in order, to take `lines` lines of state through its rows.
    pub(crate) fn advance(
        &mut self,
        pool: &Pool,
        [parts, lines]: [usize; 2],
        runs: &[Run],
        advance: impl Fn(usize, Range<usize>, &mut [Line]) + Sync,
    ) {
        self.parts.resize_with(parts, Vec::new);
        let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
        pool.for_each(&mut self.parts, rows * lines * size_of::<Line>(), |part, slots| {
            for run in runs {
                let kept = run.to.map(|slot| slot as usize);
                if let Some(slot) = kept {
                    slots.resize_with(slots.len().max(slot + 1), Vec::new);
                }
                let mut state = kept.map_or(Vec::new(), |slot| std::mem::take(&mut slots[slot]));
                state.clear();
                match run.from {
                    Some(slot) => state.extend_from_slice(&slots[slot as usize]),
                    None => state.resize(lines, Line::zeroed()),
                }
                advance(part, run.rows.clone(), &mut state);
                if let Some(slot) = kept {
                    slots[slot] = state;
                }
            }
        });
    }
}
