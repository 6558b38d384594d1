//! `convert --calibration` and `--imatrix`.

use std::path::{Path, PathBuf};

use gguf::Gguf;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::common::*;

/// Rows of a few words each, from the article.
fn rows() -> PathBuf {
    made_once("calibration.jsonl", |path| {
        let article = article();
        let words: Vec<_> = article.split_whitespace().collect();
        let row = |words: &[&str]| json!({"prompt": words[..5].join(" "), "completion": format!(" {}", words[5..].join(" "))});
        std::fs::write(path, to_lines(&Vec::from_iter(words.windows(10).step_by(4).map(row)))).unwrap();
    })
}

fn converting(name: &str, data: impl AsRef<Path>, output: &Path) -> Runner {
    let command = runner("convert --outtype q4_0 --calibration-tokens 1500").arg(tiny::folder(name));
    command.flag("--calibration", data.as_ref()).flag("-o", output)
}

/// What the file says of its own distance from the unquantised model, and of plain rounding's.
fn distances(path: &Path) -> [f32; 2] {
    let file = Gguf::open(path).unwrap();
    let (plain, _) = file.metadata.iter().find(|(key, _)| key.contains("calibration.plain_")).unwrap();
    [plain.replace("plain_", ""), plain.into()].map(|key| file.metadata.get(&key).unwrap().unwrap())
}

#[test]
fn every_kind_of_model_comes_nearer_and_has_the_same_bytes_with_any_threads() {
    let out = tempfile::tempdir().unwrap();
    let [one, two] = ["one.gguf", "two.gguf"].map(|name| out.path().join(name));
    let models = [
        "llama",
        "t5",
        "family-gpt2",
        "family-bart",
        "family-qwen3-moe",
        "family-gemma4-moe",
        "family-qwen35",
        "family-lfm2",
        "head-bert",
        "head-deberta-tags",
        "head-t5-embed",
    ];
    let mut lines = Vec::new();
    for name in models {
        converting(name, rows(), &one).words("-t 1").notes("plain rounding:");
        converting(name, rows(), &two).words("-t 2").succeeds();
        let bytes = std::fs::read(&one).unwrap();
        assert!(bytes == std::fs::read(&two).unwrap(), "{name}");
        let [calibrated, plain] = distances(&one);
        assert!(calibrated < plain, "{name}: {calibrated} is not below {plain}");
        assert!(!String::from_utf8_lossy(&bytes).contains(&article()[..20]));
        on(&one, "-p Once").words(if name.starts_with("head") { "" } else { "-n 2" }).succeeds();
        let file = Gguf::open(&one).unwrap();
        let hashes: Vec<_> = file.tensors().iter().flat_map(|tensor| xxh3_64(tensor.data()).to_le_bytes()).collect();
        lines.push(format!("{name} {:016x}", xxh3_64(&hashes)));
    }
    crate::golden::hold("golden/calibrated.txt", &lines);
}

#[test]
fn the_written_file_is_as_near_on_unseen_text_as_it_says() {
    let out = tempfile::tempdir().unwrap();
    let [model, text] = ["model.gguf", "text.txt"].map(|name| out.path().join(name));
    std::fs::write(
        &text,
        "The lighthouse keeper counted the ships, and then the fog came in over the road. ".repeat(3),
    )
    .unwrap();
    let divergence = |other: &Path| {
        let command =
            runner("perplexity -c 64 -m").arg(tiny::model("llama")).flag("-f", &text).words("--vs -m").arg(other);
        let stdout = command.succeeds().stdout;
        regex::Regex::new(r"KL[^0-9]*([0-9.]+)").unwrap().captures(&stdout).expect(&stdout)[1].parse::<f64>().unwrap()
    };
    let plain = divergence(&converted(tiny::folder("llama"), "q4_0", None));
    for data in [rows(), "auto".into()] {
        converting("llama", &data, &model).succeeds();
        assert!(divergence(&model) < plain, "{data:?}");
    }
}

#[test]
fn one_repeated_row_is_no_worse_than_plain_rounding() {
    let out = tempfile::tempdir().unwrap();
    let [data, model] = ["rows.jsonl", "model.gguf"].map(|name| out.path().join(name));
    std::fs::write(&data, to_lines(vec![&json!({"prompt": "a a a a"}); 500])).unwrap();
    converting("llama", &data, &model).notes("so the model writes");
    let [calibrated, plain] = distances(&model);
    assert!(calibrated <= plain);
    converting("head-bert", &data, &model).fails(1, "two rows or more");
}

