//! Picks up an output that was cut short.

use std::io::{BufRead, BufReader};

use dataset::Entry;
use engine::{ARITHMETIC_VERSION, Error, Message, Setting};
use serde_json::{Value, json};

use super::input::Input;
use super::output::Output;
use super::reader::{self, Readiness};
use crate::errors::{Context, Result, input};
use crate::notes::other_arithmetic;
use crate::records::{self, comparable_setting, is_same_value};
use crate::rows::RowMaker;

/// Checks that each stored record is the one that this run would begin, and moves `rows` past them.
///
/// If no seed was given, the first run drew a base seed, which is recovered from the first record with a derived seed.
pub(super) fn skip_done(
    rows: &mut Input,
    output: &mut Output,
    maker: &mut RowMaker,
    mut is_seed_unknown: bool,
) -> Result<()> {
    let Some((file, path)) = output.stored()? else { return Ok(()) };
    let mut has_noted_arithmetic = false;
    let mut stored_lines = BufReader::new(file);
    loop {
        let mut line = Vec::new();
        stored_lines.read_until(b'\n', &mut line)?;
        let refusal = || format!("{} cannot be resumed at its line {}", path.display(), output.written + 1);
        if !line.ends_with(b"\n") {
            return check_half_record(&line).context(refusal);
        }
        let stored = records::parse(&line).context(refusal)?;
        let row = rows.next(true)?.ok_or(input("the input has fewer rows, so it is another input")).context(refusal)?;
        check(&stored, &row, maker, &mut is_seed_unknown).context(refusal)?;
        let version = arithmetic_of(&stored);
        if version != u64::from(ARITHMETIC_VERSION) && !has_noted_arithmetic {
            maker.access.observer.note(&format!(
                "note: {} was begun with {}",
                path.display(),
                other_arithmetic(version)
            ));
            has_noted_arithmetic = true;
        }
        output.skip(&stored, line.len(), &row)?;
        rows.check_goes_on()?;
    }
}

fn check(stored: &Value, row: &Entry, maker: &mut RowMaker, is_seed_unknown: &mut bool) -> Result<()> {
    let id = row.id();
    // In an output of release 0.1, a row that could not be read has its ordinal for an id.
    if stored["id"] != id && !(row.keys.is_err() && stored["id"] == row.ordinal) {
        refuse!("it was made from other input: its id is {}, and the row's is {id}", stored["id"]);
    }
    // A row that could not even start stays a failure, and is not tried again: that may be what ended the run.
    if stored["settings"].as_object().is_some_and(|settings| settings.is_empty()) && stored["error"].is_string() {
        return Ok(());
    }
    let (mut entry, _) = reader::read(maker, row);
    if *is_seed_unknown
        && matches!(entry, Readiness::Ready { has_derived_seed: true, .. })
        && let (Some(then), Some(now)) = (stored["seed"].as_u64(), entry.record().seed)
    {
        maker.base_seed = maker.base_seed.wrapping_add(then as u32).wrapping_sub(now as u32);
        *is_seed_unknown = false;
        (entry, _) = reader::read(maker, row);
    }
    let wants_logprobs = matches!(&entry, Readiness::Ready { prepared, .. } if prepared.has_logprobs());
    compare(stored, &json!(entry.record()), wants_logprobs)
}

/// Records from before there were versions are of the first. A row that could not start has computed nothing.
fn arithmetic_of(stored: &Value) -> u64 {
    let has_started = stored["settings"].as_object().is_some_and(|settings| !settings.is_empty());
    stored["settings"]["arithmetic"].as_u64().unwrap_or(if has_started { 1 } else { ARITHMETIC_VERSION.into() })
}

/// After a crash, a file system may have zeros in place of the last bytes.
fn check_half_record(line: &[u8]) -> Result<()> {
    if line.iter().zip(b"{\"id\":").any(|(byte, expected)| byte != expected && *byte != 0) {
        refuse!("that is not a record");
    }
    Ok(())
}

fn compare(stored: &Value, expected: &Value, wants_logprobs: bool) -> Result<()> {
    let Some(listed) = stored["settings"].as_object() else { refuse!("that is not a record") };
    if !expected["error"].is_null() {
        refuse!("its row now fails: {}", expected["error"]);
    }
    let added = expected["settings"].as_object().into_iter().flat_map(|settings| settings.keys());
    for name in listed.keys().chain(added.filter(|name| *name == "precise" || Setting::from_key(name).is_some())) {
        let [then, mut now] = [stored, expected].map(|record| comparable_setting(&record["settings"], name));
        if let (Some(stages), "samplers") = (now.as_str(), name.as_str()) {
            // Leave out the stages that were added after the record was made. This loop checks that their settings are off.
            let is_known = |stage: &&str| Setting::from_key(stage).is_none_or(|own| listed.contains_key(own.name()));
            now = stages.split(';').filter(is_known).collect::<Vec<_>>().join(";").into();
        }
        if !is_same_value(&then, &now) {
            let what = if name == "model_hash" { "weights: their hash".into() } else { format!("settings: {name}") };
            refuse!("it was made with other {what} was {then}, and is now {now}");
        }
    }
    if let Some(field) =
        ["prompt_tokens", "meta"].into_iter().find(|&field| !is_same_value(&stored[field], &expected[field]))
    {
        refuse!("it was made from other input: its {field} differ from the row's");
    }
    if stored["error"].is_null() && stored["logprobs"].is_null() == wants_logprobs {
        return Err(Error::Refused(Message::new("it was made with other settings: {logprobs} differs")));
    }
    Ok(())
}
