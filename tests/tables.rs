//! Rows as people have them, and outputs as people want them.

use std::path::Path;

use serde_json::{Value, json};

use crate::common::*;

const CLEAN: &str = "id,body,team\n7,\"Late, again\",shipping\n8,\"Two lines\nof \"\"text\"\"\",007\n";
const TOOLS_TEMPLATE: &str = "{% if tools %}{{ tools | tojson }}{% endif %}\
    {% for m in messages %}[{{ m.role }}]{{ m.content | trim }}[/]{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}";

fn batch(folder: &Path, name: &str, contents: impl AsRef<[u8]>, words: &str) -> Runner {
    std::fs::write(folder.join(name), contents).unwrap();
    let mut command = on(tiny::model("llama"), "-n 4 -s 1 --ignore-eos --batch").arg(name).words(words);
    command.command.current_dir(folder);
    command
}

fn run(name: &str, contents: impl AsRef<[u8]>, words: &str, code: i32) -> Ran {
    batch(tempfile::tempdir().unwrap().path(), name, contents, words).exits(code)
}

fn prompt_tokens(row: Value, words: &str) -> Value {
    on(tiny::model("llama"), "-n 1").words(words).rows(&[row])[0]["prompt_tokens"].take()
}

fn read_table(path: &Path, delimiter: u8) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_path(path).unwrap();
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_table_gives_what_its_rows_give_as_json() {
    let rows = [
        json!({"id": "7", "body": "Late, again", "team": "shipping"}),
        json!({"id": "8", "body": "Two lines\nof \"text\"", "team": "007"}),
    ];
    let flags = "--template Ticket:{{body}}\\n --fields id,prompt_tokens,tokens,meta";
    let expected = run("rows.jsonl", to_lines(&rows), flags, 0).stdout;
    let direct = prompt_tokens(json!({"prompt": "Ticket:Late, again\n"}), "");
    assert_eq!(json_lines(&expected)[0]["prompt_tokens"], direct);
    assert_eq!(json_lines(&expected)[1]["meta"]["team"], "007");

    let semicolons = "id;body;team\n7;Late, again;shipping\n8;\"Two lines\nof \"\"text\"\"\";007\n";
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let forms: [(&str, Vec<u8>); 9] = [
        ("rows.json", serde_json::to_vec_pretty(&rows).unwrap()),
        ("rows.csv", CLEAN.into()),
        ("ROWS.CSV", format!("\u{feff}{}", semicolons.replace('\n', "\r\n")).into()),
        ("rows.csv", format!("sep=;\nTickets, March;;\n;;\n\n{semicolons};;\n").into()),
        ("rows.csv", CLEAN.replace("team\n", "team,,\n,,,,\n").replace("shipping", "shipping,,").into()),
        ("rows.csv", CLEAN.replace("shipping\n", "shipping\nid,body,team\n").into()),
        ("rows.csv", CLEAN.replace("id,", "ID,").into()),
        ("rows.tsv", semicolons.replace(';', "\t").into()),
        ("rows.tsv", utf16(&semicolons.replace(';', "\t"))),
    ];
    for (name, contents) in forms {
        assert_eq!(run(name, &contents, flags, 0).stdout, expected, "{}", String::from_utf8_lossy(&contents));
    }
    let spaced = run("rows.csv", CLEAN.replace("body", "Ticket Body"), &flags.replace("{{body", "{{ticket_body"), 0);
    assert_eq!(spaced.stdout.replace("Ticket Body", "body"), expected);
    let shouted = run("rows.csv", CLEAN.replace("body", "BODY"), flags, 0).stdout;
    assert_eq!(shouted.replace("BODY", "body"), expected);
}

#[test]
fn only_id_and_prompt_mean_anything_in_a_table() {
    let ran = run("rows.csv", "Export\n\nPrompt,temp,lora,n_predcit\nhi,warm,x,\n", "", 0);
    let record = &json_lines(&ran.stdout)[0];
    assert_eq!((&record["id"], &record["meta"]), (&json!(1), &json!({"temp": "warm", "lora": "x", "n_predcit": ""})));
    assert!(ran.stderr.contains("the header is on line 3"), "{}", ran.stderr);
}

#[test]
fn an_ambiguous_table_is_refused_by_its_cause() {
    let files: [(&[u8], &str); 6] = [
        (b"id,body\n1,a\n", "no column \"prompt\""),
        (b"prompt,a,a\n1,2,3\n", "two columns are called \"a\""),
        (b"Prompt,PROMPT\n1,2\n", "could be \"prompt\""),
        (b"id,prompt\n1,a\n2,\"open\n3,c\n", "line 3: a cell begins with a quote"),
        (b"PK\x03\x04", "not an .xlsx workbook"),
        (b"", "empty"),
    ];
    for (contents, cause) in files {
        let ran = run("rows.csv", contents, "", 1);
        assert!(ran.stdout.is_empty() && ran.stderr.contains(cause), "{}", ran.stderr);
    }
    let ran = run(
        "rows.csv",
        b"id,prompt\r\n1,a,b\r\n\r\n2\r\n3,\"Hi\" she said\r\n4,caf\xe9\r\n5,fine\r\n",
        "--fields error",
        3,
    );
    let causes =
        ["line 2: it has 3 cells", "line 4: it has 1 cells", "line 5: a cell begins", "line 6: its cell under", "null"];
    assert!(
        ran.stdout.lines().count() == 5 && ran.stdout.lines().zip(causes).all(|(line, cause)| line.contains(cause)),
        "{}",
        ran.stdout
    );
}

