//! The heads that give a vector, or logits for labels. They are small, and always run on the CPU.

use std::ops::Range;

use gguf::names::HEAD_CONFIG;
use kernels::{Pool, Rows};

use super::activation::Activation;
use super::linear::{Linear, project};
use super::norm::Norm;
use crate::head_config::{HeadConfig, Nonlinearity, Pooling, Purpose};
use crate::loader::Loader;
use crate::pass::RowAdapters;
use crate::{Adapters, Error, Token};

/// The tokens whose state a classifier takes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    First,
    All,
    LastUnpadded,
    LastEos,
}

/// What transformers puts on a family's body to classify texts.
#[derive(Clone, Copy)]
pub(crate) struct ClassifierForm {
    pub place: Place,
    /// What follows the dense layer `cls`, if the family has that before `cls.output`.
    pub hidden: Option<Nonlinearity>,
    /// The epsilon of a LayerNorm after that. A head with one serves to classify tokens too.
    pub epsilon: Option<f32>,
    /// What undoes a factor that the final norm has for the sake of the logits.
    pub input_scale: f32,
}

impl ClassifierForm {
    pub const OF_DECODERS: Self = Self { place: Place::LastUnpadded, hidden: None, epsilon: None, input_scale: 1.0 };
    pub const OF_ENCODER_DECODERS: Self =
        Self { place: Place::LastEos, hidden: Some(Nonlinearity::Tanh), ..Self::OF_DECODERS };
}

struct Layer {
    linear: Linear,
    nonlinearity: Nonlinearity,
    norm: Option<Norm>,
}

pub(crate) struct Readout {
    pub config: HeadConfig,
    form: ClassifierForm,
    eos: Option<Token>,
    layers: Vec<Layer>,
}

/// The layer `name`, with as many outputs as its tensor has.
fn load_layer(loader: &mut Loader, name: &str, inputs: usize, nonlinearity: Nonlinearity) -> Result<Layer, Error> {
    let Some(weight) = loader.find(&format!("{name}.weight")) else {
        let part = if name == "cls" { "the pooler (the dense layer before the classifier)" } else { "the head" };
        return Err(Error::Config(format!(
            "neither the model nor an adapter holds {part}, {name}.weight, and transformers would fill it with random \
             numbers; train with it in modules_to_save, or if llama.cpp's converter left it out, convert with runner"
        )));
    };
    let linear = Linear::with_weight(loader, name, &weight, [inputs, weight.shape.get(1).copied().unwrap_or(1)])?;
    Ok(Layer { linear, nonlinearity, norm: None })
}

impl Readout {
    pub fn load(loader: &mut Loader, mut config: HeadConfig, form: ClassifierForm) -> Result<Self, Error> {
        let width = loader.size("embedding_length", None)?;
        let mut layers = Vec::new();
        // llama.cpp's files say nothing of their dense layers or, for a few, of their classifier.
        if loader.file.metadata.get::<&str>(HEAD_CONFIG)?.is_none() && config.dense.is_empty() {
            let has = |name: &str| loader.file.tensor(&format!("{name}.weight")).is_some();
            let count = (2..).take_while(|number| has(&format!("dense_{number}"))).count();
            config.dense = vec![Nonlinearity::Identity; count];
            config.purpose = config.purpose.or(has("cls.output").then_some(Purpose::Classify));
        }
        match config.purpose {
            Some(Purpose::Embed) => {
                let mut inputs = width * config.pooling.len().max(1);
                for (number, &nonlinearity) in (2..).zip(&config.dense) {
                    let layer = load_layer(loader, &format!("dense_{number}"), inputs, nonlinearity)?;
                    inputs = layers.push_mut(layer).linear.outputs();
                }
            }
            Some(purpose @ (Purpose::Classify | Purpose::Tag)) => {
                let last = load_layer(loader, "cls.output", width, Nonlinearity::Identity)?;
                if let Some(hidden) = form.hidden.filter(|_| purpose == Purpose::Classify || form.epsilon.is_some()) {
                    let layer = load_layer(loader, "cls", width, hidden)?;
                    if layer.linear.outputs() != width {
                        return Err(Error::Config(format!("cls.weight does not have {width} outputs")));
                    }
                    let norm = form.epsilon.map(|epsilon| Norm::load_centring(loader, "cls.norm", width, epsilon));
                    layers.push(Layer { norm: norm.transpose()?, ..layer });
                }
                match (config.labels.len(), layers.push_mut(last).linear.outputs()) {
                    (0, count) => config.labels = HeadConfig::numbered_labels(count),
                    (named, count) if named != count => {
                        return Err(Error::Config(format!("it names {named} labels, and its head has {count}")));
                    }
                    _ => {}
                }
            }
            Some(Purpose::Generate) => return Err(Error::Config(format!("{HEAD_CONFIG} is not that of a head"))),
            None => {}
        }
        // A base may have a head of another kind than its adapter.
        loader.pass_over("cls.");
        loader.pass_over("dense_");
        Ok(Self { config, form, eos: loader.file.metadata.get("tokenizer.ggml.eos_token_id")?, layers })
    }

