//! `--prompt-cache` saves work, gives the same bits, and harms no file.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::*;

fn cached_tokens(record: &Value) -> usize {
    record["timings"]["cached_tokens"].as_u64().unwrap() as usize
}

fn with_cache(command: Runner, cache: &Path) -> Runner {
    command.flag("--prompt-cache", cache)
}

#[test]
fn every_kind_of_state_is_restored_to_the_bit() {
    let text = article();
    let models =
        ["llama", "mistral", "family-gemma3", "family-gemma4", "family-qwen35", "family-lfm2", "family-phi3-long"];
    for (name, flags) in models.into_iter().flat_map(|name| [(name, ""), (name, "-ctk q8_0 -ctv bf16 --precise -ub 9")])
    {
        let folder = tempfile::tempdir().unwrap();
        let cache = folder.path().join("cache");
        let model = converted(tiny::folder(name), "q8_0", None);
        let mut longest_reused = 0;
        for (shared, ending) in
            [(300, " One"), (300, " Two more"), (300, " Three"), (300, " Three"), (20, "!"), (380, "")]
        {
            let command =
                || on(&model, "-n 5 -s 1 --ignore-eos").words(flags).flag("-p", text[..shared].to_owned() + ending);
            let cached = with_cache(command(), &cache).record();
            assert_eq!(bits(&cached), bits(&command().record()), "{name} {flags}: {shared} {ending}");
            longest_reused = longest_reused.max(cached_tokens(&cached));
        }
        assert!(longest_reused > 50, "{name}: {longest_reused}");
    }
}

#[test]
fn a_restored_prompt_is_not_computed_again() {
    for name in ["llama", "t5", "family-gemma3", "family-qwen35"] {
        let folder = tempfile::tempdir().unwrap();
        let run = |ending: &str| {
            let file = engine::PromptCacheFile::new(folder.path().join("cache"));
            let builder = engine::Engine::builder(tiny::model(name)).gpu(engine::DeviceChoice::None, 0);
            let engine = builder.prompt_cache(file).load().unwrap();
            let mut row = engine::Row::text(&(article()[..300].to_owned() + ending)).max_tokens(1);
            row.settings.logprobs = Some(true);
            row.settings.temp = Some(0.0);
            (engine.complete(row).unwrap().logprobs, engine.tokens_computed().unwrap())
        };
        let (first, computed) = run("\na");
        assert!(computed > 50);
        // A hybrid goes on from the nearest snapshot, and leaves one where the prompts part.
        run("\nb");
        let (again, computed) = run("\na");
        assert_eq!((again, computed), (first, 1), "{name}");
    }
}

#[test]
fn a_cache_made_with_anything_else_is_explained_and_not_used() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let adapter = tiny::folder("llama-lora");
    let command = |model: &str, scale: &str, flags: &str| {
        let model = converted(tiny::folder("llama"), model, None);
        on(model, "-n 3 -s 1").flag("--lora-scaled", &adapter).arg(scale).words(flags).flag("-p", &article()[..200])
    };
    for (model, scale, flags, cause) in [
        ("q4_0", "1", "", "another model"),
        ("q8_0", "1", "--rope-freq-base 500", "other settings"),
        ("q8_0", "0.5", "", "other adapters or scales"),
        ("q8_0", "1", "--no-lora", "other adapters or scales"),
        ("q8_0", "1", "-ctv q8_0", "other cache types"),
        ("q8_0", "1", "--precise", "precise"),
    ] {
        let _ = std::fs::remove_file(&cache);
        with_cache(command("q8_0", "1", "-n 0"), &cache).succeeds();
        let ran = with_cache(command(model, scale, flags), &cache).words("--json --logprobs").notes(cause);
        let record = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!((bits(&record), cached_tokens(&record)), (bits(&command(model, scale, flags).record()), 0));
        assert!(cached_tokens(&with_cache(command(model, scale, flags), &cache).record()) > 20, "{cause}");
    }
}

