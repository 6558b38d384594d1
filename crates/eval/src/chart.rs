//! A metric over the checkpoints of a run, as SVG.

use quick_xml::escape::escape;

use crate::{Metric, Tally};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 230.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = HEIGHT - 44.0;
const MAX_STEP_LABELS: usize = 8;

/// `None` if fewer than two checkpoints have this metric.
pub(crate) fn curve(checkpoints: &[&Tally], metric: Metric) -> Option<String> {
    let points: Vec<_> = checkpoints.iter().filter_map(|tally| Some((*tally, tally.value(metric)?))).collect();
    if points.len() < 2 {
        return None;
    }
    let values = || points.iter().map(|(_, value)| *value);
    let least = values().fold(f64::MAX, f64::min);
    let most = values().fold(f64::MIN, f64::max);
    let span = (most - least).max(0.01);
    let y_of = |value: f64| BOTTOM - (BOTTOM - TOP) * (value - least) / span;

    let title = metric.title();
    let mut svg =
        format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" role="img" aria-label="{title} by step">"#);
    for value in [least, least + span / 2.0, least + span] {
        let y = y_of(value);
        svg += &format!(r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
        svg += &format!(
            r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
            LEFT - 8.0,
            y + 4.0,
            metric.show(Some(value))
        );
    }
    let mut line = String::new();
    for (index, &(tally, value)) in points.iter().enumerate() {
        // Trainers save at even intervals, and the final adapter has no step.
        let x = LEFT + (RIGHT - LEFT) * index as f64 / (points.len() - 1) as f64;
        let y = y_of(value);
        line += &format!("{x:.1},{y:.1} ");
        let hint = format!("{}: {}", escape(tally.name()), metric.show(Some(value)));
        svg += &format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="4"><title>{hint}</title></circle>"#);
        if index.is_multiple_of(points.len().div_ceil(MAX_STEP_LABELS)) {
            let step = tally.name.step.map_or("final".into(), |step| step.to_string());
            svg += &format!(r#"<text x="{x:.1}" y="{}" text-anchor="middle">{step}</text>"#, BOTTOM + 20.0);
        }
    }
    svg += &format!(r#"<polyline points="{line}"/>"#);
    let middle = (LEFT + RIGHT) / 2.0;
    Some(svg + &format!(r#"<text x="{middle}" y="{}" text-anchor="middle">{title} by step</text></svg>"#, HEIGHT - 4.0))
}
