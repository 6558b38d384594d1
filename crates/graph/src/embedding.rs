//! The token embeddings, and the output head that may be tied to them.

use gguf::names::{EMBEDDING, HEAD};
use kernels::{Product, Rows, multiply};

use crate::Error;
use crate::batch::Lowered;
use crate::linear::Linear;
use crate::loader::{Loader, Target};
use crate::matrix::Matrix;
use crate::pass::{Owners, Pass, Value};

pub(crate) struct Embedding(Target);

impl Embedding {
    /// Loads both ends of the model.
    pub fn load_with_head(loader: &mut Loader, width: usize) -> Result<(Self, Linear), Error> {
        let table = loader.require(EMBEDDING)?;
        let shape = [width, table.shape.get(1).copied().unwrap_or(1)];
        // As in PEFT, an adapter that replaces the embeddings leaves a tied head with the original.
        let head = loader.find(HEAD).or(loader.file.tensor(EMBEDDING)).unwrap_or(table);
        Ok((Self(loader.target(EMBEDDING, table, shape)?), Linear::with_weight(loader, "output", head, shape)?))
    }

    /// Whether the file's head is its embeddings: absent, or a copy that may be quantised differently.
    pub fn is_tied(loader: &Loader) -> bool {
        const SAMPLED_ROWS: usize = 16;
        let sample = |name| {
            let tensor = loader.file.tensor(name)?;
            let matrix = Matrix::new(tensor, tensor.shape[..].try_into().ok()?).ok()?;
            let mut values = vec![0.0; SAMPLED_ROWS * matrix.width()];
            for (index, row) in values.chunks_mut(matrix.width()).enumerate() {
                matrix.decode_row(index * matrix.rows() / SAMPLED_ROWS, row);
            }
            Some(values)
        };
        let (Some(head), Some(table)) = (sample(HEAD), sample(EMBEDDING)) else { return true };
        let exact =
            loader.file.tensor(HEAD).map(|head| head.kind) == loader.file.tensor(EMBEDDING).map(|table| table.kind);
        let distance: f32 = head.iter().zip(&table).map(|(a, b)| (a - b).powi(2)).sum();
        distance <= if exact { 0.0 } else { 0.1 * table.iter().map(|value| value * value).sum::<f32>() }
    }

    pub fn vocabulary(&self) -> usize {
        self.0.weight.rows()
    }
}

impl<'a> Pass<'a> {
    /// Always on the CPU: a device would hold the whole table to read a few rows.
    pub fn embed(&mut self, embedding: &'a Embedding, rows: &'a Lowered<'a>) -> Value<'a> {
        let (Embedding(target), owners) = (embedding, Owners::new(rows.adapters.clone()));
        let (width, tokens, groups) = (target.weight.width(), &rows.tokens, owners.clone());
        let tensor = self.kernel([width, tokens.len()], &[], move |pool, _, out| {
            pool.for_chunks(out, width, |row, out| target.weight.decode_row(tokens[row] as usize, out));
            for (adapters, rows) in &groups.groups {
                for update in (0..adapters.len()).filter_map(|adapter| adapters.update(adapter, target)) {
                    let mut low = vec![0.0; tokens.len() * update.a.width()];
                    low.chunks_mut(update.a.width())
                        .zip(tokens)
                        .for_each(|(low, &token)| update.a.decode_row(token as usize, low));
                    let up = Product { add_scaled: Some(update.scale), ..Product::new(update.b.for_kernels(), 0) };
                    multiply(pool, Rows::new(&low, update.a.width()), rows, &[up], out);
                }
            }
        });
        Value::new(tensor, width, owners)
    }
}
