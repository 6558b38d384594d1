//! Guesses save passes, and change nothing else.

use decode::{Draft, Drafter, Error, Finish, Speculation};
use graph::Options;
use serde_json::json;

use crate::common::library::Loaded;
use crate::common::*;

type Change<'a> = &'a dyn Fn(&mut decode::Request);

/// Knows the answer, and guesses it or, with an offset, never does.
#[derive(Clone)]
struct Oracle {
    answer: Vec<u32>,
    prompt_length: usize,
    offset: u32,
}

impl Drafter for Oracle {
    fn propose(&mut self, history: &[u32], draft: &mut Draft) -> Result<(), Error> {
        let rest = &self.answer[history.len() - self.prompt_length..];
        draft.add_chain(&rest.iter().take(9).map(|token| token ^ self.offset).collect::<Vec<_>>());
        Ok(())
    }
}

#[test]
fn a_drafter_that_is_always_right_or_always_wrong_changes_nothing() {
    for name in ["llama", "t5"] {
        let loaded = Loaded::tiny(name, "q8_0");
        let run = |speculation, change: Change| {
            let mut request = loaded.request("The harbour was built", 30, true, 1.0);
            request.task = library::sampling_with(speculation);
            change(&mut request);
            loaded.scheduler(1, Options::default()).complete(request).unwrap()
        };
        let whole = run(Speculation::None, &|_| {}).outputs.remove(0);
        let prompt_length =
            if name == "t5" { 1 } else { loaded.request("The harbour was built", 1, false, 0.0).prompt.len() };
        let stop: String = whole.text.chars().skip(12).take(4).collect();
        let endings: [(Change, _); 4] = [
            (&|request| request.max_tokens = 12, Finish::Length),
            (&|request| request.context = prompt_length + 14, Finish::Context),
            (&|request| request.sampling.end_tokens = vec![whole.tokens[14]], Finish::Eos),
            (&|request| request.text.stops = vec![text::Stop { text: stop.clone(), printed: false }], Finish::Stop),
        ];
        for (change, finish) in endings {
            let plain = run(Speculation::None, change).outputs;
            let count = plain[0].tokens.len();
            assert_eq!(plain[0].finish, finish);
            for (offset, passes) in [(0, count.div_ceil(10)), (1, count)] {
                let oracle = Oracle { answer: whole.tokens.clone(), prompt_length, offset };
                let guessed = run(Speculation::Custom(std::sync::Arc::new(move || Box::new(oracle.clone()))), change);
                assert_eq!((&guessed.outputs, guessed.timings.forward_passes), (&plain, passes), "{name} {finish:?}");
            }
        }
    }
}

#[test]
fn every_drafter_gives_the_bits_of_plain_decoding() {
    for name in ["llama", "t5"] {
        let model = converted(tiny::folder(name), "q8_0", None);
        let draft = converted(tiny::folder(name), "q4_0", None);
        let mut ways =
            vec!["--temp 0", "-s 3 --temp 0.5 --repeat-penalty 1.1", "-s 3 --mirostat 2", "--temp 0 --regex [a-e]{40}"];
        ways.extend((name == "llama").then_some("--temp 0 --dola-layers 1,2"));
        for way in ways {
            let start = |spec| {
                on(&model, "-n 40 --ignore-eos")
                    .words(way)
                    .words(spec)
                    .flag("-p", &article()[..300])
                    .flag("--lora", tiny::folder(&format!("{name}-lora")))
            };
            let plain = start("--spec none").record();
            let drafted = ["--spec draft", "--spec auto"].map(|spec| start(spec).flag("-md", &draft));
            for command in ["", "--spec lookup", "--spec lookahead", "--lookahead 4,5,3 --no-kv-cache"]
                .map(start)
                .into_iter()
                .chain(drafted)
            {
                assert_eq!(bits(&command.record()), bits(&plain), "{name} {way}");
            }
        }
    }
}

