//! The non-linearities of feed-forward layers.

use ggml::Tensor;
pub(crate) use kernels::Activation;

use crate::Error;
use crate::loader::Loader;
use crate::pass::{Pass, Value};

/// The setting that names one.
pub(crate) const ACTIVATION_KEY: &str = "feed_forward_activation";

/// That setting's value for the activation that transformers calls `name`.
pub(crate) fn stored_activation(name: &str) -> Option<&'static str> {
    match name {
        "relu" => Some("relu"),
        "silu" | "swish" => Some("silu"),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Some("gelu"),
        "gelu" => Some("gelu_erf"),
        _ => None,
    }
}

/// The activation that the setting's value `name` stands for.
pub(crate) fn activation_named(name: &str) -> Option<Activation> {
    match name {
        "relu" => Some(Activation::Relu),
        "silu" => Some(Activation::Silu),
        "gelu" => Some(Activation::Gelu),
        "gelu_erf" => Some(Activation::ExactGelu),
        _ => None,
    }
}

pub(crate) fn load_activation(loader: &Loader, default: Activation) -> Result<Activation, Error> {
    let Some(name) = loader.setting(ACTIVATION_KEY)? else { return Ok(default) };
    let unknown = || loader.bad_setting(ACTIVATION_KEY, format!("is {name:?}, not relu, silu, gelu or gelu_erf"));
    activation_named(name).ok_or_else(unknown)
}

impl<'a> Pass<'a> {
    /// `activation(x)`, times `factor` in a gated layer.
    pub fn activate(&mut self, activation: Activation, x: &Value<'a>, factor: Option<&Value<'a>>) -> Value<'a> {
        if self.on_device && activation != Activation::ExactGelu {
            return x.with(self.activate_on_device(activation, x, factor), x.width());
        }
        let sources: Vec<_> = [x].into_iter().chain(factor).collect();
        self.map_rows(&sources, move |sources, row, out| {
            activation.apply(sources[0].row(row), sources.get(1).map(|factor| factor.row(row)), out);
        })
    }

    fn activate_on_device(&mut self, activation: Activation, x: &Value, factor: Option<&Value>) -> Tensor {
        let x = self.matrix_of(x);
        let factor = factor.map(|factor| self.matrix_of(factor));
        let is_exact = self.device_state().is_exact;
        let graph = &mut self.graph;
        let activated = match (activation, factor) {
            (Activation::Silu, Some(factor)) => return graph.swiglu(x, factor),
            (Activation::Gelu, Some(factor)) if !is_exact => return graph.geglu(x, factor),
            (Activation::Relu, _) => graph.relu(x),
            (Activation::Silu, _) => graph.silu(x),
            // Spelled out, because ggml's own GELU is an F16 table on some back ends.
            (Activation::Gelu, _) => {
                let squared = graph.mul(x, x);
                let slope = graph.scale_bias(squared, 1.595_769_2 * 0.044_715, 1.595_769_2);
                let argument = graph.mul(slope, x);
                let gate = graph.sigmoid(argument);
                graph.mul(gate, x)
            }
            (Activation::ExactGelu, _) => unreachable!("it stays on the CPU"),
        };
        factor.map_or(activated, |factor| graph.mul(activated, factor))
    }
}
