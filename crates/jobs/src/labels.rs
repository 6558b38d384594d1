//! Labels that a user lists: those that a generator chooses among, or the names of a classifier's outputs.

use std::collections::{BTreeSet, HashSet};

use engine::{Error, Message, Record, Setting};
use graph::HeadConfig;

use crate::errors::Result;

pub(crate) const LABELS: Setting = Setting::Other("labels");

pub(crate) fn check(labels: &[String]) -> Result<()> {
    let distinct: HashSet<_> =
        labels.iter().map(|label| eval::comparable(label)).filter(|label| !label.is_empty()).collect();
    if distinct.len() != labels.len() || !(2..=eval::Labels::MAX).contains(&labels.len()) {
        let rule = format!(" must be from 2 to {} different labels, or auto in an evaluation", eval::Labels::MAX);
        return Err(Error::Setting(Message::about(LABELS, rule)));
    }
    Ok(())
}

/// The names of a classifier's outputs. Those that are `listed` take the place of its `own` if those are only numbers.
pub(crate) fn of_classifier<'a>(own: &'a [String], listed: &'a [String]) -> Result<&'a [String]> {
    if own == HeadConfig::numbered_labels(listed.len()) {
        return Ok(listed);
    }
    if BTreeSet::from_iter(listed) != BTreeSet::from_iter(own) {
        let problem = format!(" differs from the classifier's own, which are {}", own.join(", "));
        return Err(Error::Setting(Message::about(LABELS, problem)));
    }
    Ok(own)
}

/// Gives the labels of a classifier's `record` those names.
pub(crate) fn rename(record: &mut Record, listed: &[String]) -> Result<()> {
    let Some(labels) = record.labels.as_mut().filter(|_| !listed.is_empty()) else { return Ok(()) };
    let own: Vec<_> = labels.iter().map(|label| label.label.clone()).collect();
    let names = of_classifier(&own, listed)?;
    labels.iter_mut().zip(names).for_each(|(label, name)| label.label = name.clone());
    if let Some(best) = own.iter().position(|name| *name == record.text) {
        record.text = names[best].clone();
    }
    Ok(())
}
