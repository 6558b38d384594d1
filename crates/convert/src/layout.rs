//! Brings a checkpoint's tensors, and an adapter's factors, into the form that their family has in GGUF.

use gguf::{Metadata, TensorType};
use graph::{Family, Side, Treatment};

use crate::Error;
use crate::arranged::Arranged;
use crate::names::split_ending;
use crate::plan::{Item, Source};

/// A family, with the settings of one model.
pub(crate) struct Layout<'a> {
    pub family: &'static Family,
    pub settings: &'a Metadata,
}

/// Which axes of a tensor run along the inputs and the outputs of its module.
#[derive(Clone, Copy)]
pub(crate) struct Axes {
    pub inputs: Option<usize>,
    pub outputs: Option<usize>,
}

impl Layout<'_> {
    pub fn treatment(&self, name: &str) -> Result<Treatment, Error> {
        self.family.treatment(self.settings, name).map_err(|error| Error::tensor(name, error))
    }

    /// One of the family's settings that counts something, or 0.
    pub fn count(&self, key: &str) -> Result<usize, Error> {
        Ok(self.settings.get(&format!("{}.{key}", self.family.architecture()))?.unwrap_or(0))
    }

    /// The items for the whole tensor `name`, in the checkpoint's type.
    pub fn whole(&self, name: &str, mut tensor: Arranged) -> Result<Vec<Item>, Error> {
        let (module, ending) = split_ending(name);
        match tensor.shape[..] {
            // A convolution of each channel by itself has one input channel, which MLX puts last.
            [taps, 1, channels] | [1, taps, channels] if !module.ends_with("_exps") => {
                tensor.shape = vec![taps, channels]
            }
            [outputs, 1] if ending == ".bias" => tensor.shape = vec![outputs],
            _ => {}
        }
        let treatment = self.treatment(name)?;
        match treatment {
            Treatment::Unused => return Ok(Vec::new()),
            Treatment::Transposed if tensor.shape.len() == 2 => tensor = tensor.swap(0),
            _ => {}
        }
        let axes = match tensor.shape.len() {
            1 => Axes { inputs: None, outputs: Some(0) },
            _ => Axes { inputs: Some(0), outputs: Some(1) },
        };
        let mut items = self.items(module, ending, tensor, axes)?;
        for item in &mut items {
            item.treatment = treatment;
        }
        Ok(items)
    }

    /// The items for a tensor that belongs to `module`, and whose name in GGUF has this `ending`.
    pub fn items(&self, module: &str, ending: &str, mut tensor: Arranged, axes: Axes) -> Result<Vec<Item>, Error> {
        let name = format!("{module}{ending}");
        for (side, axis) in [(Side::Inputs, axes.inputs), (Side::Outputs, axes.outputs)] {
            let Some(axis) = axis else { continue };
            let count = *tensor.shape.get(axis).ok_or_else(|| Error::tensor(&name, "is not a matrix"))?;
            let order = self.family.order(self.settings, module, side, count);
            if let Some(order) = order.map_err(|error| Error::tensor(&name, error))? {
                tensor = tensor.pick(axis, order);
            }
        }
        if !module.contains("ffn_gate_up") {
            return Ok(vec![item(name, tensor)]);
        }
        // GGUF has a tensor for each half of a fused gate and up projection.
        let mut items = Vec::new();
        for (half, part) in ["ffn_gate", "ffn_up"].into_iter().enumerate() {
            let mut own = tensor.clone();
            if let Some(axis) = axes.outputs {
                if !own.shape[axis].is_multiple_of(2) {
                    return Err(Error::tensor(&name, "has an odd number of outputs"));
                }
                let outputs = own.shape[axis] / 2;
                own = own.pick(axis, (half * outputs..(half + 1) * outputs).collect());
            }
            items.push(item(name.replace("ffn_gate_up", part), own));
        }
        Ok(items)
    }
}

fn item(name: String, tensor: Arranged) -> Item {
    Item::new(name, tensor.shape.clone(), tensor.kind, Source::Checkpoint(tensor))
}

/// An item for a vector of F32 values.
pub(crate) fn vector(name: String, values: Vec<f32>) -> Item {
    Item::new(name, vec![values.len()], TensorType::F32, Source::Values(values))
}
