//! The engine as a Rust program uses it.

use std::sync::mpsc;

use decode::{Draft, Drafter, Limits, Speculation};
use engine::{Engine, Error, Event, Finish, Listener, PartialSettings, Prompt, Record, Row, Setting};
use graph::Options;
use serde_json::json;

use crate::common::library::Loaded;
use crate::common::*;

fn builder(model: &str) -> engine::Builder {
    let mut settings = PartialSettings::default();
    settings.logprobs = Some(true);
    settings.ignore_eos = Some(true);
    settings.seed = Some(1);
    Engine::builder(tiny::model(model)).settings(settings).gpu(engine::DeviceChoice::None, 0)
}

fn result(record: &Record) -> (Vec<u32>, Vec<f32>) {
    assert_eq!(record.error.as_deref(), None);
    (record.tokens.clone(), record.logprobs.clone().unwrap())
}

/// Starts `rows` together, and gives all their events in the order of their coming, each with its row's index.
fn together(engine: &Engine, rows: &[Row]) -> Vec<(usize, Event)> {
    let (sender, events) = mpsc::channel();
    let mut started = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let sender = sender.clone();
        let listener: Listener = Box::new(move |event| sender.send((index, event)).unwrap());
        started.push((engine.prepare(row.clone()).unwrap(), listener));
    }
    drop(sender);
    let _running = engine.start(started);
    events.iter().collect()
}

fn records(events: Vec<(usize, Event)>) -> Vec<(usize, Box<Record>)> {
    let record = |(index, event)| if let Event::Done(record) = event { Some((index, record)) } else { None };
    events.into_iter().filter_map(record).collect()
}

#[test]
fn threads_share_an_engine_and_get_what_the_command_gives() {
    let adapter = tiny::folder("llama-lora");
    let engine = builder("llama").adapter("support", &adapter).load().unwrap();
    std::thread::scope(|scope| {
        for (prompt, is_adapted) in [("Once", true), ("Once", false), ("upon a time", true)] {
            let engine = engine.clone();
            let mut row = Row::text(prompt).max_tokens(40);
            let mut command = on(tiny::model("llama"), "-n 40 -s 1 --ignore-eos").flag("-p", prompt);
            if is_adapted {
                row = row.adapter("support");
                command = command.flag("--lora", &adapter);
            }
            scope.spawn(move || {
                let record = &json_lines(&engine.complete(row).unwrap().to_line())[0];
                assert_eq!(bits(record), bits(&command.record()));
            });
        }
    });
}

