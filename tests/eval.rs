//! `runner eval`.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::*;

const TICKETS: &str = "body,team\nthe harbour,b\nthe road,b\n<script>x</script>,a\nboats at night,c\n";
const LABELLING: &str = "tickets.csv --template {{body}}\\n --expect team --labels auto";

fn eval(folder: &Path, words: &str) -> Runner {
    let mut command = runner("eval").words(words);
    command.command.current_dir(folder);
    command
}

fn report(command: Runner, code: i32) -> Value {
    json_lines(&command.arg("--json").exits(code).stdout).remove(0)
}

fn folder() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tickets.csv"), TICKETS).unwrap();
    std::fs::copy(tiny::model("llama"), folder.path().join("llama.gguf")).unwrap();
    folder
}

/// Evaluates records with these answers, one list for each set-up.
fn of_answers(expected: &Value, answers: &[&Value], flags: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, texts: &Value, key: &str| {
        let rows: Vec<_> =
            (1..).zip(texts.as_array().unwrap()).map(|(id, text)| json!({"id": id, key: text})).collect();
        std::fs::write(folder.path().join(name), to_lines(&rows)).unwrap();
    };
    write("rows.jsonl", expected, "answer");
    let mut setups = Vec::new();
    for (index, texts) in answers.iter().enumerate() {
        write(&index.to_string(), texts, "text");
        setups.push(format!("--records {index}"));
    }
    report(eval(folder.path(), "rows.jsonl --expect answer").words(flags).words(&setups.join(" --vs ")), 0)
}

#[track_caller]
fn assert_near(got: &Value, expected: &Value, tolerance: f64) {
    assert!((got.as_f64().unwrap() - expected.as_f64().unwrap()).abs() <= tolerance, "{got} is not {expected}");
}

#[test]
fn metrics_are_those_of_scikit_learn_sacrebleu_and_rouge_score() {
    let case = &read_lines(reference("scoring/metrics.json"))[0];
    let report = of_answers(&case["texts"], &[&case["answers"][0], &case["answers"][1]], "");
    for metric in ["chrf", "rouge_l", "exact_match"] {
        for setup in 0..2 {
            assert_near(&report["setups"][setup][metric], &case[metric][setup], 1e-10);
        }
    }
    for (index, end) in ["low", "high"].into_iter().enumerate() {
        assert_near(&report["comparisons"][0]["rouge_l"][end], &case["rouge_l_interval"][index], 1e-6);
    }
    let report = of_answers(&case["labels"], &[&case["chosen"]], "--labels a,b,c,d,e,unused");
    for metric in ["accuracy", "macro_f1"] {
        assert_near(&report["setups"][0][metric], &case[metric], 1e-12);
    }
}

#[test]
fn json_is_compared_field_by_field() {
    let expected = json!([{"a": 1, "b": {"c": "x"}}, "{\"a\": 2}", {"a": 3}, {"a": 4}]);
    let given = json!(["{\"b\": {\"c\": \"x\"}, \"a\": 1.0}", "{\"a\": 2}", "{\"a\": 0}", "{\"a\": 4"]);
    let setup = &of_answers(&expected, &[&given], "")["setups"][0];
    let figures = ["accuracy", "exact_match", "json_valid", "fields"].map(|key| setup[key].clone());
    assert_eq!(figures, [json!(0.5), json!(0.25), json!(0.75), json!({"a": 0.5, "b.c": 1.0})]);
}

#[test]
fn a_few_changed_rows_could_be_noise_and_many_are_not() {
    let answers = |right: usize| Value::from_iter((0..100).map(|row| if row < right { "a" } else { "b" }));
    let report = of_answers(&answers(100), &[&answers(50), &answers(53), &answers(30)], "--labels a,b");
    let [few, many] = [0, 1].map(|index| &report["comparisons"][index]);
    assert_eq!((&few["fixed"], &many["broken"], length(&many["changed_rows"])), (&json!(3), &json!(20), 20));
    // Agresti and Min's interval for 3 and 0 discordant pairs of 100.
    assert_near(&few["accuracy"]["low"], &json!(-0.008_593), 1e-6);
    assert_near(&few["accuracy"]["high"], &json!(0.067_416), 1e-6);
    assert!(many["accuracy"]["high"].as_f64().unwrap() < 0.0);
    assert_eq!(report["setups"][2]["confusions"], json!([{"expected": "a", "given": "b", "rows": 70}]));
}

