//! Constraints, walked at random over a vocabulary of single bytes, and schemas held to an independent validator.

use std::rc::Rc;
use std::sync::LazyLock;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use runner_sampler::{Constraint, ConstraintCompiler, Error, Grammar, Sampler, Settings, gbnf};
use serde_json::{Map, Value, json};

const END: u32 = 256;

fn compile(grammar: Grammar) -> Result<Constraint, Error> {
    static COMPILER: LazyLock<ConstraintCompiler> = LazyLock::new(|| {
        let tokens = (0..=255).map(|byte| (vec![byte], false)).chain([(b"<end>".to_vec(), true)]);
        ConstraintCompiler::new(tokens, false).unwrap()
    });
    COMPILER.compile(&grammar)
}

fn schema(schema: &Value) -> Constraint {
    compile(Grammar::JsonSchema(schema.clone())).unwrap_or_else(|error| panic!("{schema}: {error}"))
}

fn sampler(constraint: &Constraint, temperature: f32, seed: u64) -> Sampler {
    let mut settings = Settings::default();
    settings.temperature = temperature;
    settings.seed = seed;
    settings.end_tokens = vec![END];
    Sampler::new(settings, &[], Some(constraint.clone()), Rc::new(|_| Vec::new()))
}

/// Whether a model that wants exactly `text` gets it.
fn allows(constraint: &Constraint, text: &str) -> bool {
    let mut sampler = sampler(constraint, 0.0, 0);
    text.bytes().map(u32::from).chain([END]).all(|token| {
        let mut logits = [0.0; 257];
        logits[token as usize] = 1.0;
        sampler.choose(&logits, &[]).unwrap() == token && sampler.accept(token).is_ok()
    })
}

/// The output of a model that likes zeros, nines and endings, where limits are tightest; `None` if it ran on.
fn walk(constraint: &Constraint, seed: u64) -> Result<Option<String>, Error> {
    let mut logits = [0.0; 257];
    logits[128..256].fill(-2.0);
    for (bytes, logit) in [(&b"09"[..], 2.0), (b"-.,", 2.5), (b"\"]}", 3.5)] {
        for &byte in bytes.iter() {
            logits[usize::from(byte)] = logit;
        }
    }
    logits[END as usize] = (seed % 5) as f32;
    let mut sampler = sampler(constraint, 1.0, seed);
    let mut text = Vec::new();
    while text.len() < 600 {
        let token = sampler.choose(&logits, &[])?;
        if token == END {
            return Ok(Some(String::from_utf8(text).unwrap()));
        }
        sampler.accept(token)?;
        text.push(token as u8);
    }
    Ok(None)
}

fn validator(schema: &Value) -> impl Fn(&Value) -> bool + use<> {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).is_ok()
}

/// Holds `walks` outputs to the validator, and returns how many finished.
fn hold(schema: &Value, constraint: &Constraint, walks: u64) -> usize {
    let is_valid = validator(schema);
    let mut finished = 0;
    for seed in 0..walks {
        if let Some(text) = walk(constraint, seed).unwrap_or_else(|error| panic!("{schema}: {error}")) {
            // The validator reads numbers as `f64`, which rounds these before they are divided, or cannot hold them.
            let most_digits = if schema.to_string().contains("multipleOf") { 13 } else { 100 };
            if text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > most_digits) {
                continue;
            }
            let value = match serde_json::from_str(&text) {
                Err(error) if error.to_string().starts_with("number out of range") => continue,
                parsed => parsed.unwrap_or_else(|error| panic!("{schema} gave {text}: {error}")),
            };
            assert!(is_valid(&value), "{schema} gave {text}");
            finished += 1;
        }
    }
    finished
}

fn random_bound(random: &mut ChaCha8Rng) -> Value {
    match random.random_range(0..5) {
        0 => json!(0),
        1 => json!(random.random_range(-12..12)),
        2 => json!(random.random_range(-120_000..120_000)),
        3 => json!(f64::from(random.random_range(-300..300)) / 100.0),
        _ => json!(f64::from(random.random_range(-99_999..99_999)) / 1e6),
    }
}

