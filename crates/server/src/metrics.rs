//! What `/metrics` shows.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    pub queued: Gauge,
    pub running: Gauge,
    prompt_tokens: Family<Labels, Counter>,
    cached_tokens: Family<Labels, Counter>,
    generated_tokens: Family<Labels, Counter>,
    first_token: Family<Labels, Histogram, fn() -> Histogram>,
}

/// One adapter's series.
#[derive(Clone)]
pub(crate) struct Series {
    pub prompt_tokens: Counter,
    pub cached_tokens: Counter,
    pub generated_tokens: Counter,
    pub first_token: Histogram,
}

/// The library writes a label's value as it is.
fn labels_of(adapter: &str) -> Labels {
    vec![("adapter", adapter.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))]
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("runner"),
            requests: Family::default(),
            queued: Gauge::default(),
            running: Gauge::default(),
            prompt_tokens: Family::default(),
            cached_tokens: Family::default(),
            generated_tokens: Family::default(),
            first_token: Family::new_with_constructor(|| Histogram::new(exponential_buckets(1.0 / 64.0, 2.0, 14))),
        };
        let registry = &mut metrics.registry;
        registry.register("requests", "Requests that have ended", metrics.requests.clone());
        registry.register("queued_rows", "Choices that wait for their first token", metrics.queued.clone());
        registry.register("running_rows", "Choices that are being generated", metrics.running.clone());
        registry.register("prompt_tokens", "Tokens of prompts", metrics.prompt_tokens.clone());
        registry.register("cached_tokens", "Tokens of prompts that were cache hits", metrics.cached_tokens.clone());
        registry.register("generated_tokens", "Tokens that were generated", metrics.generated_tokens.clone());
        registry.register(
            "time_to_first_token_seconds",
            "From a request to its first token",
            metrics.first_token.clone(),
        );
        metrics
    }

    pub fn count_request(&self, route: &str, status: u16) {
        self.requests.get_or_create(&vec![("route", route.into()), ("status", status.to_string())]).inc();
    }

    pub fn series_of(&self, adapter: &str) -> Series {
        let labels = labels_of(adapter);
        Series {
            prompt_tokens: self.prompt_tokens.get_or_create(&labels).clone(),
            cached_tokens: self.cached_tokens.get_or_create(&labels).clone(),
            generated_tokens: self.generated_tokens.get_or_create(&labels).clone(),
            first_token: self.first_token.get_or_create(&labels).clone(),
        }
    }

    pub fn forget(&self, adapter: &str) {
        let labels = labels_of(adapter);
        for family in [&self.prompt_tokens, &self.cached_tokens, &self.generated_tokens] {
            family.remove(&labels);
        }
        self.first_token.remove(&labels);
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        encode(&mut text, &self.registry).expect("writing to memory cannot fail");
        text
    }
}
