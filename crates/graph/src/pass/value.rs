//! Activations in a graph, and the adapters that apply to their rows.

use std::ops::Range;
use std::rc::Rc;

use ggml::Tensor;

use crate::Adapters;

/// Rows of activations: some columns of a tensor, because fused projections share one.
#[derive(Clone)]
pub(crate) struct Value<'a> {
    pub tensor: Tensor,
    /// The width of the whole tensor.
    pub stride: usize,
    pub columns: Range<usize>,
    pub owners: Rc<RowAdapters<'a>>,
}

impl<'a> Value<'a> {
    pub fn new(tensor: Tensor, width: usize, owners: Rc<RowAdapters<'a>>) -> Self {
        Self { tensor, stride: width, columns: 0..width, owners }
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn rows(&self) -> usize {
        self.owners.of_row.len()
    }

    /// The same rows with other contents.
    pub fn with(&self, tensor: Tensor, width: usize) -> Self {
        Self::new(tensor, width, self.owners.clone())
    }

    /// Part number `index`, if the columns are cut into parts of `width`.
    pub fn part(&self, index: usize, width: usize) -> Self {
        let start = self.columns.start + index * width;
        Self { columns: start..start + width, ..self.clone() }
    }

    /// Splits the first `width` columns off.
    pub fn take(&mut self, width: usize) -> Self {
        self.columns.start += width;
        Self { columns: self.columns.start - width..self.columns.start, ..self.clone() }
    }
}

/// Which adapters apply to which rows.
pub(crate) struct RowAdapters<'a> {
    pub of_row: Vec<&'a Adapters>,
    pub all_rows: Vec<usize>,
    /// Each distinct set of adapters, with its rows.
    pub groups: Vec<(&'a Adapters, Vec<usize>)>,
}

impl<'a> RowAdapters<'a> {
    pub fn new(of_row: Vec<&'a Adapters>) -> Self {
        let mut groups: Vec<(_, Vec<_>)> = Vec::new();
        for (row, &adapters) in of_row.iter().enumerate().filter(|(_, adapters)| adapters.len() > 0) {
            match groups.iter_mut().find(|(known, _)| *known == adapters) {
                Some((_, rows)) => rows.push(row),
                None => groups.push((adapters, vec![row])),
            }
        }
        Self { all_rows: (0..of_row.len()).collect(), of_row, groups }
    }

    /// Those of the listed rows alone.
    pub fn of(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        Self::new(rows.into_iter().map(|row| self.of_row[row]).collect())
    }
}