fn random_number(random: &mut ChaCha8Rng) -> Value {
    let mut schema = json!({"type": *["integer", "number"].choose(random).unwrap()});
    for keywords in [["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]] {
        if random.random_bool(0.75) {
            schema[*keywords.choose(random).unwrap()] = random_bound(random);
        }
    }
    schema
}

fn random_schema(random: &mut ChaCha8Rng, depth: usize) -> Value {
    let mut constants = [json!(1), json!(1.0), json!(-2.5), json!("a"), json!("é\"\n"), json!(null), json!(true)];
    constants.shuffle(random);
    let inner = |random: &mut ChaCha8Rng| random_schema(random, depth - 1);
    let limited = |mut schema: Value, keywords: &[&str], random: &mut ChaCha8Rng| {
        for keyword in keywords.iter().filter(|_| random.random_bool(0.3)).collect::<Vec<_>>() {
            schema[*keyword] = json!(random.random_range(0..4));
        }
        schema
    };
    match random.random_range(0..if depth == 0 { 6 } else { 14 }) {
        0 => random_number(random),
        1 => {
            let mut schema = random_number(random);
            // Steps that binary fractions hold exactly, because validators divide.
            schema["multipleOf"] = [json!(2), json!(7), json!(0.25), json!(100)].choose(random).unwrap().clone();
            schema
        }
        2 => json!({"enum": constants[..random.random_range(1..5)]}),
        3 => limited(json!({"type": "string"}), &["minLength", "maxLength"], random),
        4 => json!({"type": ["string", "null"], "pattern": *["^a", "^[0-9]{2}$", "9"].choose(random).unwrap()}),
        5 => json!({"const": {"a": constants[..2], "b": constants[2]}}),
        6 => limited(json!({"type": "array", "items": inner(random)}), &["minItems", "maxItems"], random),
        7 => limited(
            json!({"prefixItems": [inner(random), inner(random)], "items": inner(random)}),
            &["minItems"],
            random,
        ),
        8 => {
            let set = json!({"type": "array", "items": {"enum": constants[..4]}, "uniqueItems": true});
            limited(set, &["minItems", "maxItems"], random)
        }
        9 | 10 => {
            let mut names = ["a", "b", "", "0"];
            names.shuffle(random);
            let properties: Map<_, _> = names[..3].iter().map(|&name| (name.into(), inner(random))).collect();
            let mut schema = json!({"type": "object", "properties": properties});
            schema["required"] = json!(names[random.random_range(1..4)..][..1]);
            match random.random_range(0..5) {
                0 => schema["additionalProperties"] = inner(random),
                1 => schema["patternProperties"] = json!({"^[09]": inner(random)}),
                2 => schema["propertyNames"] = json!({"maxLength": 1}),
                _ => return limited(schema, &["minProperties", "maxProperties"], random),
            }
            schema
        }
        kind => json!({["anyOf", "oneOf", "allOf"][kind - 11]: [inner(random), inner(random)]}),
    }
}

#[test]
fn outputs_of_random_schemas_are_valid() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut finished = 0;
    for round in 0..1500 {
        let schema = random_schema(&mut random, round % 4);
        match compile(Grammar::JsonSchema(schema.clone())) {
            Ok(constraint) => finished += hold(&schema, &constraint, 10),
            Err(error) => {
                let causes = ["no JSON value is valid", "of a `oneOf`", "`uniqueItems`"];
                assert!(causes.iter().any(|cause| error.to_string().contains(cause)), "{schema}: {error}");
            }
        }
    }
    assert!(finished > 8000, "{finished}");
}

#[test]
fn a_range_allows_exactly_the_numbers_inside_it() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..300 {
        let schema = random_number(&mut random);
        let is_valid = validator(&schema);
        let constraint = compile(Grammar::JsonSchema(schema.clone()));
        let mut numbers: Vec<f64> = (0..10).map(|_| random_bound(&mut random).as_f64().unwrap()).collect();
        for bound in schema.as_object().unwrap().values().filter_map(Value::as_f64) {
            numbers.extend([bound, bound.next_up(), bound.next_down(), bound.ceil(), bound.floor(), bound * 10.0]);
        }
        for number in numbers {
            let text = (number + 0.0).to_string();
            let is_allowed = constraint.as_ref().is_ok_and(|constraint| allows(constraint, &text));
            assert_eq!(is_allowed, is_valid(&json!(number)), "{schema} and {text}");
        }
    }
}

#[test]
fn large_integers_keep_every_digit() {
    let constant = schema(&json!({"properties": {"id": {"const": 1234567890123456789i64}}}));
    assert!(
        allows(&constant, r#"{"id": 1234567890123456789}"#) && !allows(&constant, r#"{"id": 1234567890123456768}"#)
    );
    let int64 = schema(&json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}));
    for (inside, outside) in [(i64::MIN, -1), (i64::MAX, 1)].map(|(end, step)| (end, i128::from(end) + step)) {
        assert!(allows(&int64, &inside.to_string()) && !allows(&int64, &outside.to_string()));
    }
}

