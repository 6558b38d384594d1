//! The second moments of a matrix's inputs, as `Uᵀ U` with `U` upper triangular.
//!
//! faer is not used, because its bits depend on the CPU and the threads.

use kernels::{Dense, Pool, Product};

/// The rows that are factored or solved between two large products.
const BAND: usize = 96;

pub(crate) struct Factor {
    /// The matrix's column at each place. The last is the most important, and is rounded first.
    pub order: Vec<usize>,
    /// In that order. What lies below the diagonal means nothing.
    upper: Vec<f32>,
}

/// The groups from the least important to the most, and so the columns within each.
fn order_by(importance: &[f32], group: usize) -> Vec<usize> {
    let mut columns: Vec<_> = (0..importance.len()).collect();
    let mut groups: Vec<_> = columns.chunks_mut(group).collect();
    for group in &mut groups {
        group.sort_by(|&a, &b| importance[a].total_cmp(&importance[b]));
    }
    let total = |group: &[usize]| group.iter().map(|&column| importance[column]).sum::<f32>();
    groups.sort_by(|a, b| total(a).total_cmp(&total(b)));
    groups.concat()
}

#[inline(always)]
fn subtract(row: &mut [f32], factor: f32, other: &[f32]) {
    for (value, other) in row.iter_mut().zip(other) {
        *value = other.mul_add(-factor, *value);
    }
}

impl Factor {
    /// Of the upper triangle of `moments`, with `damping` added to the diagonal. Each `group` columns stay together.
    pub fn new(pool: &Pool, moments: &[f32], damping: &[f32], group: usize) -> Self {
        let width = damping.len();
        let order = order_by(&Vec::from_iter(moments.iter().step_by(width + 1).copied()), group);
        let mut upper = vec![0.0; width * width];
        pool.for_chunks(&mut upper, width, |place, row| {
            let own = order[place];
            for (value, &other) in row.iter_mut().zip(&order).skip(place) {
                *value = moments[own.min(other) * width + own.max(other)];
            }
            row[place] += damping[own];
        });
        for first in (0..width).step_by(BAND) {
            let end = width.min(first + BAND);
            let (done, band) = upper[..end * width].split_at_mut(first * width);
            let done = Dense::new(done, width);
            let known = Product::new(done.part(0..first, first..end).transposed(), done.part(0..first, first..width));
            known.negated().add_to(pool, &mut band[first..], width);
            pool.vectorised(
                #[inline(always)]
                || {
                    for place in first..end {
                        let (earlier, rest) = band.split_at_mut((place - first) * width);
                        let row = &mut rest[place..width];
                        for other in earlier.chunks(width) {
                            subtract(row, other[place], &other[place..]);
                        }
                        // Without rounding errors, a pivot is never below its damping.
                        row[0] = row[0].max(damping[order[place]]);
                        let inverse = row[0].sqrt().recip();
                        row.iter_mut().for_each(|value| *value *= inverse);
                    }
                },
            );
        }
        Self { order, upper }
    }

    pub fn upper(&self) -> Dense<'_> {
        Dense::new(&self.upper, self.order.len())
    }

    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> f32 {
        self.upper[row * self.order.len() + column]
    }

    /// Multiplies `values` by the inverse of the moments. They have a row of `count` for each place of the order.
    pub fn solve(&self, pool: &Pool, values: &mut [f32], count: usize) {
        let width = self.order.len();
        let bands = || (0..width).step_by(BAND).map(|first| first..width.min(first + BAND));
        for band in bands() {
            let (done, rest) = values.split_at_mut(band.start * count);
            let factors = self.upper().part(0..band.start, band.clone()).transposed();
            Product::new(factors, Dense::new(done, count)).negated().add_to(pool, rest, count);
            self.substitute(pool, values, count, &Vec::from_iter(band));
        }
        for band in bands().rev() {
            let (rest, done) = values.split_at_mut(band.end * count);
            let factors = self.upper().part(band.clone(), band.end..width);
            Product::new(factors, Dense::new(done, count)).negated().add_to(
                pool,
                &mut rest[band.start * count..],
                count,
            );
            self.substitute(pool, values, count, &Vec::from_iter(band.rev()));
        }
    }

    /// Solves for `places` in turn, once all that lies outside them has been subtracted.
    fn substitute(&self, pool: &Pool, values: &mut [f32], count: usize, places: &[usize]) {
        let mut row = vec![0.0; count];
        pool.vectorised(
            #[inline(always)]
            || {
                for (index, &place) in places.iter().enumerate() {
                    row.copy_from_slice(&values[place * count..][..count]);
                    for &other in &places[..index] {
                        subtract(&mut row, self.at(place.min(other), place.max(other)), &values[other * count..]);
                    }
                    let inverse = self.at(place, place).recip();
                    for (solved, value) in values[place * count..].iter_mut().zip(&row) {
                        *solved = value * inverse;
                    }
                }
            },
        );
    }
}
