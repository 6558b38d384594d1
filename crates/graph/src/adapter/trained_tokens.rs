//! PEFT's `trainable_token_indices`: a few rows of the embeddings or the output head, replaced.

use gguf::Gguf;
use kernels::{Pool, Projection, Rows, matmul};
use rustc_hash::FxHashMap;

use crate::matrix::Matrix;
use crate::{Error, Token};

/// The suffixes of the tensors that hold the new rows, and their tokens.
pub(crate) const SUFFIXES: [&str; 2] = [".lora_rows", ".lora_row_ids"];

pub(crate) struct TrainedTokens {
    rows: Matrix,
    row_of: FxHashMap<Token, usize>,
    /// How far each row moves from the model's own to the trained one.
    strength: f32,
}

impl TrainedTokens {
    /// `None` if the file has no such rows for the matrix `weight`, which is called `name`.
    pub fn load(file: &Gguf, name: &str, weight: &Matrix, strength: f32) -> Result<Option<Self>, Error> {
        let (rows, ids) = match SUFFIXES.map(|suffix| file.tensor(&format!("{name}{suffix}"))) {
            [None, None] => return Ok(None),
            [Some(rows), Some(ids)] => (rows, ids),
            _ => return Err(Error::Adapter(format!("it has only one of the rows and their tokens for {name}"))),
        };
        let count = ids.shape[0];
        let mut row_of = FxHashMap::default();
        for (row, id) in Matrix::new(ids, [count, 1])?.to_floats().into_iter().enumerate() {
            if id.fract() != 0.0 || !(0.0..weight.rows() as f32).contains(&id) {
                return Err(Error::Adapter(format!("it trains token {id}, but the model has {}", weight.rows())));
            }
            row_of.insert(id as Token, row);
        }
        Ok(Some(Self { rows: Matrix::new(rows, [weight.width(), count])?, row_of, strength }))
    }

    fn blend(&self, value: &mut f32, trained: f32) {
        *value = if self.strength == 1.0 { trained } else { *value + self.strength * (trained - *value) };
    }

    pub fn replace_embedding(&self, token: Token, embedding: &mut [f32]) {
        let Some(&row) = self.row_of.get(&token) else { return };
        let mut trained = vec![0.0; embedding.len()];
        self.rows.decode_row(row, &mut trained);
        for (value, trained) in embedding.iter_mut().zip(trained) {
            self.blend(value, trained);
        }
    }

    /// Computes the trained tokens' logits again, for the listed `rows` of `out`, where logits start at `column`.
    pub fn replace_logits(&self, pool: &Pool, input: Rows, rows: &[usize], column: usize, out: &mut [f32]) {
        let count = self.rows.rows();
        let width = out.len() / input.count();
        let mut trained = vec![0.0; input.count() * count];
        matmul(pool, input, rows, &[Projection::new(self.rows.for_kernels(), 0)], &mut trained);
        for &row in rows {
            for (&token, &index) in &self.row_of {
                self.blend(&mut out[row * width + column + token as usize], trained[row * count + index]);
            }
        }
    }
}
