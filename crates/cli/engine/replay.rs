//! Scores given tokens, where generating would choose them.

use anyhow::Result;
use graph::Batch;

use super::Engine;
use crate::row::Lora;

/// Logits are read this many at a time, which bounds their memory.
const READS: usize = 128;

impl Engine {
    /// Feeds `tokens` after `prompt`, and calls `see` with each of them and the logits that come before it.
    pub fn replay(
        &mut self,
        loras: Option<&[Lora]>,
        prompt: &[u32],
        tokens: &[u32],
        mut see: impl FnMut(u32, &[f32]),
    ) -> Result<()> {
        let (adapters, session) = (self.adapters.get(loras)?.0, self.scheduler.session());
        let mut tip = session.prompt(&adapters, prompt);
        for tokens in tokens.chunks(READS) {
            let (mut batch, mut tickets) = (Batch::default(), Vec::new());
            for &token in tokens {
                tickets.push(batch.read(&tip));
                tip = tip.child(token);
            }
            let outputs = session.forward(&batch)?;
            for (&token, ticket) in tokens.iter().zip(tickets) {
                see(token, outputs.logits(ticket)?);
            }
        }
        Ok(())
    }
}
