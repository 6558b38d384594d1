//! Absolute positions, which are added to the token embeddings.

use super::embedding::Embedding;
use crate::Token;
use crate::pass::{Lowered, Pass, Value};

pub(crate) enum Positions {
    /// Position 0 has the row `offset`.
    Learned { table: Embedding, offset: usize },
    /// RoBERTa's: the padding token has no position, and takes the table's last row.
    LearnedAroundPadding { table: Embedding, padding: Token },
    /// The sine of the position times each frequency, and then the cosines.
    Sinusoids { frequencies: Vec<f64>, padding: Option<Padding> },
}

/// fairseq's rule: positions count from after the padding token's id, and that token itself has none.
#[derive(Clone, Copy)]
pub(crate) struct Padding {
    token: Token,
    /// `generate()` counts padding in the decoder, and not in the encoder.
    is_counted: bool,
}

impl Positions {
    /// The frequencies fall from 1 to just above 1/10,000.
    pub fn sinusoids(width: usize) -> Self {
        Self::Sinusoids { frequencies: frequencies(width / 2, width / 2), padding: None }
    }

    /// The frequencies fall from 1 to 1/10,000 itself.
    pub fn fairseq_sinusoids(width: usize, padding: Token, is_decoder: bool) -> Self {
        let padding = Some(Padding { token: padding, is_counted: is_decoder });
        Self::Sinusoids { frequencies: frequencies(width / 2, (width / 2).max(2) - 1), padding }
    }

    pub fn add_to<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, rows: &Lowered) -> Value<'a> {
        match self {
            Self::Learned { table, offset } => {
                let indices = rows.positions.iter().map(|position| (position + offset) as Token).collect();
                let positions = pass.embed(table, indices, &x.owners);
                pass.add(x, &positions)
            }
            Self::LearnedAroundPadding { table, padding } => {
                let counted = Padding { token: *padding, is_counted: false }.positions(rows).into_iter();
                let row =
                    |position: Option<usize>| position.map_or(table.vocabulary() - 1, |at| at - *padding as usize - 1);
                let positions = pass.embed(table, counted.map(|position| row(position) as Token).collect(), &x.owners);
                pass.add(x, &positions)
            }
            Self::Sinusoids { frequencies, padding } => {
                let positions = match padding {
                    Some(padding) => padding.positions(rows),
                    None => rows.positions.iter().copied().map(Some).collect(),
                };
                pass.map_rows(&[x], move |sources, row, out| {
                    out.copy_from_slice(sources[0].row(row));
                    let Some(position) = positions[row] else { return };
                    for (index, frequency) in frequencies.iter().enumerate() {
                        let (sin, cos) = libm::sincos(position as f64 * frequency);
                        out[index] += sin as f32;
                        out[frequencies.len() + index] += cos as f32;
                    }
                })
            }
        }
    }
}

fn frequencies(count: usize, steps: usize) -> Vec<f64> {
    (0..count).map(|index| libm::pow(10_000.0, -(index as f64) / steps as f64)).collect()
}

impl Padding {
    fn positions(self, rows: &Lowered) -> Vec<Option<usize>> {
        let mut positions = Vec::new();
        let mut uncounted = 0;
        for (&token, &position) in rows.tokens.iter().zip(&rows.positions) {
            if position == 0 {
                uncounted = 0;
            }
            if token == self.token {
                uncounted += usize::from(!self.is_counted);
                positions.push(None);
            } else {
                positions.push(Some(self.token as usize + 1 + position - uncounted));
            }
        }
        positions
    }
}
