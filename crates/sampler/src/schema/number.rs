//! Numbers: exact bounds, and the spellings that stay inside them.

use std::cmp::Ordering;

use serde_json::{Value, json};

use super::part::Part;
use super::shape::Shape;
use crate::Error;

/// Above this, an `f64` no longer holds every whole number.
const EXACT: f64 = (1u64 << 53) as f64;
const WHOLE: &str = "(0|[1-9][0-9]*)";
const FRACTION: &str = r"(\.[0-9]+)?";
/// Larger exponents would overflow in most readers of JSON.
const EXPONENT: &str = r"([eE](-[0-9]+|\+?[0-2]?[0-9]{1,2}))?";

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn of(value: &Value) -> Option<Self> {
        let number = value.as_number()?;
        number.as_i128().map(Self::Whole).or(number.as_f64().map(Self::Real))
    }

    pub fn is_whole(self) -> bool {
        self.rounded().fract() == 0.0
    }

    /// Whether reading the schema may have changed its digits.
    pub fn may_be_rounded(self) -> bool {
        matches!(self, Self::Real(real) if real.abs() > EXACT)
    }

    fn rounded(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Real(real) => real,
        }
    }

    /// For a number that is whole and has at most 64 bits, its exact value.
    fn truncated(self) -> i128 {
        match self {
            Self::Whole(whole) => whole,
            Self::Real(real) => real as i128,
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        let roughly = (self.rounded() + 0.0).total_cmp(&(other.rounded() + 0.0));
        roughly.then(self.truncated().cmp(&other.truncated()))
    }

    fn negated(self) -> Self {
        match self {
            Self::Whole(whole) => Self::Whole(-whole),
            Self::Real(real) => Self::Real(-real),
        }
    }

    /// The digits of its magnitude, with no exponent.
    fn digits(self) -> String {
        match self {
            Self::Whole(whole) => whole.abs().to_string(),
            Self::Real(real) => real.abs().to_string(),
        }
    }

    /// The multiple of `self` that is `times` as large, free of the error of binary fractions.
    fn times(self, times: f64) -> Self {
        let decimals = self.digits().split_once('.').map_or(0, |(_, fraction)| fraction.len());
        Self::Real(format!("{:.decimals$}", self.rounded() * times).parse().expect("a number was written"))
    }

    fn is_multiple_of(self, step: Self) -> bool {
        if self.is_whole() && step.is_whole() {
            return self.truncated() % step.truncated() == 0;
        }
        step.times((self.rounded() / step.rounded()).round()).compare(self).is_eq()
    }
}

/// A lower bound. An upper bound is the lower bound of the negated number.
#[derive(Clone, Copy)]
struct Bound {
    number: Number,
    is_exclusive: bool,
}

impl Bound {
    fn admits(self, number: Number) -> bool {
        let order = number.compare(self.number);
        order.is_gt() || order.is_eq() && !self.is_exclusive
    }

    /// The least number that is inside the bound even for a reader that rounds it to an `f64`.
    fn least(self, is_integer: bool) -> Number {
        let rounded = self.number.rounded();
        if self.number.may_be_rounded() || !is_integer && rounded.abs() > EXACT {
            return Number::Real(rounded.next_up().min(f64::MAX));
        }
        match self.number {
            Number::Whole(whole) if is_integer => Number::Whole(whole + i128::from(self.is_exclusive)),
            _ if is_integer && self.is_exclusive => Number::Whole(rounded.floor() as i128 + 1),
            _ if is_integer => Number::Whole(rounded.ceil() as i128),
            _ if self.is_exclusive => Number::Real(rounded.next_up()),
            inclusive => inclusive,
        }
    }
}

/// What several schemas ask of a number.
#[derive(Default)]
pub(super) struct Limits {
    lower: Vec<Bound>,
    negated_upper: Vec<Bound>,
    steps: Vec<Number>,
}

impl Limits {
    pub fn of(parts: &[Part]) -> Result<Self, Error> {
        let mut limits = Self::default();
        for &part in parts {
            limits.lower.extend(bounds(part, "minimum", "exclusiveMinimum")?);
            for bound in bounds(part, "maximum", "exclusiveMaximum")? {
                limits.negated_upper.push(Bound { number: bound.number.negated(), ..bound });
            }
            let positive = |value| Number::of(value).filter(|step| step.rounded() > 0.0);
            limits.steps.extend(part.typed("multipleOf", "a number above 0", positive)?);
        }
        Ok(limits)
    }

    pub fn admits(&self, number: Number) -> bool {
        self.lower.iter().all(|bound| bound.admits(number))
            && self.negated_upper.iter().all(|bound| bound.admits(number.negated()))
            && self.steps.iter().all(|&step| number.is_multiple_of(step))
    }