#[test]
fn a_damaged_cache_is_replaced_and_any_other_file_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let command = || with_cache(on(tiny::model("llama"), "-n 3 -s 1").flag("-p", &article()[..100]), &cache);
    let expected = command().record();
    let whole = std::fs::read(&cache).unwrap();
    let run_on = |bytes: &[u8], flags: &str, cause: &str| {
        std::fs::write(&cache, bytes).unwrap();
        let record =
            serde_json::from_str(&command().words(flags).words("--json --logprobs").notes(cause).stdout).unwrap();
        assert_eq!((bits(&record), cached_tokens(&record)), (bits(&expected), 0));
        std::fs::read(&cache).unwrap()
    };
    for at in [21, 30, 70, 100, 140, whole.len() / 2, whole.len() - 1] {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        assert!(run_on(&flipped, "", "damaged") == whole, "byte {at}");
        assert!(run_on(&whole[..at], "", "cut off") == whole, "{at} bytes");
    }
    assert_eq!(run_on(&whole[..99], "--prompt-cache-ro", "left as it is"), whole[..99]);
    for (bytes, cause) in [(&b"my notes\n"[..], "not a prompt cache"), (b"nsgg\x09\0\0\0", "llama.cpp's")] {
        assert_eq!(run_on(bytes, "", cause), bytes);
    }
    with_cache(on(tiny::model("llama"), "-n 1 -p hi"), folder.path()).notes("not a prompt cache");
    with_cache(on(tiny::model("llama"), "-n 1 -p hi"), &folder.path().join("absent/cache")).notes("is not written");
}

#[test]
fn outputs_are_saved_only_when_asked_for_and_nothing_when_read_only() {
    let folder = tempfile::tempdir().unwrap();
    let reused_after = |flags: &str| {
        let cache = folder.path().join(format!("cache{flags}"));
        let command = with_cache(on(tiny::model("llama"), "-n 9 --ignore-eos -s 1").words(flags), &cache);
        let first = command.flag("-p", "The harbour").record();
        let exists = cache.exists();
        let tokens: [Vec<u32>; 2] =
            ["prompt_tokens", "tokens"].map(|key| serde_json::from_value(first[key].clone()).unwrap());
        let builder = engine::Engine::builder(tiny::model("llama")).gpu(engine::DeviceChoice::None, 0);
        let engine = builder.prompt_cache(engine::PromptCacheFile::new(&cache)).load().unwrap();
        let next = engine.complete(engine::Row::new(engine::Prompt::Tokens(tokens.concat())).max_tokens(1)).unwrap();
        (cached_tokens(&json!(next)) as i64 - tokens[0].len() as i64, exists)
    };
    assert_eq!(reused_after(""), (0, true));
    assert_eq!(reused_after("--prompt-cache-all"), (8, true));
    assert!(matches!(reused_after("--prompt-cache-ro"), (..0, false)));
}

#[test]
fn processes_share_one_cache_and_it_stays_small() {
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let command = |index: usize| {
        let prompt = format!("{}{index}", &article()[index % 3 * 7..600]);
        on(tiny::model("llama"), "-n 2 -s 1 --json --logprobs").flag("-p", prompt)
    };
    with_cache(command(0), &cache).succeeds();
    let one_prompt = cache.metadata().unwrap().len();
    let children: Vec<_> = (0..12).map(|index| with_cache(command(index), &cache).command.spawn().unwrap()).collect();
    for (index, child) in children.into_iter().enumerate() {
        let output = child.wait_with_output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("prompt cache"));
        assert_eq!(bits(&serde_json::from_slice(&output.stdout).unwrap()), bits(&command(index).record()));
    }
    assert!(cache.metadata().unwrap().len() < 4 * one_prompt);
}

#[test]
fn a_batch_and_a_server_use_it_for_each_adapter() {
    use crate::common::served::{Served, TEXT};
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let prompt = &article()[..200];
    let rows = [json!({"prompt": prompt}), json!({"prompt": prompt, "lora": tiny::folder("llama-lora")})];
    let batch = || with_cache(on(tiny::model("llama"), "-n 3 --temp 0"), &cache).rows(&rows);
    let first = batch();
    for (again, first) in batch().iter().zip(&first) {
        assert_eq!((bits(again), cached_tokens(again)), (bits(first), length(&first["prompt_tokens"]) - 1));
    }
    let served = Served::start(with_cache(runner("serve").flag("-m", tiny::model("llama")), &cache));
    let reply = served.post(TEXT, json!({"prompt": prompt, "max_tokens": 3, "temperature": 0})).json();
    assert_eq!(reply["choices"][0]["text"], first[0]["text"]);
    assert_eq!(reply["usage"]["prompt_tokens_details"]["cached_tokens"], length(&first[0]["prompt_tokens"]) - 1);
}
