//! The logits of a pass, found by ticket.

use std::sync::{Arc, Mutex};

use crate::batch::TokenRow;
use crate::pass::{EarlyRead, Lowered};
use crate::{Batch, Error, Ticket};

/// The memory of the last pass's logits. With hundreds of rows, fresh pages would cost a third of a pass.
pub(crate) type SpareLogits = Arc<Mutex<Vec<Vec<f32>>>>;

/// The logits that a pass computed.
pub struct Outputs {
    /// One for each graph that the pass was split into.
    matrices: Vec<Logits>,
    /// One for each ticket.
    places: Vec<Place>,
    spare: SpareLogits,
}

impl Drop for Outputs {
    fn drop(&mut self) {
        if let Ok(mut spare) = self.spare.lock() {
            *spare = self.matrices.drain(..).map(|logits| logits.values).collect();
        }
    }
}

struct Logits {
    values: Vec<f32>,
    vocabulary: usize,
}

#[derive(Clone, Default)]
struct Place {
    matrix: usize,
    row: usize,
    early_rows: Vec<usize>,
}

impl Outputs {
    pub(crate) fn new(batch: &Batch, spare: &SpareLogits) -> Self {
        Self { matrices: Vec::new(), places: vec![Place::default(); batch.ticket_count()], spare: spare.clone() }
    }

    /// Takes a graph's logits: a row for each of its `outputs`, then for each of its `early_outputs`.
    pub(crate) fn add(&mut self, rows: &[TokenRow], lowered: &Lowered, values: Vec<f32>, vocabulary: usize) {
        for (output, &row) in lowered.outputs.iter().enumerate() {
            let early_row = |&layer: &usize| {
                lowered.outputs.len() + lowered.early_outputs.partition_point(|read| *read < EarlyRead { layer, row })
            };
            for &(Ticket(ticket), layers) in &rows[row].reads {
                let early_rows = layers.iter().map(early_row).collect();
                self.places[ticket] = Place { matrix: self.matrices.len(), row: output, early_rows };
            }
        }
        self.matrices.push(Logits { values, vocabulary });
    }

    /// Adds the results of the next tickets.
    pub(crate) fn append(&mut self, mut later: Self) {
        for place in later.places.drain(..) {
            self.places.push(Place { matrix: self.matrices.len() + place.matrix, ..place });
        }
        self.matrices.append(&mut later.matrices);
    }

    pub(crate) fn are_finite(&self) -> bool {
        self.matrices.iter().all(|logits| kernels::all_finite(&logits.values))
    }

    /// The logits that `ticket` stands for. It is an error if any is not finite.
    pub fn logits(&self, Ticket(ticket): Ticket) -> Result<&[f32], Error> {
        let place = &self.places[ticket];
        self.row(place.matrix, place.row)
    }

    /// The logits of the early layers, in the order in which they were asked for.
    pub fn early_logits(&self, Ticket(ticket): Ticket) -> Result<Vec<&[f32]>, Error> {
        let place = &self.places[ticket];
        place.early_rows.iter().map(|&row| self.row(place.matrix, row)).collect()
    }

    fn row(&self, matrix: usize, row: usize) -> Result<&[f32], Error> {
        let Logits { values, vocabulary } = &self.matrices[matrix];
        let logits = &values[row * vocabulary..][..*vocabulary];
        if kernels::all_finite(logits) { Ok(logits) } else { Err(Error::NotFinite) }
    }
}
