//! `runner check`.

use std::path::Path;

use crate::common::*;

fn suite(folder: &Path, cases: &str) -> std::path::PathBuf {
    std::fs::copy(tiny::model("llama"), folder.join("m.gguf")).unwrap();
    tiny::write("llama-lora", &folder.join("adapter"));
    let head = "# Top comment\nversion = 1\nmodel = \"m.gguf\"\n\n[settings]\nn_predict = 6 # short\n";
    std::fs::write(folder.join("suite.toml"), format!("{head}{cases}")).unwrap();
    folder.join("suite.toml")
}

#[test]
fn update_records_values_and_keeps_comments() {
    let folder = tempfile::tempdir().unwrap();
    let cases = "\n[[case]]\nname = \"new\"\nprompt = \"hi\"\n\n# Why\n[[case]]\nname = \"old\"\nprompt = \"hi\"\nlora = \"adapter\"\n\
        [case.expect]\ntext = \"wrong\" # kept\nlogprobs = []\ntolerance = 0\n";
    let path = suite(folder.path(), cases);
    let failed = runner("check").arg(&path).fails(3, "2 of 2 cases failed").stdout;
    assert!(failed.contains("expects nothing") && failed.contains("- \"wrong\""), "{failed}");
    assert!(failed.contains("the text is \""), "{failed}");
    let changes = runner("check --update").arg(&path).succeeds().stdout;
    assert!(changes.contains("recorded the text \"") && changes.contains("- \"wrong\""), "{changes}");
    assert!(!runner("check --update").arg(&path).succeeds().stdout.contains("updated"));
    let updated = std::fs::read_to_string(&path).unwrap();
    assert!(
        ["# Top comment", "# short", "# Why", "\" # kept", "expect.tokens = ["]
            .iter()
            .all(|part| updated.contains(part)),
        "{updated}"
    );
    assert!(runner("check").arg(&path).succeeds().stdout.ends_with("2 passed, 0 failed\n"));
    runner("check --no-lora").arg(&path).fails(3, "1 of 2 cases failed");
    runner("check").arg(&path).flag("-m", converted(tiny::folder("llama"), "q4_0", None)).exits(3);
}

#[test]
fn each_kind_of_expectation_passes_and_fails_and_junit_stays_xml() {
    let folder = tempfile::tempdir().unwrap();
    let case = |name: &str, expect: &str| {
        format!("[[case]]\nname = \"{name}\"\nprompt = \"hi\"\nregex = \"42\"\nexpect = {{ {expect} }}\n")
    };
    let cases = [
        case("good", r#"text = "42", contains = "4", regex = '^\d+$', json = true"#),
        case(r"<a & \u0001\u0022b>", r#"contains = ["]]>"], regex = "x", json = false, tokens = [1], logprobs = [0]"#),
        case("broken", r#"text = """#) + "lora = \"absent.gguf\"\n",
    ];
    let ran = runner("check")
        .arg(suite(folder.path(), &cases.concat()))
        .flag("--junit", folder.path().join("out.xml"))
        .exits(3);
    for part in [
        "ok     good",
        "is not in the text",
        "does not match",
        "is valid JSON",
        "tokens differ",
        "log-probabilities",
        "ERROR  broken",
    ] {
        assert!(ran.stdout.contains(part), "{part}: {}", ran.stdout);
    }
    let xml = std::fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(
        xml.contains(r#"tests="3" failures="1" errors="1""#)
            && xml.contains(r#"name="&lt;a &amp; \u{1}&quot;b&gt;""#)
            && !xml.contains("]]>"),
        "{xml}"
    );
}

#[test]
fn lora_replaces_the_adapters_of_every_case() {
    let folder = tempfile::tempdir().unwrap();
    let path =
        suite(folder.path(), "[[case]]\nname = \"a\"\nprompt = \"hi\"\nlora = \"adapter\"\nexpect.logprobs = []\n");
    runner("check --update").arg(&path).succeeds();
    let with = |flag: &str, adapter: &std::ffi::OsStr| runner("check").arg(&path).flag(flag, adapter);
    with("--lora", tiny::folder("llama-lora").as_ref()).succeeds();
    with("--lora", tiny::folder("llama-dora").as_ref()).exits(3);
    with("--lora-scaled", tiny::folder("llama-lora").as_ref()).arg("0.5").exits(3);
    assert!(with("--lora", "absent.gguf".as_ref()).exits(3).stdout.contains("absent.gguf"));
}

#[test]
fn a_wrong_suite_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let case = "[[case]]\nname = \"a\"\nprompt = \"hi\"\n";
    for (cases, cause) in [
        ("", "no [[case]]"),
        (&format!("{case}expect.txet = \"\""), "txet"),
        (&format!("{case}colour = 1"), "colour"),
        (&case.repeat(2), "two cases"),
    ] {
        runner("check").arg(suite(folder.path(), cases)).fails(1, cause);
    }
    std::fs::write(folder.path().join("suite.toml"), "version = 2").unwrap();
    runner("check").arg(folder.path().join("suite.toml")).fails(1, "version 2");
}

#[test]
fn a_case_beats_its_suite_and_a_variable_beats_neither() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("schema.json"), r#"{"const": 1}"#).unwrap();
    let case = "json_schema_file = \"schema.json\"\n[[case]]\nname = \"a\"\nprompt = \"hi\"\nregex = \"2\"\nexpect.text = \"2\"\n";
    runner("check").arg(suite(folder.path(), case)).env("LLAMA_ARG_MODEL", "absent.gguf").succeeds();
}

#[test]
fn a_failure_survives_a_closed_pipe_and_results_never_replace_a_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = suite(folder.path(), "[[case]]\nname = \"a\"\nprompt = \"hi\"\nexpect.text = \"wrong\"\n");
    let closed = std::io::pipe().unwrap().1;
    assert_eq!(runner("check").arg(&path).command.stdout(closed).output().unwrap().status.code(), Some(3));
    runner("check").arg(&path).flag("--junit", folder.path().join("m.gguf")).fails(1, "m.gguf is named for a format");
}
