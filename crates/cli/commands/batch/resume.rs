//! Picks up an output that was cut short.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, bail};
use dataset::Entry;
use engine::{ARITHMETIC_VERSION, Engine, Setting};
use serde_json::Value;

use super::input::Input;
use super::output::Output;
use super::reader::{Reader, Readiness};
use crate::exit::Exit;
use crate::explain::other_arithmetic;
use crate::rows::{comparable_setting, is_same_value};
use crate::signals;

pub struct Resumption<'a> {
    pub engine: &'a Engine,
    pub input: &'a mut Input,
    pub reader: &'a mut Reader,
    /// Without -s, the first run drew the base of the seeds, and its records give it away.
    pub is_seed_unknown: bool,
}

impl Resumption<'_> {
    /// Checks that each stored record is the one that this run would begin, and moves the input past them.
    pub fn skip_done(mut self, output: &mut Output) -> Result<()> {
        let Some((file, path)) = output.stored()? else { return Ok(()) };
        let mut has_noted_arithmetic = false;
        let mut stored_lines = BufReader::new(file);
        loop {
            let mut line = Vec::new();
            stored_lines.read_until(b'\n', &mut line)?;
            let refusal = || format!("{} cannot be resumed at its line {}", path.display(), output.written + 1);
            if !line.ends_with(b"\n") {
                return check_half_record(&line).with_context(refusal);
            }
            let line_as_json: Value = text::json::parse(&line).context("that is not a record").with_context(refusal)?;
            // A line for OpenAI's format has the record inside.
            let stored = line_as_json.get("record").unwrap_or(&line_as_json);
            let row = self.input.next(true)?;
            let row = row.context("the input has fewer rows, so it is another input").with_context(refusal)?;
            self.check(stored, &row).with_context(refusal)?;
            let version = arithmetic_of(stored);
            if version != u64::from(ARITHMETIC_VERSION) && !has_noted_arithmetic {
                note!("note: {} was begun with {}", path.display(), other_arithmetic(version));
                has_noted_arithmetic = true;
            }
            output.skip(stored, line.len(), &row)?;
            if signals::is_interrupted() {
                return Err(Exit::Interrupted.into());
            }
        }
    }

    fn check(&mut self, stored: &Value, row: &Entry) -> Result<()> {
        let id = row.id();
        // In an output of release 0.1, a row that could not be read has its ordinal for an id.
        if stored["id"] != id && !(row.keys.is_err() && stored["id"] == row.ordinal) {
            bail!("it was made from other input: its id is {}, and the row's is {id}", stored["id"]);
        }
        // A row that could not even start stays a failure, and is not tried again: that may be what ended the run.
        if stored["settings"].as_object().is_some_and(|settings| settings.is_empty()) && stored["error"].is_string() {
            return Ok(());
        }
        let (mut entry, _) = self.reader.read(self.engine, row);
        if self.is_seed_unknown
            && matches!(entry, Readiness::Ready { has_derived_seed: true, .. })
            && let (Some(then), Some(now)) = (stored["seed"].as_u64(), entry.record().seed)
        {
            self.reader.base_seed = self.reader.base_seed.wrapping_add(then as u32).wrapping_sub(now as u32);
            self.is_seed_unknown = false;
            (entry, _) = self.reader.read(self.engine, row);
        }
        let wants_logprobs = matches!(&entry, Readiness::Ready { prepared, .. } if prepared.has_logprobs());
        compare(stored, &serde_json::to_value(entry.record())?, wants_logprobs)
    }
}

/// Records from before there were versions are of the first. A row that could not start has computed nothing.
fn arithmetic_of(stored: &Value) -> u64 {
    let has_started = stored["settings"].as_object().is_some_and(|settings| !settings.is_empty());
    stored["settings"]["arithmetic"].as_u64().unwrap_or(if has_started { 1 } else { ARITHMETIC_VERSION.into() })
}

/// After a crash, a file system may have zeros in place of the last bytes.
fn check_half_record(line: &[u8]) -> Result<()> {
    if line.iter().zip(b"{\"id\":").any(|(byte, expected)| byte != expected && *byte != 0) {
        bail!("that is not a record");
    }
    Ok(())
}

fn compare(stored: &Value, expected: &Value, wants_logprobs: bool) -> Result<()> {
    // A setting that a later release adds is absent from older records, and is not held against them.
    let listed = stored["settings"].as_object().context("that is not a record")?.keys().map(String::as_str);
    for name in listed.chain(Setting::RECORDED_IF_SET.iter().map(|setting| setting.name())).chain(["precise"]) {
        let value = &stored["settings"][name];
        match &expected["settings"][name] {
            now if is_same_value(&comparable_setting(name, value), &comparable_setting(name, now)) => {}
            _ if !expected["error"].is_null() => bail!("its row now fails: {}", expected["error"]),
            now if name == "model_hash" => {
                bail!("it was made with other weights: their hash was {value}, and is now {now}")
            }
            now => bail!("it was made with other settings: {name} was {value}, and is now {now}"),
        }
    }
    if let Some(field) =
        ["prompt_tokens", "meta"].into_iter().find(|&field| !is_same_value(&stored[field], &expected[field]))
    {
        bail!("it was made from other input: its {field} differ from the row's");
    }
    if stored["error"].is_null() && stored["logprobs"].is_null() == wants_logprobs {
        bail!("it was made with other settings: --logprobs differs");
    }
    Ok(())
}
