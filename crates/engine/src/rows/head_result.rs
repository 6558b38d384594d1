//! From the numbers that a head gives to a record's labels, entities or embedding.

use std::ops::Range;

use serde::Serialize;

/// One class of a classifier, and what the model makes of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Label {
    /// Its name.
    pub label: String,
    /// The head's output.
    pub logit: f32,
    /// A softmax over the classes, or a sigmoid if there is one class or a text can have several. It is NaN for a
    /// regression with several outputs.
    pub probability: f32,
}

/// Tokens that follow each other and have one label.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Entity {
    /// That label, without `B-` or `I-`.
    pub label: String,
    /// What the text has there.
    pub text: String,
    /// The number of characters before it.
    pub start: usize,
    /// The number of characters up to its end.
    pub end: usize,
    /// The mean of its tokens'.
    pub probability: f32,
}

fn softmax(logits: &[f32]) -> impl Iterator<Item = f32> {
    let total = kernels::log_sum_exp(logits);
    logits.iter().map(move |logit| libm::expf(logit - total))
}

pub(crate) fn labels(names: &[String], logits: &[f32], is_multi_label: bool, is_regression: bool) -> Vec<Label> {
    let label = |((name, &logit), share): ((&String, &f32), f32)| {
        let probability = match (is_multi_label || names.len() == 1, is_regression) {
            (true, _) => 1.0 / (1.0 + libm::expf(-logit)),
            (false, true) => f32::NAN,
            (false, false) => share,
        };
        Label { label: name.clone(), logit, probability }
    };
    names.iter().zip(logits).zip(softmax(logits)).map(label).collect()
}

/// Groups the tokens of `text` as transformers' `aggregation_strategy="simple"` does.
pub(crate) fn entities(names: &[String], logits: &[f32], text: &str, places: &[Option<Range<usize>>]) -> Vec<Entity> {
    let tagged = |(logits, place): (&[f32], &Option<Range<usize>>)| {
        let best = kernels::argmax(logits) as usize;
        Some((names[best].as_str(), softmax(logits).nth(best)?, place.clone()?))
    };
    let tokens: Vec<_> = logits.chunks(names.len()).zip(places).filter_map(tagged).collect();
    fn kind(name: &str) -> &str {
        name.strip_prefix("B-").or(name.strip_prefix("I-")).unwrap_or(name)
    }
    let characters: Vec<_> = text.chars().collect();
    let mut entities = Vec::new();
    for group in tokens.chunk_by(|(last, ..), (next, ..)| kind(last) == kind(next) && !next.starts_with("B-")) {
        let (name, _, Range { start, .. }) = group[0];
        let end = group[group.len() - 1].2.end;
        let label = name.split_once('-').map_or(name, |(_, label)| label);
        if label != "O" {
            let probability = group.iter().map(|(_, probability, _)| probability).sum::<f32>() / group.len() as f32;
            let text = characters.get(start..end).unwrap_or_default().iter().collect();
            entities.push(Entity { label: label.into(), text, start, end, probability });
        }
    }
    entities
}

/// Divides `values` by their norm of this `order`, in llama.cpp's numbering.
pub(crate) fn normalize(values: &mut [f32], order: i32) {
    const LARGEST_OF_ORDER_0: f64 = 32760.0;
    let sizes = values.iter().map(|value| f64::from(value.abs()));
    let largest = sizes.clone().fold(0.0, f64::max);
    let norm = match order {
        _ if order < 0 || largest == 0.0 => return,
        0 => largest / LARGEST_OF_ORDER_0,
        2 => sizes.map(|size| size * size).sum::<f64>().sqrt(),
        _ => {
            let power = f64::from(order);
            largest * libm::pow(sizes.map(|size| libm::pow(size / largest, power)).sum(), power.recip())
        }
    };
    values.iter_mut().for_each(|value| *value = (f64::from(*value) / norm) as f32);
}

/// What is to be made of the numbers.
#[derive(Clone, Debug)]
pub(crate) enum Wanted {
    Labels {
        names: Vec<String>,
        is_multi_label: bool,
        is_regression: bool,
    },
    Entities {
        names: Vec<String>,
        text: String,
        places: Vec<Option<Range<usize>>>,
    },
    /// The norms are those before and after the vector is shortened.
    Embedding {
        dimensions: Option<usize>,
        norms: [i32; 2],
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_order_gives_its_norm() {
        for (order, expected) in
            [(-1, [3.0, -4.0]), (0, [24570.0, -32760.0]), (1, [3.0 / 7.0, -4.0 / 7.0]), (2, [0.6, -0.8])]
        {
            let mut values = [3.0, -4.0];
            normalize(&mut values, order);
            assert_eq!(values, expected, "{order}");
        }
    }

    #[test]
    fn an_entity_ends_where_another_begins() {
        let names = ["O", "B-PER", "I-PER"].map(String::from);
        let logits = [0, 1, 2, 1, 0, 2].map(|best| [0, 1, 2].map(|label| if label == best { 9.0 } else { 0.0 }));
        let places = [None, Some(0..2), Some(2..3), Some(4..7), Some(8..10), Some(11..13)];
        let found = entities(&names, logits.as_flattened(), "Zoë Ann or Al", &places);
        assert_eq!(Vec::from_iter(found.iter().map(|entity| entity.text.as_str())), ["Zoë", "Ann", "Al"]);
    }
}