#[test]
fn a_template_takes_values_as_text_and_needs_each_of_its_names() {
    let rows = [json!({"stop": "{{ 7 * 7 }}"}), json!({"other": 1}), json!({"stop": null})];
    let records = json_lines(&run("rows.jsonl", to_lines(&rows), "--template {{stop}}", 3).stdout);
    assert_eq!(records[0]["prompt_tokens"], prompt_tokens(json!({"prompt": "{{ 7 * 7 }}"}), ""));
    assert_eq!((&records[0]["meta"], &records[0]["settings"]["stop"]), (&rows[0], &json!([])));
    for failed in &records[1..] {
        assert!(failed["error"].as_str().unwrap().contains("it needs \"stop\""), "{failed}");
    }
    let with_total = run("rows.csv", format!("{CLEAN}Total,,2\n"), "--template T:{{body}}", 3);
    assert!(with_total.stderr.contains("line 5: the template failed: the row has no text under body"));
    assert!(run("rows.csv", CLEAN, "--template {{bdy}}", 1).stderr.contains("no column \"bdy\""));
    assert!(run("rows.csv", CLEAN, "--template {body}", 2).stderr.contains("the same prompt"));
}

#[test]
fn a_table_comes_back_with_its_columns_and_no_formula() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "text;amount\n=1+1;-5\n@x;+a\n";
    for (name, delimiter) in [("out.csv", b','), ("out.tsv", b'\t')] {
        batch(folder.path(), "in.csv", rows, "--template {{text}}: --continuation -x -o").arg(name).succeeds();
        let expected = [
            ["input_text", "amount", "text", "finish_reason", "error"],
            ["'=1+1", "-5", "'-x", "stop", ""],
            ["'@x", "'+a", "'-x", "stop", ""],
        ];
        assert_eq!(read_table(&folder.path().join(name), delimiter), expected);
    }
    batch(folder.path(), "in.csv", rows, "--template {{text}} --fields Amount,meta.text,settings.n_predict -o f.csv")
        .succeeds();
    assert_eq!(read_table(&folder.path().join("f.csv"), b',')[1], ["-5", "'=1+1", "4"]);
    batch(folder.path(), "in.csv", rows, "--template {{text}} --fields txet").fails(2, "\"txet\" is neither a column");
    batch(folder.path(), "in.csv", rows, "--template {{text}} --logprobs -o l.csv")
        .fails(2, "--logprobs has no column");
    let one = on(tiny::model("llama"), "-p a -n 0 --json --fields tokens,error").succeeds();
    assert_eq!(one.stdout, "{\"tokens\":[],\"error\":null}\n");
    assert_eq!(folder.path().read_dir().unwrap().count(), 4);
}

#[test]
fn a_table_resumes_from_the_records_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let command = |words: &str| batch(folder.path(), "in.csv", CLEAN, "--template {{body}}").words(words);
    command("-o whole.csv").succeeds();
    let whole = std::fs::read(path("whole.csv")).unwrap();
    let first_record = command("").succeeds().stdout.split_inclusive('\n').next().unwrap().to_owned();
    std::fs::write(path("out.csv"), &whole[..whole.len() - 3]).unwrap();
    command("-o out.csv --resume").fails(1, "out.csv.partial has been removed");
    std::fs::write(path("out.csv.partial"), first_record).unwrap();
    command("-o out.csv --resume --temp 2").fails(1, "temp was 0.8");
    command("-o out.csv --resume --continuation a").fails(1, "continuations was []");
    command("-o out.csv --resume --fields text").fails(1, "other --fields");
    command("-o out.csv --resume").notes("resuming after 1 rows");
    assert_eq!(std::fs::read(path("out.csv")).unwrap(), whole);
    assert!(!path("out.csv.partial").exists());
}

#[test]
fn other_libraries_keys_mean_what_they_mean_there() {
    let schema = json!({"enum": [1, 2]});
    let pairs = [
        (json!({"max_tokens": 2, "temperature": 0}), json!({"n_predict": 2, "temp": 0})),
        (json!({"max_new_tokens": 3, "do_sample": false, "temperature": 2}), json!({"n_predict": 3, "temp": 0})),
        (json!({"max_completion_tokens": 3, "do_sample": true}), json!({"n_predict": 3, "temp": 1})),
        (
            json!({"repetition_penalty": 2, "stop_strings": "e"}),
            json!({"repeat_penalty": 2, "repeat_last_n": -1, "reverse_prompt": "e"}),
        ),
        (
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}),
            json!({"json_schema": schema}),
        ),
        (json!({"response_format": {"type": "json_object"}}), json!({"json_schema": {"type": "object"}})),
    ];
    for (theirs, ours) in pairs {
        let rows = [theirs, ours].map(|mut row| {
            row["prompt"] = "hi".into();
            row["seed"] = 1.into();
            row
        });
        let records = on(tiny::model("llama"), "-n 5").rows(&rows);
        assert_eq!((&records[0]["settings"], bits(&records[0])), (&records[1]["settings"], bits(&records[1])));
    }
}

