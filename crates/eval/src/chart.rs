//! A metric over the checkpoints of a run, as the points of a curve.

use serde_json::{Value, json};

use crate::{Metric, Tally};

const MAX_STEP_LABELS: usize = 8;

/// Each `x` and `y` runs from 0 to 1. `None` if fewer than two checkpoints have this metric.
pub(crate) fn curve(checkpoints: &[Tally], metric: Metric) -> Option<Value> {
    let values: Vec<_> = checkpoints.iter().filter_map(|tally| Some((tally, tally.value(metric)?))).collect();
    if values.len() < 2 {
        return None;
    }
    let least = values.iter().map(|(_, value)| *value).fold(f64::MAX, f64::min);
    let span = values.iter().map(|(_, value)| value - least).fold(0.01, f64::max);
    let grid = [0.0, 0.5, 1.0].map(|y| json!({"y": y, "value": metric.show(Some(least + y * span))}));
    let point = |(index, &(tally, value)): (usize, &(&Tally, f64))| {
        let has_label = index.is_multiple_of(values.len().div_ceil(MAX_STEP_LABELS));
        json!({
            // Trainers save at even intervals, and the final adapter has no step.
            "x": index as f64 / (values.len() - 1) as f64,
            "y": (value - least) / span,
            "name": tally.name(),
            "value": metric.show(Some(value)),
            "step": has_label.then(|| tally.name.step.map_or("final".into(), |step| step.to_string())),
        })
    };
    Some(json!({"title": metric.title(), "grid": grid, "points": Vec::from_iter(values.iter().enumerate().map(point))}))
}
