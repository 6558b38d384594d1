#![no_main]

use std::sync::LazyLock;

use sampler::{ConstraintCompiler, Grammar};
use serde_json::{Map, Value, json};

const KEYWORDS: &str = "type const enum anyOf oneOf allOf $ref $defs minimum maximum exclusiveMinimum exclusiveMaximum \
    multipleOf minLength maxLength pattern format items prefixItems additionalItems minItems maxItems uniqueItems \
    properties required additionalProperties patternProperties propertyNames minProperties maxProperties a b";
const WORDS: &str = "object array string number integer boolean null a b ^a ^[a-c]+$ ( date uuid # #/$defs/a #/properties/a";

static COMPILER: LazyLock<ConstraintCompiler> = LazyLock::new(|| {
    ConstraintCompiler::new((0..128).map(|byte| (vec![byte], false)), false).expect("bytes are a vocabulary")
});

fn pick(words: &'static str, byte: u8) -> &'static str {
    words.split_whitespace().cycle().nth(byte.into()).expect("there are words")
}

/// Random bytes are hardly ever JSON, so they choose among the parts that schemas are made of.
fn value(bytes: &mut dyn Iterator<Item = u8>, depth: usize) -> Value {
    let mut next = || bytes.next().unwrap_or(0);
    let (kind, choice) = (next(), next());
    match kind % if depth < 6 { 10 } else { 6 } {
        0 => json!(choice % 2 == 0),
        1 => json!(choice as i8),
        2 => json!([0.1, -2.5, 1e-30, 1e300, 9.3e18, 1e9][usize::from(choice % 6)]),
        3 => Value::Null,
        4 | 5 => json!(pick(WORDS, choice)),
        6 => (0..choice % 4).map(|_| value(bytes, depth + 1)).collect(),
        _ => {
            let entry = |_| (pick(KEYWORDS, bytes.next().unwrap_or(0)).into(), value(bytes, depth + 1));
            (0..choice % 6).map(entry).collect::<Map<_, _>>().into()
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let schema = value(&mut [9].iter().chain(bytes).copied(), 0);
    let _ = COMPILER.compile(&Grammar::JsonSchema(schema));
});
