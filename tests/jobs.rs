//! A Rust program can run the command's jobs, with the command's results.

use std::sync::{Arc, Mutex};

use engine::{Observer, Progress, Task};
use jobs::{Batch, Error, Existing, RecordsTo, RowsFrom, Setup};
use serde_json::json;

use crate::common::*;

/// Keeps notes, and gives up once two rows are done.
#[derive(Clone, Default)]
struct Impatient(Arc<Mutex<(Vec<String>, u64)>>);

impl Observer for Impatient {
    fn note(&self, line: &str) {
        self.0.lock().unwrap().0.push(line.into());
    }

    fn begin(&self, _: Task) -> Box<dyn Progress> {
        Box::new(self.clone())
    }
}

impl Progress for Impatient {
    fn update(&self, done: u64, _: Option<u64>) {
        self.0.lock().unwrap().1 = done;
    }

    fn is_cancelled(&self) -> bool {
        self.0.lock().unwrap().1 >= 2
    }
}

#[test]
fn a_batch_that_a_program_gives_up_is_resumed_by_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["rows.jsonl", "records.jsonl"].map(|name| folder.path().join(name));
    let mut rows: Vec<_> = (0..60).map(|row| json!({"prompt": format!("Row {row}"), "n_predict": 4})).collect();
    rows[0]["top_p"] = 2.into();
    std::fs::write(&input, to_lines(&rows)).unwrap();
    let observer = Impatient::default();
    let mut setup = Setup::new(tiny::model("llama"));
    setup.access.observer = Arc::new(observer.clone());
    let mut settings = engine::PartialSettings::default();
    settings.seed = Some(7);
    setup.settings = settings.into();
    setup.configure = Arc::new(|builder| builder.parallel(1).gpu(engine::DeviceChoice::None, 0));

    let batch = Batch::new(RowsFrom::File(input.clone()), RecordsTo::File(output.clone(), Existing::Keep));
    assert!(matches!(batch.run(&setup, |_, _| ()), Err(Error::Interrupted)));
    assert!((2..60).contains(&read_lines(&output).len()));
    assert_eq!(observer.0.lock().unwrap().0, ["warning: line 1: top_p is 2, but must be from 0 to 1"]);

    let command = || on(tiny::model("llama"), "-s 7").flag("--batch", &input);
    command().flag("-o", &output).words("--resume").fails(3, "1 of 60 rows failed");
    let tokens =
        |records: Vec<serde_json::Value>| Vec::from_iter(records.iter().map(|record| record["tokens"].clone()));
    assert_eq!(tokens(read_lines(&output)), tokens(json_lines(&command().exits(3).stdout)));
}

#[test]
fn the_manual_shows_the_example_that_ci_runs() {
    let example = include_str!("../crates/jobs/examples/compare_adapters.rs");
    assert!(include_str!("../docs/library.md").contains(example) && example.lines().count() < 30);
}