    /// The number of values that its last layer gives, if it has any.
    pub fn outputs(&self) -> Option<usize> {
        self.layers.last().map(|layer| layer.linear.outputs())
    }

    /// The tokens of a text that the classifier takes the mean of.
    pub fn classified(&self, tokens: &[Token]) -> Range<usize> {
        let found = match self.form.place {
            Place::All => return 0..tokens.len(),
            Place::First => Some(0),
            Place::LastUnpadded => tokens.iter().rposition(|&token| Some(token) != self.config.padding).or(Some(0)),
            Place::LastEos => tokens.iter().rposition(|&token| Some(token) == self.eos),
        };
        let place = found.unwrap_or(tokens.len() - 1);
        place..place + 1
    }

    /// Takes rows of `width` through the layers, each with its adapters.
    pub fn apply(&self, pool: &Pool, mut rows: Vec<f32>, mut width: usize, adapters: Vec<&Adapters>) -> Vec<f32> {
        let owners = RowAdapters::new(adapters);
        if self.config.purpose == Some(Purpose::Classify) {
            rows.iter_mut().for_each(|value| *value *= self.form.input_scale);
        }
        for Layer { linear, nonlinearity, norm } in &self.layers {
            let mut sums = vec![0.0; owners.all_rows.len() * linear.outputs()];
            project(pool, Rows::new(&rows, width), [linear], 0, &owners, &mut sums);
            (rows, width) = (activated(sums, *nonlinearity), linear.outputs());
            if let Some(norm) = norm {
                norm.apply(&mut rows);
            }
        }
        rows
    }
}

fn activated(mut values: Vec<f32>, nonlinearity: Nonlinearity) -> Vec<f32> {
    let activation = match nonlinearity {
        Nonlinearity::Identity => return values,
        Nonlinearity::Tanh => return values.into_iter().map(libm::tanhf).collect(),
        Nonlinearity::Relu => Activation::Relu,
        Nonlinearity::Gelu => Activation::ExactGelu,
        Nonlinearity::Silu => Activation::Silu,
    };
    activation.apply(&values.clone(), None, &mut values);
    values
}

/// Appends the pooled `states` to `out`. They are rows of `width`, and the first is that of the position `first`.
pub(crate) fn pool_into(out: &mut Vec<f32>, pooling: Pooling, states: &[f32], width: usize, first: usize) {
    let start = out.len();
    let count = states.len() / width;
    let weight = |row: usize| if pooling == Pooling::WeightedMean { (first + row + 1) as f32 } else { 1.0 };
    let divisor = match pooling {
        Pooling::Cls => return out.extend(&states[..width]),
        Pooling::Last => return out.extend(&states[states.len() - width..]),
        Pooling::Max => {
            let largest = |column| states[column..].iter().step_by(width).copied().max_by(f32::total_cmp);
            return out.extend((0..width).filter_map(largest));
        }
        Pooling::MeanSqrtLenTokens => (count as f32).sqrt(),
        Pooling::Mean | Pooling::WeightedMean => (0..count).map(weight).sum(),
    };
    out.resize(start + width, 0.0);
    for (row, state) in states.chunks(width).enumerate() {
        let weight = weight(row);
        out[start..].iter_mut().zip(state).for_each(|(sum, value)| *sum += weight * value);
    }
    out[start..].iter_mut().for_each(|sum| *sum /= divisor);
}