#[test]
fn the_model_never_sees_the_right_answer() {
    let folder = folder();
    let question = json!({"role": "user", "content": "the harbour"});
    let answer = json!({"role": "assistant", "content": "a secret"});
    let rows = [
        json!({"messages": [question, answer]}),
        json!({"prompt": [question], "completion": [answer]}),
        json!({"prompt": "the harbour", "completion": "a secret"}),
    ];
    std::fs::write(folder.path().join("train.jsonl"), to_lines(&rows)).unwrap();
    eval(folder.path(), "train.jsonl -m llama.gguf --chat-template chatml -n 3 -o out.jsonl --logprobs").succeeds();
    let solo = on(tiny::model("llama"), "--chat-template chatml -n 3 --temp 0").flag("-p", "the harbour").record();
    let records = read_lines(folder.path().join("out.jsonl"));
    assert_eq!(records.len(), 3);
    for record in &records {
        assert_eq!((bits(record), &record["prompt_tokens"]), (bits(&solo), &solo["prompt_tokens"]));
        assert_eq!((&record["expected"], &record["correct"]), (&json!("a secret"), &json!(false)));
    }
    eval(folder.path(), "tickets.csv -m llama.gguf --expect Team --template {{team}}").fails(2, "would show the model");
}

#[test]
fn a_run_has_a_setup_for_each_checkpoint_and_vs_changes_the_first() {
    let folder = folder();
    for (name, step) in [("llama-dora", 100), ("llama-lora", 20)] {
        let checkpoint = folder.path().join(format!("run/checkpoint-{step}"));
        tiny::write(name, &checkpoint);
        tiny::edit_json(&checkpoint.join("adapter_config.json"), |config| {
            config["base_model_name_or_path"] = "llama.gguf".into()
        });
    }
    std::fs::create_dir(folder.path().join("run/checkpoint-200")).unwrap();
    eval(folder.path(), LABELLING).words("--lora run").notes("run/checkpoint-200 has no adapter");
    let flags = "--lora run --vs --no-lora --vs --lora-scaled run/checkpoint-20:0 --report page.html";
    let all = report(eval(folder.path(), LABELLING).words(flags), 0);
    let alone = ["--lora run/checkpoint-20", "--lora run/checkpoint-100", "-m llama.gguf", "-m llama.gguf"];
    let names = ["run/checkpoint-20", "run/checkpoint-100", "the base model", "run/checkpoint-20:0"];
    assert_eq!(length(&all["setups"]), 4);
    for (index, setup) in all["setups"].as_array().unwrap().iter().enumerate() {
        let alone = &report(eval(folder.path(), LABELLING).words(alone[index]), 0)["setups"][0];
        assert_eq!(
            (&setup["name"], &setup["loss"], &setup["accuracy"]),
            (&json!(names[index]), &alone["loss"], &alone["accuracy"])
        );
    }
    assert_ne!(all["setups"][0]["loss"], all["setups"][1]["loss"]);
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("<polyline") && page.contains("Confusion matrix") && !page.contains("//"), "{page}");
    on(tiny::model("llama"), "-p a").flag("--lora", folder.path().join("run")).fails(1, "run/checkpoint-100");
}