#[test]
fn a_stream_adds_up_to_its_record() {
    let engine = builder("llama").load().unwrap();
    for beams in [1, 3] {
        let mut row = Row::text("Once").max_tokens(20);
        row.settings.num_beams = Some(beams);
        let mut text = String::new();
        let mut tokens = Vec::new();
        let mut logprobs = Vec::new();
        let mut ends = 0;
        for event in engine.submit(row).unwrap() {
            match event {
                Event::Text(more) => text += &more,
                Event::Tokens(more) => tokens.extend(more),
                Event::Logprobs(steps) => logprobs.extend(steps.iter().map(|step| step.logprob)),
                Event::Done(record) => {
                    assert_eq!(logprobs, record.logprobs.clone().filter(|_| beams == 1).unwrap_or_default());
                    assert_eq!((&record.text, &record.tokens, tokens.len()), (&text, &tokens, 20));
                    ends += 1;
                }
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(ends, 1);
    }
}

#[test]
fn cancelling_a_row_frees_its_place_and_leaves_the_others() {
    let engine = builder("t5").parallel(1).load().unwrap();
    let expected = engine.complete(Row::text("Hello").max_tokens(5)).unwrap();
    let mut endless = engine.submit(Row::text("Once").max_tokens(1_000_000)).unwrap();
    endless.next().unwrap();
    let waiting = engine.submit(Row::text("Hello").max_tokens(5)).unwrap();
    drop(engine.submit(Row::text("Twice").max_tokens(1_000_000)).unwrap());
    drop(endless);
    let Some(Event::Done(record)) = waiting.last() else { panic!("no record") };
    assert_eq!(result(&record), result(&expected));
    assert_eq!(result(&engine.complete(Row::text("Hello").max_tokens(5)).unwrap()), result(&expected));
}

#[test]
fn a_long_prompt_comes_in_pieces_and_holds_up_nobody() {
    for model in ["llama", "mistral"] {
        let rows = [Row::text("Once").max_tokens(8), Row::text(article()).max_tokens(2)];
        let whole = records(together(&builder(model).load().unwrap(), &rows));
        let engine = builder(model).prompt_tokens_per_pass(16).load().unwrap();
        let in_pieces = records(together(&engine, &rows));
        assert_eq!([whole[0].0, in_pieces[0].0], [1, 0]);
        assert_eq!([result(&whole[0].1), result(&whole[1].1)], [result(&in_pieces[1].1), result(&in_pieces[0].1)]);
        assert!(engine.tokens_computed().unwrap() < whole[0].1.prompt_tokens.len() + 100);
    }
}

#[test]
fn rows_wait_for_memory_and_one_that_can_never_fit_is_refused() {
    let engine = builder("llama").load().unwrap();
    let bytes_per_token = engine.model().cache_bytes_per_token([engine::CacheType::F32; 2]);
    let logits = 8 * engine.model().vocabulary_size();
    let tight = builder("llama").cache_memory(logits + 60 * bytes_per_token).load().unwrap();
    let rows = [Row::text("Once").max_tokens(40), Row::text("Twice").max_tokens(20)];
    let [roomy, in_turn] = [&engine, &tight].map(|engine| records(together(engine, &rows)));
    assert_eq!([roomy[0].0, in_turn[0].0], [1, 0]);
    assert_eq!(result(&roomy[0].1), result(&in_turn[1].1));

    let Err(Error::Limit(message)) = tight.complete(Row::text(article())) else { panic!("it ran") };
    assert!(message.settings().any(|setting| setting == Setting::CtxSize));
}

#[test]
fn the_prefix_tree_keeps_what_was_used_last() {
    let engine = builder("llama").load().unwrap();
    let computed_for = |first: u32, last: u32| {
        let before = engine.tokens_computed().unwrap();
        let prompt = [vec![first; 30], vec![last]].concat();
        engine.complete(Row::new(Prompt::Tokens(prompt)).max_tokens(1)).unwrap();
        engine.tokens_computed().unwrap() - before
    };
    assert_eq!([computed_for(10, 1), computed_for(11, 1), computed_for(10, 2)], [31, 31, 1]);
    for other in 20..40 {
        assert_eq!([computed_for(other, 1), computed_for(10, 2)], [31, 1]);
    }
    assert_eq!(computed_for(11, 1), 31);
}

#[test]
fn adapters_load_and_unload_while_rows_run() {
    let engine = builder("llama").adapter("a", tiny::folder("llama-lora")).load().unwrap();
    let row = Row::text("Once").adapter("a").max_tokens(300);
    let first = result(&engine.complete(row.clone()).unwrap());

    let running = engine.submit(row.clone()).unwrap();
    engine.load_adapter("a", tiny::folder("llama-dora")).unwrap();
    let second = result(&engine.complete(row.clone()).unwrap());
    engine.unload_adapter("a").unwrap();
    let Some(Event::Done(record)) = running.last() else { panic!("no record") };
    assert_eq!(result(&record), first);
    assert!(matches!(engine.complete(row.clone()), Err(Error::UnknownAdapter(_))));

    let fresh = builder("llama").adapter("a", tiny::folder("llama-dora")).load().unwrap();
    assert_eq!(second, result(&fresh.complete(row).unwrap()));
    assert_ne!(first, second);
}

#[test]
fn named_adapters_stay_within_their_budget() {
    let folder = tiny::folder("llama-lora");
    let bytes = builder("llama").load().unwrap().open_adapter(&folder).unwrap().bytes();
    let engine = builder("llama").adapter_memory(bytes * 3 / 2).adapter("a", &folder).load().unwrap();
    assert!(matches!(engine.load_adapter("b", &folder), Err(Error::AdapterMemory { .. })));
    engine.load_adapter("a", &folder).unwrap();
    engine.unload_adapter("a").unwrap();
    engine.load_adapter("b", &folder).unwrap();
    assert!(matches!(engine.load_adapter("c", tiny::folder("t5-lora")), Err(Error::Adapter { .. })));
}

#[test]
fn rows_choose_adapters_that_replace_tensors_or_add_tokens() {
    let cases =
        [("biased", "biased-dora"), ("mistral", "added"), ("qwen2", "qwen2-embed"), ("v5-t5", "v5-t5-saved-lora")];
    for (model, adapter) in cases {
        let path = tiny::folder(adapter);
        let prompt = "Once <tool> upon a time";
        let rows = [json!({"prompt": prompt, "lora": path}), json!({"prompt": prompt, "lora": []})];
        for device in ["", "-dev CPU -ngl 99"] {
            let start = || on(tiny::model(model), "-n 6 --temp 0").words(device);
            let alone = [start().flag("--lora", &path), start()].map(|command| command.flag("-p", prompt).record());
            assert_ne!(bits(&alone[0]), bits(&alone[1]));
            for records in [start().rows(&rows), start().flag("--lora", &path).rows(&rows)] {
                for (record, expected) in records.iter().zip(&alone) {
                    assert_eq!(
                        [&record["prompt_tokens"], &record["tokens"]],
                        [&expected["prompt_tokens"], &expected["tokens"]]
                    );
                    let tolerance = if device.is_empty() { 0.0 } else { 1e-4 };
                    assert!(cases::logprob_distance(record, expected) <= tolerance, "{adapter} {device}");
                }
            }
        }
    }
}

#[test]
fn scoring_an_output_gives_its_log_probabilities() {
    for model in ["llama", "t5"] {
        let engine = builder(model).load().unwrap();
        let record = engine.complete(Row::text("Once").max_tokens(150)).unwrap();
        let logprob = |token: u32, logits: &[f32]| logits[token as usize] - kernels::log_sum_exp(logits);
        assert_eq!(engine.score(None, &record.prompt_tokens, &record.tokens, logprob).ok(), record.logprobs);
        assert!(engine.score(None, &record.prompt_tokens, &[u32::MAX], logprob).is_err());
        assert!(engine.score(None, &[5], &[5], |_, _| -> () { panic!("the caller's") }).is_err());
        assert_eq!(engine.score(None, &[5], &[], logprob).unwrap(), [0.0; 0]);
    }
}

#[test]
fn an_error_names_its_setting_and_each_front_end_spells_it() {
    let mut row = Row::text("Once");
    row.settings.top_p = Some(2.0);
    let error = builder("llama").load().unwrap().complete(row).unwrap_err();
    assert!(matches!(&error, Error::Setting(message) if message.settings().eq([Setting::TopP])));
    on(tiny::model("llama"), "-p Once --top-p 2").fails(2, "--top-p is 2");
    on(tiny::model("llama"), "--batch -")
        .stdin(r#"{"prompt": "Once", "top_p": 2}"#)
        .fails(3, "line 1: top_p/--top-p is 2");
}

#[test]
fn every_setting_has_a_flag() {
    let help = runner("--help").succeeds().stdout;
    for setting in Setting::ALL {
        // That flag gives one at a time.
        let name = if *setting == Setting::Continuations { "continuation" } else { setting.name() };
        assert!(help.contains(&format!("--{}", name.replace('_', "-"))), "{setting:?}");
    }
}

struct Panicking;

impl Drafter for Panicking {
    fn propose(&mut self, _: &[u32], _: &mut Draft) -> Result<(), decode::Error> {
        panic!("a drafter's bug")
    }
}

#[test]
fn a_request_that_panics_fails_alone() {
    let loaded = Loaded::tiny("llama", "f32");
    let mut scheduler = loaded.scheduler(2, Options::default());
    let expected = scheduler.complete(loaded.request("Once", 5, false, 0.0)).unwrap().outputs;
    let mut limits = Limits::default();
    limits.requests = 2;
    scheduler.set_limits(limits);
    for id in 0..4 {
        let mut request = loaded.request("Once", 5, false, 0.0);
        if id % 2 == 0 {
            request.task = library::sampling_with(Speculation::Custom(std::sync::Arc::new(|| Box::new(Panicking))));
        }
        scheduler.submit(id, request).unwrap();
    }
    let mut ended = 0;
    while scheduler.running() > 0 {
        for event in scheduler.step().unwrap() {
            let decode::Event::Done(id, completion) = event else { continue };
            if id % 2 == 0 {
                assert!(matches!(completion.error, Some(decode::Error::Panic(_))));
                assert_eq!(completion.outputs[0].finish, Finish::Error);
            } else {
                assert_eq!(completion.outputs, expected);
            }
            ended += 1;
        }
    }
    assert_eq!(ended, 4);
}
