//! Files that the first release wrote, in reference/released, keep opening.

use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use crate::common::*;

/// Puts the stored files in a folder of the test's own.
///
/// Of a GGUF file only the header is stored. Its F32 weights come from the recipe, and a hash shows that the whole is
/// what that release wrote.
fn restore() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["rows.jsonl", "half.jsonl", "whole.jsonl", "suite.toml"] {
        std::fs::copy(reference("released").join(name), folder.path().join(name)).unwrap();
    }
    let model = tiny::model("llama");
    let adapter = converted(tiny::folder("llama-lora"), "f32", Some(&model));
    for (name, today, hash) in [("model", model, 0x2a412edbcfbc4a89), ("adapter", adapter, 0x3c85fd8364ff8221)] {
        let mut bytes = std::fs::read(reference(&format!("released/{name}.header"))).unwrap();
        for tensor in gguf::Gguf::open(&today).unwrap().tensors() {
            bytes.extend(tensor.data());
            bytes.resize(bytes.len().next_multiple_of(32), 0);
        }
        assert_eq!(xxh3_64(&bytes), hash, "{name}");
        std::fs::write(folder.path().join(format!("{name}.gguf")), bytes).unwrap();
    }
    folder
}

fn run_in(folder: &Path, words: &str) -> Runner {
    let mut runner = runner(words);
    runner.command.current_dir(folder);
    runner
}

#[test]
fn a_half_written_batch_is_resumed_to_the_same_records() {
    let folder = restore();
    let resume = "-m model.gguf --lora adapter.gguf --batch rows.jsonl -o half.jsonl -n 6 -s 9 --logprobs --resume";
    run_in(folder.path(), resume).fails(3, "resuming after 3 rows");
    let [mut resumed, mut whole] = ["half.jsonl", "whole.jsonl"].map(|name| read_lines(folder.path().join(name)));
    for record in resumed.iter_mut().chain(&mut whole) {
        record["timings"].take();
    }
    assert_eq!(resumed.len(), whole.len());
    for (now, then) in resumed.iter().zip(&whole) {
        for (field, value) in then.as_object().unwrap().iter().filter(|(field, _)| *field != "settings") {
            assert_eq!(now[field], *value, "{field}");
        }
        for (name, value) in then["settings"].as_object().unwrap() {
            assert_eq!(now["settings"][name], *value, "{name}");
        }
    }
}

#[test]
fn a_suite_passes_to_the_bit() {
    let folder = restore();
    assert!(run_in(folder.path(), "check suite.toml").succeeds().stdout.contains("3 passed, 0 failed"));
}