#[test]
fn what_pydantic_writes_is_followed() {
    let pet = |kind: &str| json!({"type": "object", "properties": {"kind": {"const": kind}}, "required": ["kind"]});
    let only = |name: &str| json!({"type": "object", "properties": {name: {"type": "null"}}, "required": [name]});
    let many: Vec<_> = (0..40).collect();
    let cases = [
        (json!({"items": {"enum": ["a", "b"]}, "uniqueItems": true}), r#"["b", "a"]"#, r#"["a", "a"]"#),
        (json!({"items": {"enum": many}, "uniqueItems": true}), "[3, 31]", "[3, 3]"),
        (json!({"propertyNames": {"enum": ["a", "b"]}}), r#"{"b": 1}"#, r#"{"c": 1}"#),
        (json!({"propertyNames": {"pattern": "^x"}}), r#"{"xy": 1}"#, r#"{"y": 1}"#),
        (json!({"type": "string", "format": "path"}), r#""/tmp""#, "1"),
        (json!({"type": "string", "format": "date"}), r#""2026-12-26""#, r#""2026-13-01""#),
        (json!({"type": "number", "multipleOf": 0.01, "exclusiveMinimum": 0}), "19.99", "0"),
        (json!({"oneOf": [only("a"), only("b")]}), r#"{"b": null}"#, r#"{"a": null, "b": null}"#),
        (only("a"), r#"{"a":null}"#, r#"{"a": null, "b": 1}"#),
        (json!({"properties": {"a": {"const": 1}}, "additionalProperties": true}), r#"{"ab": 2}"#, r#"{"a": 2}"#),
        (
            json!({"oneOf": [{"$ref": "#/$defs/A%20cat"}, {"$ref": "#/$defs/Dog"}], "discriminator": {"propertyName": "kind"},
                "$defs": {"A cat": pet("cat"), "Dog": pet("dog")}}),
            r#"{"kind": "dog"}"#,
            r#"{"kind": "cow"}"#,
        ),
        (
            json!({"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}),
            r#"{"next": {"next": null}}"#,
            r#"{"next": 1}"#,
        ),
    ];
    for (case, good, bad) in cases {
        let constraint = schema(&case);
        assert!(allows(&constraint, good) && !allows(&constraint, bad), "{case}");
        assert!(case["multipleOf"].is_number() || hold(&case, &constraint, 20) > 10, "{case}");
    }
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    let link = |index: usize| (format!("d{index}"), json!({"items": {"$ref": format!("#/$defs/d{}", index + 1)}}));
    let many: Map<_, _> = (0..12_000).map(|index| (format!("p{index}"), json!({"type": "integer"}))).collect();
    let choices = vec![json!({"anyOf": [{"minimum": 1}, {"maximum": 9}]}); 40];
    let cases = [
        (json!({"not": {"const": 1}}), "`not`"),
        (json!({"items": {"type": "string"}, "uniqueItems": true}), "`uniqueItems`"),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "branch 1 and branch 2"),
        (json!({"const": 1e30}), "too large to be read exactly"),
        (json!({"type": "integer", "minimum": 0.2, "maximum": 0.8}), "no JSON value"),
        (json!({"minimum": "1"}), "`minimum` must be a number"),
        (json!({"$ref": "https://example.com/schema"}), "not a path inside"),
        (json!({"anyOf": [{"$ref": "#"}]}), "nest more than"),
        (json!({"$ref": "#/$defs/d0", "$defs": (0..3000).map(link).collect::<Map<_, _>>()}), "nest more than"),
        (json!({"properties": many}), "too large"),
        (json!({"type": "null", "allOf": choices}), "too many combinations"),
    ];
    for (case, cause) in cases {
        let error = compile(Grammar::JsonSchema(case)).err().unwrap().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_long_chain_of_rules_needs_no_stack_of_the_caller() {
    let links: String = (0..9000).map(|index| format!("r{index} ::= \"a\" r{}\n", index + 1)).collect();
    let constraint = compile(Grammar::Gbnf(format!("root ::= r0\n{links}r9000 ::= \"b\""))).unwrap();
    assert!(!allows(&constraint, "aab"));
}

#[test]
fn right_recursion_keeps_its_meaning_without_recursing() {
    type Meaning = fn(&str) -> bool;
    let cases: [(&str, Meaning); 4] = [
        (r#"root ::= [ab] root | """#, |text| !text.contains('c')),
        (r#"root ::= "a" ("b" root | "c")?"#, |text| ["a", "ac"].contains(&text.trim_start_matches("ab"))),
        ("root ::= \"a\" odd | [bc] root | \"\"\nodd ::= \"a\" root | [bc] odd", |text| {
            text.matches('a').count() % 2 == 0
        }),
        (r#"root ::= ("a" root "b" root)?"#, |text| {
            (0..3).fold(text.to_owned(), |text, _| text.replace("ab", "")).is_empty()
        }),
    ];
    for (grammar, meaning) in cases {
        let constraint = compile(Grammar::Gbnf(grammar.into())).unwrap();
        let mut texts = vec![String::new()];
        for _ in 0..=6 {
            for text in &texts {
                assert_eq!(allows(&constraint, text), meaning(text), "{grammar} and {text:?}");
            }
            texts = texts.iter().flat_map(|text| ["a", "b", "c"].map(|letter| format!("{text}{letter}"))).collect();
        }
    }
    // Capitals are one lexeme, which has no stack to grow.
    assert!(gbnf::to_lark(cases[0].0).unwrap().starts_with("start: RULE"));
}
