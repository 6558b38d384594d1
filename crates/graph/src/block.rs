//! A block: a mixer and a feed-forward layer, each with its norms, and what they keep between passes.

use std::cell::RefCell;
use std::rc::Rc;

use kernels::{CacheType, Snapshots};

use crate::layers::{
    CrossAttention, DeltaNet, Experts, Heads, KvCache, Mlp, Norm, PerLayerGate, SelfAttention, ShortConvolution,
};
use crate::pass::{Lowered, Pass, Value};

/// A layer whose output is added to its input: `norm_of_sum(x + scale * norm_after(layer(norm_before(x))))`.
pub(crate) struct Residual<L> {
    pub layer: L,
    pub norm_before: Option<Norm>,
    pub norm_after: Option<Norm>,
    pub scale: f32,
    pub norm_of_sum: Option<Norm>,
}

impl<L> Residual<L> {
    /// With no norm at all.
    pub fn new(layer: L) -> Self {
        Self { layer, norm_before: None, norm_after: None, scale: 1.0, norm_of_sum: None }
    }

    pub fn pre_norm(norm: Norm, layer: L) -> Self {
        Self { norm_before: Some(norm), ..Self::new(layer) }
    }

    /// The layer's input.
    pub fn input<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>) -> Value<'a> {
        pass.norm_if(x, self.norm_before.as_ref())
    }

    /// Adds the layer's output, `change`, to `x`.
    pub fn add<'a>(&'a self, pass: &mut Pass<'a>, x: &Value<'a>, change: &Value<'a>) -> Value<'a> {
        let change = pass.norm_if(change, self.norm_after.as_ref());
        let latest_site = pass.sites.as_mut().and_then(|sites| sites.last_mut());
        if let Some(site) = latest_site.filter(|site| site.output == change.tensor) {
            site.residual = Some((x.clone(), self.scale));
        }
        match &self.norm_of_sum {
            Some(norm) => pass.norm_of_sum(x, &change, self.scale, norm),
            None => pass.add_scaled(x, &change, self.scale),
        }
    }
}

/// The layer through which a token sees the others.
#[allow(clippy::large_enum_variant, reason = "a model has a few dozen")]
pub(crate) enum Mixer {
    Attention(SelfAttention),
    DeltaNet(DeltaNet),
    Convolution(ShortConvolution),
}

#[allow(clippy::large_enum_variant, reason = "a model has a few dozen")]
pub(crate) enum FeedForward {
    Dense(Mlp),
    Experts(Experts),
}

pub(crate) struct Block {
    pub mixer: Residual<Mixer>,
    pub cross_attention: Option<Residual<CrossAttention>>,
    pub feed_forward: Residual<FeedForward>,
    pub per_layer_gate: Option<Residual<PerLayerGate>>,
    /// What the block's output is multiplied by.
    pub scale: f32,
}

/// All that decides the size of a block's state.
#[derive(PartialEq)]
pub(crate) struct StateShape {
    /// Of the keys and values that it keeps: for its own tokens, and for the encoder's output.
    pub own: Option<Heads>,
    pub source: Option<Heads>,
    pub window: Option<usize>,
    /// The number of values in a snapshot.
    pub snapshot: usize,
}

/// What a block's layers keep between passes.
pub(crate) struct BlockState {
    /// Blocks may share this.
    pub own: Option<Rc<KvCache>>,
    pub source: Option<Rc<KvCache>>,
    pub snapshots: [RefCell<Snapshots>; 2],
}

impl BlockState {
    pub fn new(shape: &StateShape, types: [CacheType; 2]) -> Self {
        let cache = |heads| Rc::new(KvCache::new(heads, types));
        Self { own: shape.own.map(cache), source: shape.source.map(cache), snapshots: Default::default() }
    }

    pub fn forget_own_tokens(&self) {
        if let Some(own) = &self.own {
            own.clear();
        }
    }

    pub fn clear(&self) {
        self.forget_own_tokens();
        if let Some(source) = &self.source {
            source.clear();
        }
    }
}

impl Block {
    pub fn new(mixer: Residual<Mixer>, feed_forward: Residual<FeedForward>) -> Self {
        Self { mixer, cross_attention: None, feed_forward, per_layer_gate: None, scale: 1.0 }
    }

    pub fn attention(&self) -> Option<&SelfAttention> {
        if let Mixer::Attention(attention) = &self.mixer.layer { Some(attention) } else { None }
    }

    pub fn has_layer_norm(&self) -> bool {
        self.mixer.norm_before.iter().chain(&self.mixer.norm_of_sum).any(Norm::is_layer_norm)
    }

    pub fn state_shape(&self) -> StateShape {
        let attention = self.attention();
        StateShape {
            own: attention.filter(|attention| attention.lender().is_none()).map(|attention| attention.heads),
            source: self.cross_attention.as_ref().map(|cross| cross.layer.heads),
            window: attention.and_then(|attention| attention.window),
            snapshot: match &self.mixer.layer {
                Mixer::Attention(_) => 0,
                Mixer::DeltaNet(net) => net.state_size(),
                Mixer::Convolution(convolution) => convolution.state_size(),
            },
        }
    }

    /// Gives its cross-attention the keys and values of the encoder's output.
    pub fn store_source<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        encoded: &Value<'a>,
        state: &'a BlockState,
        slots: &'a [u32],
    ) {
        if let (Some(cross_attention), Some(cache)) = (&self.cross_attention, &state.source) {
            cross_attention.layer.store(pass, encoded, cache, slots);
        }
    }

    /// The first part of the block, which brings its state up to date. The rest treats each row by itself.
    pub fn mix<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        x: &Value<'a>,
        state: &'a BlockState,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let input = self.mixer.input(pass, x);
        match &self.mixer.layer {
            Mixer::Attention(attention) => {
                attention.mix(pass, &input, state.own.as_ref().expect("attention has a cache"), rows)
            }
            Mixer::DeltaNet(net) => net.mix(pass, &input, &state.snapshots, &rows.runs),
            Mixer::Convolution(convolution) => convolution.mix(pass, &input, &state.snapshots[0], &rows.runs),
        }
    }

    /// The block's output before its per-layer input and its scale, from what `mix` gave.
    pub fn finish<'a>(
        &'a self,
        pass: &mut Pass<'a>,
        [x, mixed]: [&Value<'a>; 2],
        state: &'a BlockState,
        rows: &'a Lowered<'a>,
    ) -> Value<'a> {
        let output = match &self.mixer.layer {
            Mixer::Attention(attention) => &attention.output,
            Mixer::DeltaNet(net) => &net.output,
            Mixer::Convolution(convolution) => &convolution.output,
        };
        let change = pass.linear(mixed, output);
        let mut x = self.mixer.add(pass, x, &change);

        if let (Some(cross_attention), Some(cache)) = (&self.cross_attention, &state.source) {
            let input = cross_attention.input(pass, &x);
            let change = cross_attention.layer.forward(pass, &input, cache, &rows.source);
            x = cross_attention.add(pass, &x, &change);
        }

        let input = self.feed_forward.input(pass, &x);
        let change = match &self.feed_forward.layer {
            FeedForward::Dense(layer) => layer.forward(pass, &input),
            FeedForward::Experts(experts) => experts.forward(pass, &x, &input),
        };
        self.feed_forward.add(pass, &x, &change)
    }
}
