//! Files as people really save them.

use crate::common::*;

/// The same text with a byte-order mark, without its final newline, with CRLF, and as PowerShell's UTF-16.
fn variants(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |order: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(order).collect();
    [
        format!("\u{feff}{text}").into(),
        text.trim_end().into(),
        windows[3..].into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
    ]
}

fn with_file<T>(name: &str, bytes: &[u8], run: impl Fn(&std::path::Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    run(&folder.path().join(name))
}

#[test]
fn prompt_files() {
    let tokens = |bytes: &[u8]| {
        with_file("p.txt", bytes, |path| {
            on(tiny::model("llama"), "-n 0").flag("-f", path).record()["prompt_tokens"].take()
        })
    };
    let clean = on(tiny::model("llama"), r"-n 0 --no-escape -p café\n").record()["prompt_tokens"].take();
    variants("café\\n\n").iter().for_each(|variant| assert_eq!(tokens(variant), clean));
    assert_eq!(on(tiny::model("llama"), "-n 0").stdin("café\\n\n").record()["prompt_tokens"], clean);
    assert_eq!(length(&tokens(b"a\r\nb\n\n")), 5);
    with_file("p.txt", b"ok\ncaf\xe9", |path| {
        on(tiny::model("llama"), "").flag("-f", path).fails(1, "not valid UTF-8 at line 2, byte 6")
    });
}

#[test]
fn batch_files() {
    for (name, text) in [("in.jsonl", "{\"prompt\": \"café\"}\n{\"prompt\": \"b\"}\n"), ("in.txt", "café\nb\n")] {
        let outputs = |bytes: &[u8]| {
            let ran =
                with_file(name, bytes, |path| on(tiny::model("llama"), "-n 4 -s 1").flag("--batch", path).succeeds());
            json_lines(&ran.stdout)
                .iter()
                .map(|record| [record["prompt_tokens"].clone(), record["tokens"].clone()])
                .collect::<Vec<_>>()
        };
        let clean = outputs(text.as_bytes());
        let spaced = format!("\n{}", text.replace('\n', "\n \n")).into_bytes();
        assert_eq!(clean.len(), 2);
        variants(text).iter().chain([&spaced]).for_each(|variant| assert_eq!(outputs(variant), clean, "{name}"));
    }
    on(tiny::model("llama"), "--batch -").stdin("[{\"prompt\": \"a\"},").fails(1, "not a valid JSON array");
    on(tiny::model("llama"), "--batch -")
        .words("-n 1")
        .stdin("x".repeat(17 << 20) + "\n\0\n{\"prompt\": \"a\"}")
        .fails(3, "2 of 3 rows failed");
}

#[test]
fn suites() {
    let model = serde_json::json!(tiny::model("llama"));
    let text = format!(
        "version = 1\nmodel = {model}\n[[case]]\nname = \"é\"\nprompt = \"\"\"\na\nb\"\"\"\nn_predict = 8\nexpect.logprobs = []\n"
    );
    let recorded = with_file("s.toml", text.as_bytes(), |path| {
        runner("check --update").arg(path).succeeds();
        std::fs::read_to_string(path).unwrap()
    });
    for variant in variants(&recorded) {
        with_file("s.toml", &variant, |path| runner("check").arg(path).succeeds());
    }
}

#[test]
fn paths_with_spaces_colons_commas_and_other_scripts() {
    let adapter = converted(tiny::folder("llama-lora"), "f32", Some(&tiny::model("llama")));
    let start = || on(tiny::model("llama"), "-p hi -n 4 -s 1");
    let expected = start().flag("--lora-scaled", &adapter).arg("0.5").record();
    with_file("my 模型: a,b:2", &std::fs::read(&adapter).unwrap(), |path| {
        assert_eq!(bits(&start().flag("--lora-scaled", path).arg("0.5").record()), bits(&expected));
        assert_eq!(bits(&start().flag("--lora-scaled", format!("{}:0.5", path.display())).record()), bits(&expected));
        start().flag("--lora", path).succeeds();
    });
}

#[test]
fn one_word_of_a_megabyte_is_tokenized() {
    for name in ["llama", "mistral", "t5"] {
        let ran = runner("tokenize --ids").flag("-m", tiny::model(name)).stdin("there".repeat(200_000)).succeeds();
        assert!((200_000..1_000_000).contains(&length(&json_lines(&ran.stdout)[0])), "{name}");
    }
}
