//! A running `runner serve`, and a client for it that is as plain as HTTP allows.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::Runner;

pub const CHAT: &str = "/v1/chat/completions";
pub const TEXT: &str = "/v1/completions";

pub struct Served {
    pub child: Child,
    pub address: String,
    log: Option<JoinHandle<String>>,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Reply {
    pub fn read(mut connection: TcpStream) -> Self {
        let mut text = String::new();
        connection.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    #[track_caller]
    pub fn json(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The chunks of a stream that has ended as it should.
    #[track_caller]
    pub fn chunks(self) -> Vec<Value> {
        let data = self.body.strip_suffix("data: [DONE]\n\n").expect(&self.body);
        data.split_terminator("\n\n").map(|event| serde_json::from_str(&event["data: ".len()..]).unwrap()).collect()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, cause: &str) {
        let error: Value = serde_json::from_str(&self.body).expect(&self.body);
        let message = error["error"]["message"].as_str().expect(&self.body);
        assert!(self.status == status && message.contains(cause), "{} {message}", self.status);
    }
}

impl Served {
    pub fn start(command: Runner) -> Self {
        let mut child = command.words("--port 0").command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut log = String::new();
        while !log.contains("listening on") {
            assert!(stderr.read_line(&mut log).unwrap() > 0, "{log}");
        }
        let address = log.trim().rsplit("http://").next().unwrap().into();
        let log = std::thread::spawn(move || stderr.read_to_string(&mut log).map(|_| log).unwrap());
        Self { child, address, log: Some(log) }
    }

    pub fn connect(&self, bytes: &str) -> TcpStream {
        let mut connection = TcpStream::connect(&self.address).unwrap();
        connection.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        connection.write_all(bytes.as_bytes()).unwrap();
        connection
    }

    /// In HTTP/1.0, the reply is all that comes until the connection closes. Each of `headers` ends with CRLF.
    pub fn begin(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        self.connect(&format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn get(&self, path: &str, headers: &str) -> Reply {
        Reply::read(self.begin(&format!("GET {path}"), headers, ""))
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        Reply::read(self.begin(&format!("POST {path}"), "", &body.to_string()))
    }

    /// Waits until `/metrics` has this line.
    #[track_caller]
    pub fn await_metric(&self, line: &str) {
        for _ in 0..6000 {
            if self.get("/metrics", "").body.lines().any(|known| known == line) {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("{line} is not in {}", self.get("/metrics", "").body);
    }

    /// Ends it with SIGTERM, and gives its log.
    pub fn stop(mut self) -> String {
        super::signal(&self.child, Signal::TERM);
        assert!(self.child.wait().unwrap().success());
        self.log.take().unwrap().join().unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
