//! Where records go, and picking up an output that was cut short.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::Value;

use super::input::Input;
use super::rows::Reader;
use crate::engine::Engine;
use crate::exit::Exit;
use crate::record::Record;
use crate::{files, signals};

pub struct Output {
    /// `None` is stdout.
    file: Option<(File, PathBuf)>,
    /// Bytes of whole records in the file.
    length: u64,
    pub written: usize,
    pub failed: usize,
}

impl Output {
    /// Opens without changing anything yet. Records that are there already need `keep_or_replace`.
    pub fn open(path: Option<&Path>, keep_or_replace: bool) -> Result<Self> {
        let open = |path: &Path| {
            let is_plain = path.is_file() || !path.exists();
            let file = File::options()
                .read(is_plain)
                .append(true)
                .create(true)
                .open(path)
                .with_context(|| format!("{} cannot be written", path.display()))?;
            if is_plain && matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
                bail!("another run is writing {}", path.display());
            }
            if is_plain && file.metadata()?.len() > 0 && !keep_or_replace {
                bail!("{} exists; give --resume to go on with it, or --overwrite to replace it", path.display());
            }
            Ok((file, path.to_owned()))
        };
        Ok(Self { file: path.filter(|path| *path != "-").map(open).transpose()?, length: 0, written: 0, failed: 0 })
    }

    /// Drops whatever follows the whole records that are known.
    pub fn truncate(&self) -> Result<()> {
        match &self.file {
            Some((file, path)) if path.is_file() => {
                file.set_len(self.length).with_context(|| format!("{} cannot be written", path.display()))
            }
            _ => Ok(()),
        }
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        let line = record.to_line();
        match &mut self.file {
            None => files::print(&line)?,
            Some((file, path)) => {
                if let Err(error) = file.write_all(line.as_bytes()) {
                    let message =
                        format!("{} cannot be written; when there is room, go on with --resume", path.display());
                    // A resume copes with half a line, so a failure to remove it is no loss.
                    let _ = self.truncate();
                    return Err(error).context(message);
                }
            }
        }
        self.count(line.len(), record.error.is_some());
        Ok(())
    }

    fn count(&mut self, bytes: usize, failed: bool) {
        self.length += bytes as u64;
        self.written += 1;
        self.failed += usize::from(failed);
    }

    /// Checks that each stored record is the one that this run would begin, and moves the input past them.
    pub fn skip_done(
        &mut self,
        engine: &mut Engine,
        input: &mut Input,
        reader: &mut Reader,
        mut seed_is_free: bool,
    ) -> Result<()> {
        let Some((file, path)) = self.file.as_ref().filter(|(_, path)| path.is_file()) else { return Ok(()) };
        let (mut stored_lines, path, mut line) = (BufReader::new(file.try_clone()?), path.clone(), Vec::new());
        loop {
            line.clear();
            stored_lines.read_until(b'\n', &mut line)?;
            let refusal = || format!("{} cannot be resumed at its line {}", path.display(), self.written + 1);
            if !line.ends_with(b"\n") {
                let is_half_a_record =
                    line.iter().zip(b"{\"id\":").all(|(byte, expected)| byte == expected || *byte == 0);
                return is_half_a_record.then_some(()).context("that is not a record").with_context(refusal);
            }
            let stored: Value = serde_json::from_slice(&line).context("that is not a record").with_context(refusal)?;
            let row =
                input.next(true)?.context("the input has fewer rows, so it is another input").with_context(refusal)?;
            let id = reader.id_of(engine, &row);
            if stored["id"] != id {
                let problem =
                    anyhow!("it was made from other input: its id is {}, and the row's is {id}", stored["id"]);
                return Err(problem).with_context(refusal);
            }
            // A row that could not even start stays a failure, and is not tried again: that may be what ended the run.
            if stored["settings"].as_object().is_some_and(|settings| settings.is_empty()) && stored["error"].is_string()
            {
                self.count(line.len(), true);
                continue;
            }
            let mut entry = reader.read(engine, &row);
            // Without -s, the first run drew the base; its records give it away.
            if let (Ok(prepared), Some(seed), true) =
                (&entry.prepared, stored["seed"].as_u64(), seed_is_free && entry.derived_seed)
            {
                reader.base_seed =
                    reader.base_seed.wrapping_add(seed as u32).wrapping_sub(prepared.record.seed.unwrap_or(0) as u32);
                (entry, seed_is_free) = (reader.read(engine, &row), false);
            }
            let wants_logprobs = entry.prepared.as_ref().is_ok_and(|prepared| prepared.request.logprobs);
            let expected =
                serde_json::to_value(entry.prepared.map_or_else(|failed| failed, |prepared| prepared.record))?;
            compare(&stored, &expected, wants_logprobs).with_context(refusal)?;
            self.count(line.len(), !stored["error"].is_null());
            if signals::is_interrupted() {
                return Err(Exit::Interrupted.into());
            }
        }
    }
}

fn compare(stored: &Value, expected: &Value, wants_logprobs: bool) -> Result<()> {
    // Weights are known by their hashes, so files may have moved. So may the job, and each record says where it ran.
    let comparable = |name: &str, value: &Value| match (name, value) {
        ("model" | "device" | "n_gpu_layers", _) => Value::Null,
        ("lora", Value::Array(adapters)) => {
            adapters.iter().map(|adapter| serde_json::json!([adapter["hash"], adapter["scale"]])).collect()
        }
        _ => value.clone(),
    };
    // A setting that a later release adds is absent from older records, and is not held against them.
    for (name, value) in stored["settings"].as_object().context("that is not a record")? {
        match &expected["settings"][name] {
            now if comparable(name, now) == comparable(name, value) => {}
            _ if !expected["error"].is_null() => bail!("its row now fails: {}", expected["error"]),
            now if name == "model_hash" => {
                bail!("it was made with other weights: their hash was {value}, and is now {now}")
            }
            now => bail!("it was made with other settings: {name} was {value}, and is now {now}"),
        }
    }
    if let Some(field) = ["prompt_tokens", "meta"].into_iter().find(|&field| stored[field] != expected[field]) {
        bail!("it was made from other input: its {field} differ from the row's");
    }
    if stored["error"].is_null() && stored["logprobs"].is_null() == wants_logprobs {
        bail!("it was made with other settings: --logprobs differs");
    }
    Ok(())
}