    /// `None` if no number is left.
    pub fn shape(&self, is_integer: bool) -> Result<Option<Shape>, Error> {
        let tightest =
            |bounds: &[Bound]| bounds.iter().map(|bound| bound.least(is_integer)).max_by(|a, b| a.compare(*b));
        let mut lowest = tightest(&self.lower);
        let mut negated_highest = tightest(&self.negated_upper);
        if let Some(&step) = self.steps.first() {
            lowest = lowest.map(|bound| first_multiple(step, bound)).transpose()?;
            negated_highest = negated_highest.map(|bound| first_multiple(step, bound)).transpose()?;
        }
        let highest = negated_highest.map(Number::negated);
        if lowest.zip(highest).is_some_and(|(lowest, highest)| lowest.compare(highest).is_gt()) {
            return Ok(None);
        }
        if self.steps.is_empty() {
            return Ok(Some(Shape::Number(terminal(lowest, highest, is_integer))));
        }
        let mut all: Vec<_> = self.steps.iter().map(|step| json!({"multipleOf": step.rounded()})).collect();
        all.extend(lowest.map(|lowest| json!({"minimum": lowest.rounded() + 0.0})));
        all.extend(highest.map(|highest| json!({"maximum": highest.rounded() + 0.0})));
        Ok(Some(Shape::Multiple(json!({"type": if is_integer { "integer" } else { "number" }, "allOf": all}))))
    }
}

fn bounds(part: Part, inclusive: &str, exclusive: &str) -> Result<Vec<Bound>, Error> {
    // In draft 4, the exclusive keyword is a switch on the other one.
    let switch = part.get(exclusive).and_then(Value::as_bool);
    let mut bounds = Vec::new();
    if let Some(number) = part.typed(inclusive, "a number", Number::of)? {
        bounds.push(Bound { number, is_exclusive: switch == Some(true) });
    }
    if switch.is_none()
        && let Some(number) = part.typed(exclusive, "a number", Number::of)?
    {
        bounds.push(Bound { number, is_exclusive: true });
    }
    Ok(bounds)
}

/// The least multiple of `step` from `bound` on, among those that an `f64` tells apart.
fn first_multiple(step: Number, bound: Number) -> Result<Number, Error> {
    let most_steps = 1e14 / step.rounded().max(1.0);
    let mut steps = (bound.rounded() / step.rounded()).max(-most_steps).floor();
    if steps > most_steps {
        return Err(Error::constraint("`multipleOf` is not supported for numbers of more than 14 digits"));
    }
    while step.times(steps).compare(bound).is_lt() {
        steps += 1.0;
    }
    Ok(step.times(steps))
}

/// A Lark terminal for the numbers from `lowest` to `highest`. Only unbounded ones may have an exponent.
fn terminal(lowest: Option<Number>, highest: Option<Number>, is_integer: bool) -> String {
    const ZERO: Number = Number::Whole(0);
    let syntax = if is_integer { WHOLE.into() } else { format!("{WHOLE}{FRACTION}") };
    if lowest.is_none() && highest.is_none() {
        return format!("/-?{syntax}{}/", if is_integer { "" } else { EXPONENT });
    }
    let magnitudes = |least: Option<Number>, most: Option<Number>| {
        let mut all = vec![format!("/{syntax}/")];
        all.extend(least.filter(|least| least.compare(ZERO).is_gt()).map(|least| at_least(&least.digits())));
        all.extend(most.map(|most| at_most(&most.digits())));
        format!("({})", all.join(" & "))
    };
    let mut signs = Vec::new();
    if highest.is_none_or(|highest| highest.compare(ZERO).is_ge()) {
        signs.push(magnitudes(lowest, highest));
    }
    if lowest.is_none_or(|lowest| lowest.compare(ZERO).is_lt()) {
        signs.push(format!("\"-\" {}", magnitudes(highest.map(Number::negated), lowest.map(Number::negated))));
    }
    signs.join(" | ")
}

/// Of unsigned numbers, those with more whole digits than `bound`, or as many and no earlier place in a dictionary.
fn at_least(bound: &str) -> String {
    let whole_digits = bound.find('.').unwrap_or(bound.len());
    let mut alternatives = Vec::new();
    let mut start = String::new();
    for run in bound.as_bytes().chunk_by(|a, b| a == b) {
        let digit = char::from(run[0]);
        if ('0'..='8').contains(&digit) {
            alternatives.push(format!("{start}{digit}{{0,{}}}[{}-9]", run.len() - 1, char::from(run[0] + 1)));
        }
        start += &format!("[{digit}]{{{}}}", run.len());
    }
    alternatives.push(start);
    let longer = format!("/[0-9]{{{}}}[0-9.]*/", whole_digits + 1);
    format!("({longer} | /[0-9]{{{whole_digits}}}{FRACTION}/ & /({})[0-9.]*/)", alternatives.join("|"))
}

/// Of unsigned numbers, those with fewer whole digits than `bound`, or as many and no later place in a dictionary.
fn at_most(bound: &str) -> String {
    let whole_digits = bound.find('.').unwrap_or(bound.len());
    let mut alternatives = Vec::new();
    let mut start = String::new();
    for run in bound.as_bytes().chunk_by(|a, b| a == b) {
        let digit = char::from(run[0]);
        let lower = if digit > '0' { format!("([0-{}][0-9.]*)?", char::from(run[0] - 1)) } else { String::new() };
        alternatives.push(format!("{start}[{digit}]{{0,{}}}{lower}", run.len() - 1));
        start += &format!("[{digit}]{{{}}}", run.len());
    }
    alternatives.push(format!("{start}[0.]*"));
    let shorter = format!("/[0-9]{{0,{}}}{FRACTION}/", whole_digits - 1);
    format!("({shorter} | /[0-9]{{{whole_digits}}}{FRACTION}/ & /{}/)", alternatives.join("|"))
}
