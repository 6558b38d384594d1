//! Rounds rows of a matrix a group of columns at a time, so that later groups make up for the errors of earlier ones.
//!
//! With the moments as `Uᵀ U`, an error `e` costs the sum of `(U e)²`. Going from the last column to the first, each
//! term has only one error that is still open, and rounding to the nearest level makes it least.

use kernels::{Dense, Pool, Product};

use crate::cholesky::Factor;
use crate::grid::{Grid, IQ4_LEVELS, Steps};
use crate::packing::Block;
use crate::search::{Coupling, Fit, Group, MAX_GROUP, Rounded, STRIP, Strip};

/// The rows of one task, which share the products that bring the errors to each group.
const TASK_ROWS: usize = 4 * STRIP;

/// Rounds `weights` to `grid`, and gives the stored rows. `factor` must have the groups of the grid.
pub(crate) fn round(pool: &Pool, grid: Grid, factor: &Factor, weights: &[f32]) -> Vec<u8> {
    let width = factor.order.len();
    let mut tasks: Vec<_> = weights.chunks(TASK_ROWS * width).map(|rows| (rows, Vec::new())).collect();
    pool.for_each_with_loops(&mut tasks, |pool, (rows, stored)| *stored = Task::new(grid, factor, rows).run(pool));
    tasks.into_iter().flat_map(|(_, stored)| stored).collect()
}

struct Task<'a> {
    grid: Grid,
    factor: &'a Factor,
    weights: &'a [f32],
    /// For each row, those of each block, of each group and of each column.
    steps: Vec<Steps>,
    scales: Vec<f32>,
    minimums: Vec<f32>,
    codes: Vec<u8>,
}

impl<'a> Task<'a> {
    fn new(grid: Grid, factor: &'a Factor, weights: &'a [f32]) -> Self {
        let steps = weights.chunks(grid.kind.block().0).map(|block| grid.steps(block)).collect();
        let groups = vec![0.0; weights.len() / grid.group];
        Self { grid, factor, weights, steps, scales: groups.clone(), minimums: groups, codes: vec![0; weights.len()] }
    }

    fn run(mut self, pool: &Pool) -> Vec<u8> {
        let (width, size) = (self.factor.order.len(), self.grid.group);
        let rows = self.weights.len() / width;
        let strips = rows.div_ceil(STRIP);
        // For each place of the order, a row with all the task's errors there.
        let mut errors = vec![[0.0; STRIP]; width * strips];
        let mut rounded = Rounded { levels: [[0.0; STRIP]; MAX_GROUP], errors: [[0.0; STRIP]; MAX_GROUP] };
        for first in (0..width).step_by(size).rev() {
            let (places, later) = (first..first + size, first + size..width);
            let mut pushes = vec![[0.0; STRIP]; size * strips];
            let known = Dense::new(errors[later.start * strips..].as_flattened(), strips * STRIP);
            let push = Product::new(self.factor.upper().part(places, later), known);
            push.add_to(pool, pushes.as_flattened_mut(), strips * STRIP);

            let coupling = &self.coupling(first);
            for strip in 0..strips {
                // A strip that is not full repeats the last row.
                let starts: [usize; STRIP] = std::array::from_fn(|row| (strip * STRIP + row).min(rows - 1) * width);
                let columns = &self.factor.order[first..][..size];
                let weights: Vec<Strip> =
                    columns.iter().map(|at| starts.map(|start| self.weights[start + at])).collect();
                let target = |index: usize| {
                    let inverse = self.factor.at(first + index, first + index).recip();
                    std::array::from_fn(|row| weights[index][row] + pushes[index * strips + strip][row] * inverse)
                };
                let targets: Vec<Strip> = (0..size).map(target).collect();
                let steps = &starts.map(|start| self.steps[(start + columns[0]) / self.grid.kind.block().0]);
                let group = Group { grid: self.grid, coupling, steps, weights: &weights, targets: &targets };
                let fit = pool.vectorised(
                    #[inline(always)]
                    || group.search(&mut rounded),
                );
                for index in 0..size {
                    errors[(first + index) * strips + strip] = rounded.errors[index];
                }
                self.keep(&starts, columns, &fit, &rounded);
            }
        }
        self.pack()
    }

    fn coupling(&self, first: usize) -> Coupling {
        let mut coupling = Coupling { feedback: [[0.0; MAX_GROUP]; MAX_GROUP], costs: [0.0; MAX_GROUP] };
        for column in 0..self.grid.group {
            let pivot = self.factor.at(first + column, first + column);
            coupling.costs[column] = pivot * pivot;
            for later in column + 1..self.grid.group {
                coupling.feedback[column][later] = self.factor.at(first + column, first + later) / pivot;
            }
        }
        coupling
    }

    /// `starts` are where the strip's rows begin.
    fn keep(&mut self, starts: &[usize; STRIP], columns: &[usize], fit: &Fit, rounded: &Rounded) {
        for (row, start) in starts.iter().enumerate() {
            let group = (start + columns[0]) / self.grid.group;
            (self.scales[group], self.minimums[group]) = (fit.scales[row], fit.minimums[row]);
            for (column, levels) in columns.iter().zip(&rounded.levels) {
                self.codes[start + column] = match self.grid.is_uneven {
                    true => IQ4_LEVELS.iter().filter(|&&level| level < levels[row]).count() as u8,
                    false => (levels[row] - self.grid.lowest) as u8,
                };
            }
        }
    }

    fn pack(&self) -> Vec<u8> {
        let size = self.grid.kind.block().0;
        let groups = self.scales.chunks(size / self.grid.group).zip(self.minimums.chunks(size / self.grid.group));
        let mut stored = Vec::new();
        for ((&steps, (scales, minimums)), codes) in self.steps.iter().zip(groups).zip(self.codes.chunks(size)) {
            Block { steps, scales, minimums, codes }.append_to(self.grid, &mut stored);
        }
        stored
    }
}

#[cfg(test)]
mod tests;
