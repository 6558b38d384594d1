//! Rows in the shapes that data sets have. python/tests has the files that only Python's libraries write.

use std::io::Write;

use serde_json::{Value, json};

use crate::common::*;

fn batch(folder: &tempfile::TempDir, words: &str) -> Runner {
    let mut run = on(tiny::model("llama"), "-n 2 --temp 0 --logprobs").words(words);
    run.command.current_dir(folder);
    run
}

fn folder_with(name: &str, contents: impl AsRef<[u8]>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), contents).unwrap();
    folder
}

/// The record of the one row, with its right answer.
fn evaluated(name: &str, contents: impl AsRef<[u8]>, words: &str) -> Value {
    let folder = folder_with(name, contents);
    let mut run = runner("eval -n 2 --logprobs -o out.jsonl").arg(name).flag("-m", tiny::model("llama")).words(words);
    run.command.current_dir(&folder);
    run.succeeds();
    read_lines(folder.path().join("out.jsonl")).remove(0)
}

#[test]
fn a_sharegpt_conversation_is_its_messages() {
    const TEMPLATE: &str = "--chat-template {%for(m)in(messages)%}{{m.role}}:{{m.content}};{%endfor%}";
    let turns = [
        ("human", "user", "Hi"),
        ("gpt", "assistant", "Hello"),
        ("human", "user", "Bye"),
        ("gpt", "assistant", "So long"),
    ];
    let theirs = json!({"system": "Be kind", "conversations": turns.map(|(from, _, value)| json!({"from": from, "value": value}))});
    let messages = [("", "system", "Be kind")]
        .into_iter()
        .chain(turns)
        .map(|(_, role, content)| json!({"role": role, "content": content}));
    let [theirs, ours] = [theirs, json!({"messages": Vec::from_iter(messages)})]
        .map(|row| evaluated("a.jsonl", row.to_string(), TEMPLATE));
    assert_eq!((bits(&theirs), &theirs["expected"]), (bits(&ours), &json!("So long")));
    let folder = folder_with("a.jsonl", json!({"conversations": [{"from": "bob", "value": "Hi"}]}).to_string());
    batch(&folder, "--batch a.jsonl").fails(3, "a turn is from \"bob\"");
}

#[test]
fn a_right_answer_may_lie_at_a_path_and_is_never_shown() {
    let row = json!({"prompt": "a", "answers": {"text": ["first", "last"], "hint": "b"}}).to_string();
    assert_eq!(evaluated("a.jsonl", &row, "--expect answers.text[0]")["expected"], "first");
    let hinted =
        evaluated("a.jsonl", &row, "--expect answers.text[-1] --template {{answers.hint}}{{answers.text[1]or''}}");
    let plain = evaluated("a.csv", "prompt,a.b\nb,last", "--expect a.b");
    assert_eq!([&hinted["prompt_tokens"], &hinted["expected"]], [&plain["prompt_tokens"], &plain["expected"]]);
    assert_eq!(hinted["meta"]["answers"]["text"][1], "last");
    assert_eq!(evaluated("a.csv", "prompt,answers\nb,\"[\"\"x\"\"]\"", "--expect answers[0]")["expected"], "x");
    let folder = folder_with("a.jsonl", row);
    runner("eval --expect answers.text[2] -m absent")
        .arg(folder.path().join("a.jsonl"))
        .fails(1, "no right answer under");
}

#[test]
fn a_table_from_excel_on_windows_names_its_encoding() {
    let folder = folder_with("a.csv", b"prompt;note\r\nZo\xeb;\x80 5\r\n");
    batch(&folder, "--batch a.csv").fails(3, "give --encoding windows-1252");
    let records = json_lines(&batch(&folder, "--batch a.csv --encoding windows-1252").succeeds().stdout);
    assert_eq!(records[0]["meta"]["note"], "€ 5");
    assert_eq!(bits(&records[0]), bits(&batch(&folder, "-p Zoë").record()));
    batch(&folder, "--batch a.csv --encoding klingon").fails(2, "--encoding \"klingon\"");
    batch(&folder, "--batch a.csv --split train").fails(2, "no use for --split");
}

#[test]
fn gzip_is_unpacked_and_one_that_is_cut_short_is_refused() {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(b"prompt,team\na,x\nb,y\n").unwrap();
    let packed = packer.finish().unwrap();
    assert_eq!(evaluated("a.csv.gz", &packed, "--expect team")["expected"], "x");
    batch(&folder_with("a.csv.gz", &packed[..packed.len() - 9]), "--batch a.csv.gz").fails(1, "cannot be read");
}

#[test]
fn a_batch_chooses_among_labels_and_stops_at_a_limit() {
    let folder = folder_with("a.txt", "a:\nb:\nc:\n");
    let run =
        |words| json_lines(&batch(&folder, "--batch a.txt --fields text,continuations").words(words).succeeds().stdout);
    assert_eq!(run("--labels x,y --limit 2"), run("--continuation x --continuation y")[..2]);
    batch(&folder, "--batch a.txt --labels auto").fails(2, "--labels must be");
    let classify = |adapter| on(tiny::folder("head-bert"), "--labels x,y,z").flag("--lora", tiny::folder(adapter));
    classify("head-bert-lora")
        .words("--batch -")
        .stdin("{\"prompt\": \"a\"}")
        .fails(2, "differs from the classifier's own");
}

#[test]
fn a_typed_table_is_resumed_from_its_journal_and_never_replaced_unasked() {
    let folder = folder_with("a.txt", "a\nb\nc\n");
    for name in ["out.parquet", "out.xlsx"] {
        let write = || batch(&folder, "--batch a.txt -s 1 --fields prompt,text,logprobs -o").arg(name);
        let rows = || {
            json_lines(
                &batch(&folder, "--template {{prompt}} --fields meta.text,meta.logprobs --batch")
                    .arg(name)
                    .succeeds()
                    .stdout,
            )
        };
        write().succeeds();
        let whole = rows();
        write().fails(1, "exists");
        write().arg("--resume").fails(1, "it is complete");
        std::fs::remove_file(folder.path().join(name)).unwrap();
        let begun = batch(&folder, "--batch a.txt -s 1 --limit 2").succeeds().stdout;
        std::fs::write(folder.path().join(format!("{name}.partial")), begun).unwrap();
        write().fails(1, "--resume");
        write().arg("--resume").notes("resuming after 2 rows");
        assert_eq!((whole.len(), rows()), (3, whole));
    }
}

#[test]
fn a_key_may_be_spelled_as_a_column_may_and_an_answer_may_be_a_message() {
    let row = json!({"Ticket Body": "b", "Chosen": [{"role": "assistant", "content": "Yo"}]});
    let record = evaluated("a.jsonl", row.to_string(), "--template {{ticket_body}} --expect chosen");
    let plain = evaluated("a.csv", "prompt,completion\nb,Yo", "");
    assert_eq!((bits(&record), &record["expected"]), (bits(&plain), &plain["expected"]));
}

#[test]
fn the_first_rows_choose_among_the_labels_of_all() {
    let record = evaluated("a.csv", "prompt,completion\na:,x\nb:,y\nc:,z", "--labels auto --limit 2");
    assert_eq!(length(&record["continuations"]), 3);
}
