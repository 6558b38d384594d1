//! `-hf`, against a mock hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::common::*;

const TOKEN: &str = "hf_secret";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Status(u16),
    Stall,
    CutOff,
    /// With no length, so that the end of the connection looks like the end of the body.
    CutOffQuietly,
    /// To the same path, as a whole URL.
    Redirect,
}

#[derive(Default)]
struct State {
    files: Vec<(String, Vec<u8>)>,
    /// For requests whose first line holds the text: the fault, and how many more times.
    fault: Option<(&'static str, Fault, usize)>,
    requests: Vec<String>,
    /// How many commits have followed the first.
    pushes: usize,
}

struct Hub {
    state: Arc<Mutex<State>>,
    endpoint: String,
    home: tempfile::TempDir,
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let first = lines.first().cloned().unwrap_or_default();
    let mut state = state.lock().unwrap();
    state.requests.push(lines.join("\n"));
    let due = state.fault.as_mut().filter(|(text, _, times)| first.contains(text) && *times > 0);
    let fault = due.map(|(_, fault, times)| {
        *times -= 1;
        *fault
    });
    let commit = format!("{:040x}", state.pushes + 1);
    let siblings: Vec<_> = state.files.iter().map(|(name, _)| json!({"rfilename": name})).collect();
    let listing = json!({"id": "o/r", "sha": commit, "siblings": siblings}).to_string().into_bytes();
    let file = state
        .files
        .iter()
        .find(|(name, _)| first.contains(&format!("/resolve/main/{name} ")))
        .map(|(_, data)| data.clone());
    drop(state);
    if fault == Some(Fault::Redirect) {
        let location = format!("http://{}{}", stream.local_addr()?, first.split(' ').nth(1).unwrap());
        return write!(
            stream,
            "HTTP/1.1 307 X\r\nLocation: {location}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        );
    }
    let (status, mut body) = match (fault, file) {
        (Some(Fault::Status(status)), _) => (status, json!({"error": format!("bad token {TOKEN}")}).to_string().into()),
        (_, Some(file)) => (200, file),
        _ if first.contains("/api/models/o/r") || first.contains("/api/models/ownerless") => (200, listing),
        _ => (404, Vec::new()),
    };
    let length =
        if fault == Some(Fault::CutOffQuietly) { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    let etag = xxhash_rust::xxh3::xxh3_64(&body);
    let is_unchanged = lines.iter().any(|line| line.eq_ignore_ascii_case(&format!("if-none-match: \"{etag:x}\"")));
    let status = if is_unchanged { 304 } else { status };
    write!(
        stream,
        "HTTP/1.1 {status} X\r\n{length}ETag: \"{etag:x}\"\r\nX-Repo-Commit: {commit}\r\nConnection: close\r\n\r\n"
    )?;
    if matches!(fault, Some(Fault::Stall | Fault::CutOff | Fault::CutOffQuietly)) {
        body.truncate(body.len() / 2);
    }
    stream.write_all(if first.starts_with("HEAD") { &[] } else { &body })?;
    if fault == Some(Fault::Stall) {
        std::io::copy(&mut stream, &mut std::io::sink())?;
    }
    Ok(())
}

impl Hub {
    fn serving(files: Vec<(String, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let hub = Self {
            state: state.clone(),
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            home: tempfile::tempdir().unwrap(),
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        hub
    }

    fn with_folder(folder: &Path) -> Self {
        let file =
            |entry: std::fs::DirEntry| (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap());
        Self::serving(folder.read_dir().unwrap().flatten().map(file).collect())
    }

    fn with_gguf(names: &[(&str, &str)]) -> Self {
        Self::serving(
            names.iter().map(|&(name, model)| (name.into(), std::fs::read(tiny::model(model)).unwrap())).collect(),
        )
    }

    fn run(&self, words: &str) -> Runner {
        let mut runner = runner(words)
            .words("-p hi -n 4 -s 1")
            .env("HF_ENDPOINT", &self.endpoint)
            .env("HF_HOME", self.home.path())
            .env("HF_TOKEN", TOKEN);
        runner.command.env_remove("HF_HUB_OFFLINE").env_remove("HF_HUB_CACHE");
        runner
    }

    fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }
}

fn local(name: &str) -> serde_json::Value {
    on(tiny::model(name), "-p hi -n 4 -s 1").record()
}

#[test]
fn safetensors_are_converted_once_and_then_work_offline() {
    let hub = Hub::with_folder(&tiny::folder("qwen2"));
    hub.run("-hf o/r").env("HF_HUB_OFFLINE", "1").fails(1, "not in the cache");
    assert!(hub.requests().is_empty());
    let racers = [0, 1].map(|_| hub.run("-hf o/r:f32").command.spawn().unwrap());
    assert!(racers.into_iter().all(|racer| racer.wait_with_output().unwrap().status.success()));
    assert!(hub.requests().iter().all(|request| request.contains(&format!("Bearer {TOKEN}"))));
    assert_eq!(bits(&hub.run("-hf o/r:f32").record()), bits(&local("qwen2")));
    assert_eq!(hub.requests().len(), 1);
    assert_eq!(bits(&hub.run("-hf o/r").env("HF_HUB_OFFLINE", "1").record()), bits(&local("qwen2")));
    hub.run("-hf o/r:q8_0").env("HF_HUB_OFFLINE", "1").notes("Q8_0");
    assert!(hub.requests().is_empty());
    hub.state.lock().unwrap().fault = Some(("GET", Fault::Status(503), 99));
    hub.run("-hf o/r").notes("using the cached copy");
}

#[test]
fn shards_are_fetched_under_either_kind_of_name() {
    for shard in ["model-00001-of-00001.safetensors", "model.safetensors-00001-of-00001.safetensors"] {
        let folder = tiny::edited("qwen2", "config.json", json!({}));
        std::fs::rename(folder.path().join("model.safetensors"), folder.path().join(shard)).unwrap();
        let places: serde_json::Map<_, _> =
            tiny::tensors("qwen2").into_iter().map(|(name, ..)| (name, json!(shard))).collect();
        let index = json!({"weight_map": places}).to_string();
        std::fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
        assert_eq!(bits(&Hub::with_folder(folder.path()).run("-hf o/r:f32").record()), bits(&local("qwen2")));
    }
}

#[test]
fn a_gguf_is_chosen_by_its_type_and_an_adapter_by_its_id() {
    let hub = Hub::with_gguf(&[("m-BF16.gguf", "qwen3"), ("m-F16.gguf", "mistral"), ("m.Q4_K_M.gguf", "qwen2")]);
    assert_eq!(bits(&hub.run("-hf o/r").record()), bits(&local("qwen2")));
    assert_eq!(bits(&hub.run("-hf o/r:f16").record()), bits(&local("mistral")));
    hub.run("-hf o/r:Q2_K").fails(1, "m-BF16.gguf, m-F16.gguf");
    let hub = Hub::with_folder(&tiny::folder("llama-lora"));
    let model = tiny::model("llama");
    let start = || hub.run("").flag("-m", &model);
    assert_eq!(
        bits(&start().words("--lora o/r").record()),
        bits(&start().flag("--lora", tiny::folder("llama-lora")).record())
    );
}

#[test]
fn faults_are_retried_or_named_and_leave_no_bad_entry() {
    let faults = [
        ("/api/", Fault::Status(401), "HF_TOKEN", false),
        ("/api/", Fault::Status(404), "404", false),
        ("/api/", Fault::Status(429), "429", true),
        ("HEAD /o/r/resolve", Fault::Status(502), "502", true),
        ("GET /o/r/resolve", Fault::Status(502), "502", true),
        ("HEAD /o/r/resolve", Fault::Status(404), "404", false),
        ("GET /o/r/resolve", Fault::CutOff, "cut off", true),
        ("GET /o/r/resolve", Fault::CutOffQuietly, "cut off", true),
        ("GET /o/r/resolve", Fault::Stall, "sent nothing for 2 s", false),
    ];
    for (requests, fault, cause, is_retried) in faults {
        let hub = Hub::with_gguf(&[("m.gguf", "qwen2")]);
        hub.state.lock().unwrap().fault = Some((requests, fault, 99));
        let patience = if fault == Fault::Stall { "2" } else { "60" };
        assert!(!hub.run("-hf o/r").env("HF_HUB_DOWNLOAD_TIMEOUT", patience).fails(1, cause).stderr.contains(TOKEN));
        hub.state.lock().unwrap().fault = Some((requests, fault, if is_retried { 2 } else { 0 }));
        assert_eq!(bits(&hub.run("-hf o/r").record()), bits(&local("qwen2")), "{cause}");
    }
}

#[test]
fn a_name_cannot_lead_outside_its_folder() {
    for name in ["../../escape.gguf", "/tmp/escape.gguf"] {
        Hub::with_gguf(&[(name, "qwen2")]).run("-hf o/r").fails(1, "outside its folder");
    }
    Hub::serving(Vec::new()).run("-hf ../r").fails(2, "OWNER/REPO");
}

#[test]
fn a_new_commit_is_followed_and_the_old_one_serves_until_it_has_come() {
    let hub = Hub::with_folder(&tiny::folder("qwen2"));
    hub.run("-hf o/r:f32").succeeds();
    hub.state.lock().unwrap().pushes += 1;
    assert_eq!(bits(&hub.run("-hf o/r:f32").record()), bits(&local("qwen2")));

    let newer = std::mem::take(&mut Hub::with_folder(&tiny::folder("qwen3")).state.lock().unwrap().files);
    let fault = Some(("model.safetensors", Fault::Status(403), 99));
    *hub.state.lock().unwrap() = State { files: newer, pushes: 2, fault, ..State::default() };
    hub.run("-hf o/r:f32").fails(1, "403");
    assert_eq!(bits(&hub.run("-hf o/r:f32 --offline").record()), bits(&local("qwen2")));
    hub.state.lock().unwrap().fault = None;
    assert_eq!(bits(&hub.run("-hf o/r:f32").record()), bits(&local("qwen3")));
    assert_eq!(bits(&hub.run("-hf o/r:f32 --offline").record()), bits(&local("qwen3")));
}

#[test]
fn a_redirect_to_a_whole_url_is_followed() {
    for requests in ["/api/", "HEAD /o/r/resolve", "GET /o/r/resolve"] {
        let hub = Hub::with_gguf(&[("m.gguf", "qwen2")]);
        hub.state.lock().unwrap().fault = Some((requests, Fault::Redirect, 1));
        assert_eq!(bits(&hub.run("-hf o/r").record()), bits(&local("qwen2")));
    }
}

#[test]
fn side_files_are_not_taken_for_the_model() {
    for side in ["a.imatrix.gguf", "mmproj-m-Q8_0.gguf", "mtp-m-Q8_0.gguf"] {
        let hub = Hub::with_gguf(&[(side, "qwen3"), ("m-IQ4_XS.gguf", "qwen2")]);
        assert_eq!(bits(&hub.run("-hf o/r").record()), bits(&local("qwen2")), "{side}");
    }
}

#[test]
fn an_adapter_may_name_its_base_without_an_owner() {
    let hub = Hub::with_folder(&tiny::folder("llama"));
    let adapter = tiny::edited("llama-lora", "adapter_config.json", json!({"base_model_name_or_path": "ownerless"}));
    let expected = hub.run("").flag("-m", tiny::model("llama")).flag("--lora", adapter.path()).record();
    assert_eq!(bits(&hub.run("").flag("--lora", adapter.path()).record()), bits(&expected));
}

#[test]
fn an_unknown_architecture_is_refused_before_its_weights_are_fetched() {
    let hub = Hub::with_folder(tiny::edited("qwen2", "config.json", json!({"model_type": "dinov2"})).path());
    hub.run("-hf o/r").fails(1, "dinov2");
    assert!(hub.requests().iter().all(|request| !request.contains("safetensors")));
}

#[test]
fn the_caches_variables_are_expanded_as_python_expands_them() {
    for (name, value) in [("HF_HOME", "~/hf"), ("HF_HUB_CACHE", "$HOME/hf"), ("HF_HUB_CACHE", "${HOME}/hf")] {
        let hub = Hub::with_gguf(&[("m.gguf", "qwen2")]);
        hub.run("-hf o/r").env("HOME", hub.home.path()).env(name, value).succeeds();
        assert!(hub.home.path().join("hf").is_dir(), "{name}={value}");
    }
}