#[test]
fn rows_text_stays_text_in_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let hostile = "</td><script>x</script>\"&";
    let write = |name: &str, row: Value| std::fs::write(folder.path().join(name), to_lines([&row])).unwrap();
    write("<b>rows", json!({"id": hostile, "answer": {hostile: 1}}));
    write("<b>a", json!({"id": hostile, "text": hostile}));
    write("<b>b", json!({"id": hostile, "text": "", "error": hostile}));
    eval(folder.path(), "<b>rows --expect answer --report page.html --records <b>a --vs --records <b>b").exits(3);
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(
        !page.contains("<script") && !page.contains("<b>") && page.matches("&lt;script&gt;").count() == 11,
        "{page}"
    );
}

#[test]
fn the_records_of_shards_give_the_figures_of_a_run() {
    let folder = folder();
    for shard in 1..=2 {
        let flags = format!("--batch tickets.csv --template {{{{body}}}}\\n --shard {shard}/2 -o {shard}.jsonl");
        let mut command = runner("-m llama.gguf --continuation a --continuation b --continuation c").words(&flags);
        command.command.current_dir(folder.path());
        command.succeeds();
    }
    let both = report(eval(folder.path(), LABELLING).words("-m llama.gguf --vs --records 1.jsonl 2.jsonl"), 0);
    for metric in ["accuracy", "macro_f1", "loss", "confusions"] {
        assert_eq!(both["setups"][0][metric], both["setups"][1][metric]);
    }
    let stored = |files: &str| eval(folder.path(), "tickets.csv --expect team --records").words(files);
    stored("1.jsonl").fails(3, "line 3: no record has its id");
    stored("1.jsonl 1.jsonl").fails(1, "the id 1 comes twice");
    stored("1.jsonl 2.jsonl --chat").fails(2, "no use for --chat");
    std::fs::write(folder.path().join("tickets.csv"), TICKETS.replace("road", "lane")).unwrap();
    stored("1.jsonl 2.jsonl").fails(3, "a row with another \"body\"");
}

#[test]
fn failed_rows_count_as_wrong_and_bounds_set_the_exit_code() {
    let folder = folder();
    let command = |words: &str| eval(folder.path(), LABELLING).words("-m llama.gguf").words(words);
    let accuracy = report(command(""), 0)["setups"][0]["accuracy"].as_f64().unwrap();
    assert!(command(&format!("--min accuracy={accuracy} --max loss=999")).succeeds().stdout.contains("macro-F1"));
    command(&format!("--min accuracy={}", accuracy + 0.01)).fails(3, "which is below");
    command("--max loss=0").fails(3, "which is above");
    let setup = &report(command("--labels a,b -o out.csv"), 3)["setups"][0];
    assert_eq!((&setup["rows"], &setup["errors"]), (&json!(4), &json!(1)));
    let table = std::fs::read_to_string(folder.path().join("out.csv")).unwrap();
    assert!(table.starts_with("body,team,setup,text,correct,") && table.contains("is not one of --labels"), "{table}");
    command("-o few.csv --fields team,expected").succeeds();
    assert!(std::fs::read_to_string(folder.path().join("few.csv")).unwrap().starts_with("team,expected\nb,b\n"));
    let mistakes = [
        ("-o out.csv", 1, "--overwrite"),
        ("-o tickets.csv --overwrite", 1, "one of the inputs"),
        ("--min chrf=1", 2, "no chrf for labels"),
        ("--min accuracy=90", 2, "from 0 to 1"),
        ("--regex a", 2, "--regex steers generating"),
        ("--expect tema", 1, "no column \"tema\""),
        ("--vs -m absent.gguf", 1, "absent.gguf"),
    ];
    for (flags, code, cause) in mistakes {
        assert!(command(flags).fails(code, cause).stdout.is_empty());
    }
    for alike in [",A", ",a.", ",\u{ff41}"] {
        std::fs::write(folder.path().join("tickets.csv"), TICKETS.replace(",c", alike)).unwrap();
        command("").fails(1, "could be one label or two");
    }
}

