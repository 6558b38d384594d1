//! What attention adds to a score for the distance between its key and its query.

/// The two kinds.
#[derive(Clone, Copy)]
pub enum Bias<'a> {
    /// T5's and MPNet's.
    OfDistance(&'a PositionBias),
    /// DeBERTa's.
    OfContent(&'a ContentBias<'a>),
}

/// A learned score for each distance.
pub struct PositionBias {
    /// For each head, the bias at distances `-reach..=reach`. Keys further away take the outermost.
    pub table: Vec<f32>,
    /// The furthest distance that has an entry of its own.
    pub reach: usize,
}

impl PositionBias {
    /// Adds the bias to the scores of the query at `position`, which are in order of position.
    #[inline(always)]
    pub fn add(&self, head: usize, position: usize, scores: &mut [f32]) {
        let table = &self.table[head * (2 * self.reach + 1)..][..2 * self.reach + 1];
        let (before, rest) = scores.split_at_mut(position.saturating_sub(self.reach));
        let near_table = &table[self.reach.saturating_sub(position)..];
        let (near, after) = rest.split_at_mut(near_table.len().min(rest.len()));
        before.iter_mut().for_each(|score| *score += table[0]);
        near.iter_mut().zip(near_table).for_each(|(score, bias)| *score += bias);
        after.iter_mut().for_each(|score| *score += table[2 * self.reach]);
    }
}

/// The products of the query and of the key with the embedding of their distance. Each text's rows follow each other.
pub struct ContentBias<'a> {
    /// For each head and row, the query's product with each embedding.
    pub of_queries: &'a [f32],
    /// The same for the keys.
    pub of_keys: &'a [f32],
    /// The numbers of rows and of embeddings.
    pub shape: [usize; 2],
    /// The embedding of each distance, from the key furthest before its query to the one as far after it.
    pub embeddings: &'a [usize],
}

impl ContentBias<'_> {
    /// Adds the bias to the scores of `row`, which has this `position` in its text.
    #[inline(always)]
    pub fn add(&self, head: usize, row: usize, position: usize, scores: &mut [f32]) {
        let [rows, count] = self.shape;
        let of_query = &self.of_queries[(head * rows + row) * count..][..count];
        let of_keys = self.of_keys[(head * rows + row - position) * count..].chunks(count);
        let embeddings = &self.embeddings[self.embeddings.len() / 2 - position..];
        for ((score, &embedding), of_key) in scores.iter_mut().zip(embeddings).zip(of_keys) {
            *score += of_query[embedding] + of_key[embedding];
        }
    }
}
