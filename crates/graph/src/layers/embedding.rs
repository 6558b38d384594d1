//! The token embeddings, and the output head that may be tied to them.

use std::rc::Rc;

use gguf::names::{EMBEDDING, HEAD};
use kernels::{Pool, Projection, Rows, matmul};

use super::linear::Linear;
use crate::loader::Loader;
use crate::matrix::{Matrix, Role, Target};
use crate::pass::{Pass, RowAdapters, Value};
use crate::{Adapters, Error, Token};

pub(crate) struct Embedding {
    table: Target,
    /// For one of several stacks, the table that they all share. What adapters do to it applies here too.
    shared: Option<Target>,
    /// What a row is multiplied by, after adapters have changed it.
    pub scale: f32,
}

impl Embedding {
    /// The table `NAME.weight`.
    pub fn load(loader: &mut Loader, name: &str, width: usize, rows: usize) -> Result<Self, Error> {
        let name = format!("{name}.weight");
        let table = loader.require(&name)?;
        Ok(Self { table: loader.target(&name, &table, [width, rows], Role::Table)?, shared: None, scale: 1.0 })
    }

    /// Loads both ends of the model.
    pub fn load_with_head(loader: &mut Loader, width: usize) -> Result<(Self, Linear), Error> {
        let table = loader.require(EMBEDDING)?;
        let shape = [width, table.shape.get(1).copied().unwrap_or(1)];
        // As in PEFT, an adapter that replaces the embeddings leaves a tied head with the original.
        let head = loader.find(HEAD).or(loader.file.tensor(EMBEDDING).cloned()).unwrap_or_else(|| table.clone());
        let embedding = Self::load(loader, "token_embd", width, shape[1])?;
        // A classifier may have gained tokens that the unused head lacks.
        let rows = head.shape.get(1).copied().filter(|_| loader.has_readout).unwrap_or(shape[1]);
        Ok((embedding, Linear::with_weight(loader, "output", &head, [width, rows])?))
    }

    /// These embeddings as one stack sees them. PEFT adapts each stack's by themselves.
    pub fn for_stack(&self, loader: &mut Loader, stack: &str) -> Result<Self, Error> {
        let name = format!("{stack}.{EMBEDDING}");
        let weight = &self.table.weight;
        let table = loader.find(&name).unwrap_or_else(|| (*weight.tensor).clone());
        let table = loader.target(&name, &table, [weight.width(), weight.rows()], Role::Table)?;
        Ok(Self { table, shared: Some(self.table.clone()), scale: self.scale })
    }

    /// Whether the file's head is its embeddings: absent, or a copy that may be quantised differently.
    pub fn is_tied(loader: &Loader) -> bool {
        const SAMPLED_ROWS: usize = 16;
        let sample = |name| {
            let tensor = loader.file.tensor(name)?;
            let matrix = Matrix::new(tensor, <[usize; 2]>::try_from(&tensor.shape[..]).ok()?).ok()?;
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

    pub fn width(&self) -> usize {
        self.table.weight.width()
    }

    pub fn vocabulary(&self) -> usize {
        self.table.weight.rows()
    }

    /// Applies `adapters` to the listed `rows` of `out`, which holds the plain embeddings of `tokens`.
    fn adapt(&self, pool: &Pool, tokens: &[Token], adapters: &Adapters, rows: &[usize], out: &mut [f32]) {
        let width = self.table.weight.width();
        let targets = || self.shared.iter().chain([&self.table]);
        for trained in targets().flat_map(|target| adapters.trained_tokens(target)) {
            for &row in rows {
                trained.replace_embedding(tokens[row], &mut out[row * width..][..width]);
            }
        }
        for update in targets().flat_map(|target| adapters.updates(target)) {
            let rank = update.a.width();
            let mut low = vec![0.0; tokens.len() * rank];
            for &row in rows {
                update.a.decode_row(tokens[row] as usize, &mut low[row * rank..][..rank]);
            }
            let up = Projection { add_scaled: Some(update.scale), ..Projection::new(update.b.for_kernels(), 0) };
            matmul(pool, Rows::new(&low, rank), rows, &[up], out);
        }
    }
}

impl<'a> Pass<'a> {
    /// Always on the CPU: a device would hold the whole table to read a few rows.
    pub fn embed(&mut self, embedding: &'a Embedding, tokens: Vec<Token>, owners: &Rc<RowAdapters<'a>>) -> Value<'a> {
        let table = &embedding.table.weight;
        let groups = owners.groups.clone();
        let tensor = self.kernel([table.width(), tokens.len()], &[], move |pool, _, out| {
            pool.for_chunks(out, table.width(), |row, out| table.decode_row(tokens[row] as usize, out));
            for (adapters, rows) in &groups {
                embedding.adapt(pool, &tokens, adapters, rows, out);
            }
            if embedding.scale != 1.0 {
                out.iter_mut().for_each(|value| *value *= embedding.scale);
            }
        });
        Value::new(tensor, table.width(), owners.clone())
    }
}