#[test]
fn keys_that_came_back_under_meta_still_do() {
    let meta = json!({"choices": [1], "target": 1, "label": 1, "expected": 1, "tool": 1, "n": 2,
        "model": "m", "custom_id": 1, "url": "u", "body": {}, "src_lang": "en", "tgt_lang": "de"});
    let mut row = meta.clone();
    row["prompt"] = "hi".into();
    assert_eq!(on(tiny::model("t5"), "-n 1").rows(&[row])[0]["meta"], meta);
}

#[test]
fn parts_tools_and_an_unfinished_message_reach_the_template() {
    let rendered = |mut row: Value| {
        row["chat_template"] = TOOLS_TEMPLATE.into();
        prompt_tokens(row, "")
    };
    let literal = |text: &str| prompt_tokens(json!({"prompt": text}), "");
    let parts = json!([{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]);
    let user = json!({"role": "user", "content": parts});
    assert_eq!(rendered(json!({"messages": [user]})), literal("[user]a b[/][assistant]"));
    assert_eq!(rendered(json!({"prompt": "q", "tools": [{"f": 1}]})), literal("[{\"f\": 1}][user]q[/][assistant]"));
    let begun = json!([user, {"role": "assistant", "content": "It is "}]);
    assert_eq!(
        rendered(json!({"messages": begun, "continue_final_message": true})),
        literal("[user]a b[/][assistant]It is")
    );

    let rows = |row: Value| to_lines([&row]);
    assert!(
        run("a.jsonl", rows(json!({"messages": begun})), "--chat-template chatml", 0).stderr.contains("runner eval")
    );
    let unused = run("a.jsonl", rows(json!({"prompt": "q", "tools": [{"f": 1}]})), "--chat-template chatml", 0);
    assert!(unused.stderr.contains("no place for tools"), "{}", unused.stderr);
}

#[test]
fn a_line_of_an_openai_batch_gets_a_line_of_its_output() {
    let line = |id: &str, url: &str, body: Value| json!({"custom_id": id, "method": "POST", "url": url, "body": body});
    let messages = json!([{"role": "user", "content": "hi"}]);
    let chat = "/v1/chat/completions";
    let lines = to_lines(&[
        line(
            "a",
            chat,
            json!({"model": "m", "messages": messages, "max_tokens": 3, "temperature": 0, "logprobs": true, "top_logprobs": 2}),
        ),
        line("b", "/v1/completions", json!({"prompt": "hi", "logprobs": 1})),
        line("c", chat, json!({"messages": messages, "n": 2})),
        line("d", "/v1/embeddings", json!({"input": "hi"})),
        line(
            "e",
            chat,
            json!({"messages": messages, "tools": [{"function": {"name": "f", "parameters": {"const": {"x": 1}}}}], "ignore_eos": false, "max_tokens": 99, "tool_choice": "required"}),
        ),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let command = |words: &str| batch(folder.path(), "in.jsonl", &lines, words).flag("--chat-template", TOOLS_TEMPLATE);
    command("-o out.jsonl").exits(3);
    command("-o out.jsonl --resume").fails(3, "resuming after 5 rows");
    let [a, b, c, d, e] = &read_lines(folder.path().join("out.jsonl"))[..] else { panic!("five lines") };
    let solo =
        on(tiny::model("llama"), "-p hi -n 3 --temp 0 --ignore-eos").flag("--chat-template", TOOLS_TEMPLATE).record();
    let choice = |line: &Value| line["response"]["body"]["choices"][0].clone();
    assert_eq!((&a["custom_id"], &a["response"]["status_code"], &a["error"]), (&json!("a"), &json!(200), &Value::Null));
    assert_eq!((&choice(a)["message"]["content"], &choice(a)["finish_reason"]), (&solo["text"], &json!("length")));
    assert_eq!(choice(a)["logprobs"]["content"][2]["top_logprobs"][0]["logprob"], solo["logprobs"][2]);
    assert_eq!(a["response"]["body"]["usage"]["total_tokens"], length(&solo["prompt_tokens"]) + 3);
    assert_eq!(length(&choice(b)["logprobs"]["token_logprobs"]), 4);
    for (failed, cause) in [(c, "n = 2"), (d, "/v1/embeddings")] {
        assert!(
            failed["response"].is_null() && failed["error"]["message"].as_str().unwrap().contains(cause),
            "{failed}"
        );
    }
    assert_eq!(choice(e)["message"]["tool_calls"][0]["function"], json!({"name": "f", "arguments": "{\"x\":1}"}));
}