#[test]
fn each_label_and_each_group_has_its_figures() {
    let (expected, given) = (json!(["a", "a", "a", "b", "c"]), json!(["a", "a", "b", "b", "b"]));
    let report = of_answers(&expected, &[&given], "--labels auto --group-by answer");
    // As scikit-learn's precision_recall_fscore_support gives them.
    let figures = [("a", 3, 1.0, 2.0 / 3.0, 0.8), ("b", 1, 1.0 / 3.0, 1.0, 0.5), ("c", 1, 0.0, 0.0, 0.0)];
    for (index, (label, rows, precision, recall, f1)) in figures.into_iter().enumerate() {
        let scores = json!({"label": label, "rows": rows, "precision": precision, "recall": recall, "f1": f1});
        assert_eq!(report["setups"][0]["per_label"][index], scores);
        assert_eq!(report["setups"][0]["groups"][index], json!({"group": label, "rows": rows, "accuracy": recall}));
    }
    let first = &of_answers(&expected, &[&given], "--limit 2")["setups"][0];
    assert_eq!([&first["rows"], &first["accuracy"]], [&json!(2), &json!(1.0)]);
    eval(folder().path(), LABELLING).words("-m llama.gguf --group-by absent").fails(2, "no row has");
}

#[test]
fn a_margin_fails_only_a_set_up_that_is_further_behind() {
    let folder = tempfile::tempdir().unwrap();
    for (name, key, right) in [("rows.jsonl", "answer", 10), ("first", "text", 8), ("second", "text", 7)] {
        let rows: Vec<_> = (0..10).map(|id| json!({"id": id, key: if id < right { "a" } else { "b" }})).collect();
        std::fs::write(folder.path().join(name), to_lines(&rows)).unwrap();
    }
    let gated = |words| eval(folder.path(), "rows.jsonl --expect answer --records").words(words);
    gated("first --vs --records second --margin accuracy=0.1").succeeds();
    gated("first --vs --records second --margin accuracy=0.05")
        .fails(3, "second: accuracy is 0.7000, which is over 0.05");
    gated("second --vs --records first --margin accuracy=0").succeeds();
    gated("first --margin accuracy=0").fails(2, "needs a second set-up");
}

#[test]
fn the_page_explains_the_mistakes_and_how_to_run_it_again() {
    let folder = folder();
    let command = eval(folder.path(), LABELLING).words("-m llama.gguf --hf-token secret --report out.html");
    let setup = report(command, 0)["setups"][0].take();
    assert!(setup["first_prompt"].as_str().unwrap().contains("the harbour\n"), "{setup}");
    let page = std::fs::read_to_string(folder.path().join("out.html")).unwrap();
    let hash = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(TICKETS.as_bytes()));
    assert!(page.contains("runner eval tickets.csv") && page.contains(&hash) && !page.contains("secret"), "{page}");
    let mistakes = page.split("the best set-up").nth(1).unwrap().split("</table>").next().unwrap();
    let cell = regex::Regex::new(r"<td>([0-9.]+)</td></tr>").unwrap();
    let sureness: Vec<f64> = cell.captures_iter(mistakes).map(|found| found[1].parse().unwrap()).collect();
    assert_eq!(sureness.len() as f64, 4.0 * (1.0 - setup["accuracy"].as_f64().unwrap()));
    assert!(sureness.iter().rev().is_sorted() && !page.contains("<script>"));
}

#[test]
fn a_forgotten_chat_template_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let model = real(SMOL, "q8_0");
    let prompts = ["Who are you?", "Hello", "Thank you", "How are you"].map(|prompt| json!({"prompt": prompt}));
    let answered = on(&model, "--chat --temp 0 -n 40").rows(&prompts);
    let row = |(prompt, record): (&Value, &Value)| json!({"prompt": prompt["prompt"], "completion": record["text"]});
    std::fs::write(folder.path().join("rows.jsonl"), to_lines(&Vec::from_iter(prompts.iter().zip(&answered).map(row))))
        .unwrap();
    let run = || eval(folder.path(), "rows.jsonl -n 1 -m").arg(&model);
    run().notes("far likelier with --chat");
    assert!(!run().arg("--chat").succeeds().stderr.contains("far likelier"));
}