#[test]
fn mistakes_are_found_before_any_work_and_leave_no_file() {
    let out = tempfile::tempdir().unwrap();
    let [data, model] = ["rows.jsonl", "model.gguf"].map(|name| out.path().join(name));
    std::fs::write(&data, to_lines(&[json!({"prompt": "a"}), Value::from(7)])).unwrap();
    converting("llama", &data, &model).fails(1, "line 2");
    converting("head-bert", "auto", &model).fails(1, "cannot write texts");
    let plain = || runner("convert").arg(tiny::folder("llama")).flag("-o", &model);
    plain().words("--outtype f16 --calibration auto").fails(2, "quantised");
    plain().words("--outtype iq2_xs").fails(2, "needs --calibration or --imatrix");
    plain().words("--outtype q4_0").flag("--imatrix", &data).fails(1, "rows.jsonl");
    assert_eq!(out.path().read_dir().unwrap().count(), 1);
}

#[test]
fn an_interrupted_calibration_leaves_no_file() {
    let out = tempfile::tempdir().unwrap();
    let command = runner("convert --outtype q4_0").arg(real(SMOL, "f32")).flag("--calibration", rows());
    let mut child = command.flag("-o", out.path().join("model.gguf")).command.spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_secs(3));
    signal(&child, rustix::process::Signal::INT);
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!(out.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_importance_matrix_spares_the_columns_that_it_names() {
    const MATRIX: &str = "blk.0.attn_q.weight";
    let out = tempfile::tempdir().unwrap();
    let [importance, model] = ["imatrix.dat", "model.gguf"].map(|name| out.path().join(name));
    let decoded = |path: &Path| {
        let tensor = Gguf::open(path).unwrap().tensor(MATRIX).unwrap().clone();
        let mut values = vec![0.0f32; tensor.shape.iter().product()];
        ggml::Codec::of(tensor.kind).unwrap().decode(tensor.data(), &mut values);
        (values, tensor.shape[0] as u32)
    };
    let (exact, width) = decoded(&tiny::model("llama"));
    // llama.cpp's older form: one entry, with its name, its calls and its values.
    let mut bytes = [&1u32.to_le_bytes(), &(MATRIX.len() as u32).to_le_bytes(), MATRIX.as_bytes()].concat();
    bytes.extend([1, width].into_iter().flat_map(u32::to_le_bytes));
    bytes.extend((0..width).flat_map(|column| if column % 32 == 0 { 1e3f32 } else { 1.0 }.to_le_bytes()));
    std::fs::write(&importance, bytes).unwrap();
    let command = runner("convert --outtype q4_0").arg(tiny::folder("llama")).flag("-o", &model);
    command.flag("--imatrix", &importance).notes("are rounded without it");
    let error =
        |path: &Path| -> f32 { decoded(path).0.iter().zip(&exact).step_by(32).map(|(a, b)| (a - b).powi(2)).sum() };
    assert!(2.0 * error(&model) < error(&converted(tiny::folder("llama"), "q4_0", None)));
}

#[test]
fn a_huge_input_of_the_output_matrix_is_balanced() {
    let folder = tempfile::tempdir().unwrap();
    tiny::write("family-gpt2", folder.path());
    let mut tensors = tiny::tensors("family-gpt2");
    // As in GPT-2, a huge input meets a column that is nearly the same for every token.
    for (name, shape, data) in &mut tensors {
        if name.ends_with("ln_f.bias") {
            data[..4].copy_from_slice(&500f32.to_le_bytes());
        }
        for row in data.chunks_mut(4 * shape[shape.len() - 1]).filter(|_| name.ends_with("wte.weight")) {
            let value = f32::from_le_bytes(row[..4].try_into().unwrap());
            row[..4].copy_from_slice(&(0.3 + value / 200.0).to_le_bytes());
        }
    }
    tiny::save(&folder.path().join("model.safetensors"), &tensors);
    let model = folder.path().join("model.gguf");
    let command = runner("convert --outtype q8_0 --calibration-tokens 600").arg(folder.path());
    command.flag("--calibration", rows()).flag("-o", &model).succeeds();
    let [calibrated, plain] = distances(&model);
    assert!(10.0 * calibrated < plain, "{calibrated} and {plain}");
    on(&model, "-p a --embedding").fails(1, "rescaled");
}