#[test]
fn repetitive_text_takes_fewer_passes_than_tokens() {
    let model = real(SMOL, "q8_0");
    for spec in ["auto", "lookup", "lookahead", "draft"] {
        let command = on(&model, "-n 40 --temp 0 --spec").arg(spec).flag("-p", "red green blue, ".repeat(12) + "red");
        let record =
            if spec == "draft" { command.flag("-md", converted(&model, "q4_0", None)) } else { command }.record();
        assert_eq!(length(&record["tokens"]), 40);
        assert!(record["timings"]["forward_passes"].as_u64().unwrap() < 30, "{spec}: {}", record["timings"]);
    }
}

#[test]
fn a_draft_model_with_another_vocabulary_is_refused() {
    on(tiny::model("llama"), "-p hi").flag("-md", tiny::model("mistral")).fails(1, "vocabulary differs");
}

#[test]
fn sampled_beams_repeat_with_their_seed() {
    let rows = [1, 1, 2].map(|seed| json!({"prompt": "hi", "seed": seed}));
    let records = on(tiny::model("llama"), "-n 8 --num-beams 3 --temp 2").rows(&rows);
    assert_eq!(bits(&records[0]), bits(&records[1]));
    assert_ne!(bits(&records[0]), bits(&records[2]));
}

fn passes(record: &serde_json::Value) -> usize {
    record["timings"]["forward_passes"].as_u64().unwrap() as usize
}

#[test]
fn what_a_schema_forces_is_guessed() {
    // The model spells these as the tokenizer does. Guesses that are often wrong are made only where timing favours them.
    let keys = ["has_children", "has_a_car", "lives_in_a_city", "works_from_home", "is_married"];
    let properties: serde_json::Map<_, _> = keys.iter().map(|&key| (key.into(), json!({"type": "boolean"}))).collect();
    let schema = json!({"properties": properties, "required": keys, "additionalProperties": false, "type": "object"});
    for model in [real(SMOL, "q8_0"), tiny::model("llama")] {
        let command = |spec| {
            on(&model, "--temp 0 -p Example:\\n```json\\n --spec").arg(spec).flag("--json-schema", schema.to_string())
        };
        let guessed = command("auto").record();
        assert_eq!(bits(&guessed), bits(&command("none").record()));
        assert!(model != real(SMOL, "q8_0") || 3 * passes(&guessed) < 2 * length(&guessed["tokens"]), "{guessed}");
    }
}

#[test]
fn rows_guess_from_earlier_rows_of_their_own_adapter_only() {
    let row = json!({"prompt": "Once upon a time", "temp": 0});
    let mut adapted = row.clone();
    adapted["lora"] = json!([{"path": reference("adapters/llama-all"), "scale": 0}]);
    let records = on(real(SMOL, "q8_0"), "-n 30 -np 1").rows(&[row.clone(), adapted, row]);
    assert!(records.iter().all(|record| record["tokens"] == records[0]["tokens"]));
    assert!(
        passes(&records[1]) > 22 && passes(&records[2]) < 18,
        "{:?}",
        records.iter().map(passes).collect::<Vec<_>>()
    );
}

#[test]
fn a_guess_table_carries_over_and_no_other_file_is_harmed() {
    let folder = tempfile::tempdir().unwrap();
    let table = folder.path().join("table");
    let command = || on(real(SMOL, "q8_0"), "-n 30 --temp 0 -p Once").flag("--guess-table", &table);
    let first = command().record();
    command().succeeds();
    let learned = std::fs::read(&table).unwrap();
    let again = command().words("--guess-table-ro").record();
    assert_eq!(bits(&again), bits(&first));
    assert!(passes(&again) + 8 < passes(&first), "{} and {}", passes(&again), passes(&first));
    on(tiny::model("llama"), "-n 2 -p hi").flag("--guess-table", &table).notes("another model");
    assert!(std::fs::read(&table).unwrap() == learned);

    std::fs::write(&table, &learned[..learned.len() / 2]).unwrap();
    command().words("-n 1").notes("damaged; it will be replaced");
    std::fs::write(&table, "my notes").unwrap();
    command().words("-n 1").notes("not a table");
    assert_eq!(std::fs::read(&table).unwrap(), b"my notes");
}
