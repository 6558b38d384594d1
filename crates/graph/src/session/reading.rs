//! The pass over whole texts, which keeps nothing for later.

use super::Session;
use crate::pass::{Interrupt, Pass};
use crate::reading::{Text, finish, lower};
use crate::{Error, Model};

impl Session {
    /// For each text, its embedding, its logits, or those of each of its tokens. Texts share one graph, whatever their
    /// adapters and heads, unless an adapter replaces tensors of the body. Each must have passed [`Text::check`].
    pub fn read(&mut self, texts: &[Text]) -> Result<Vec<Vec<f32>>, Error> {
        let own = self.model.clone();
        let body_of = |text: &Text| std::ptr::from_ref(if text.model.has_own_body() { text.model } else { &*own });
        let graph_of = |index: &usize| (body_of(&texts[*index]), texts[*index].ends_at_encoder());
        let mut order: Vec<_> = (0..texts.len()).collect();
        order.sort_by_key(|index| (graph_of(index), std::ptr::from_ref(texts[*index].model)));
        let mut results = vec![Vec::new(); texts.len()];
        for indices in order.chunk_by(|a, b| graph_of(a) == graph_of(b)) {
            let together: Vec<_> = indices.iter().map(|&index| texts[index]).collect();
            let body = if together[0].model.has_own_body() { together[0].model } else { &own };
            let states = self.final_states(body, &together)?;
            // A GPU multiplies every slot, so a NaN that stayed there would reach later texts.
            if self.device.is_some() && !kernels::all_finite(&states) {
                self.passing_state = None;
            }
            for (&index, result) in indices.iter().zip(finish(&self.pool, &together, &states)) {
                results[index] = result;
            }
        }
        Ok(results)
    }

    fn final_states(&mut self, body: &Model, texts: &[Text]) -> Result<Vec<f32>, Error> {
        let rows = lower(body, texts, |text| text.adapters);
        let state = self.passing_state.get_or_insert_with(|| body.network.passing_state(self.cache_types));
        let interrupt = Interrupt::new(&self.options.interrupt);
        let mut pass = Pass::new(&self.pool, &interrupt, self.device.as_mut());
        let states = body.network.read_whole(&mut pass, state, &rows);
        if let Some(failure) = pass.device.and_then(|device| device.failure) {
            return Err(failure.into());
        }
        let states = self.executor.compute(0, pass.graph, Some(states.tensor), Vec::new())?;
        self.rows_computed += rows.iter().map(|rows| rows.tokens.len()).sum::<usize>();
        if interrupt.is_raised() { Err(Error::Interrupted) } else { Ok(states) }
    }
}
