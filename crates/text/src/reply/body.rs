//! The content parsers of a `response_template`: from the text between two delimiters to a value.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::arguments::Typing;
use super::delimiter::Delimiter;
use super::literal::{self, Cursor, Dialect, OPEN, PENDING, PYTHON};

/// A closing tag that has begun is at most this long.
const LONGEST_TAG: usize = 32;

pub(super) enum Parser {
    Text { strips: bool },
    Number,
    Bool,
    Json { dialect: Dialect, allows_text: bool },
    Tags(Box<Tags>),
    Lines { line_separator: String, key_separator: String, value: Option<Box<Parser>> },
    PythonCalls,
}

pub(super) struct Tags {
    pattern: Delimiter,
    value: Option<Parser>,
    /// A group of the pattern, and the parser of the value for each text that it may have.
    value_by: Option<(String, Vec<(String, Parser)>)>,
    merges_duplicates: bool,
}

/// A body that is not malformed so far.
pub(super) struct Parsed {
    pub value: Value,
    /// Whether the text ends inside the value.
    pub is_unfinished: bool,
    /// The bytes that the value takes, if its syntax shows where it ends.
    pub length: Option<usize>,
    /// Whether it has text between its tags or its lines that belongs to none of them.
    pub has_junk: bool,
}

impl Parsed {
    fn whole(value: Value) -> Self {
        Self { value, is_unfinished: false, length: None, has_junk: false }
    }
}

impl Parser {
    pub fn new(name: &str, arguments: &Value) -> Result<Self, String> {
        let nested = |given: &Value| Self::new(given["name"].as_str().unwrap_or("text"), &given["args"]);
        let value = || arguments.get("value_parser").filter(|given| !given.is_null()).map(nested).transpose();
        let text = |key: &str, usual: &str| arguments[key].as_str().unwrap_or(usual).to_owned();
        Ok(match name {
            "text" => Self::Text { strips: arguments["strip"] != false },
            "int" | "float" => Self::Number,
            "bool" => Self::Bool,
            "json" => Self::Json {
                dialect: Option::deserialize(arguments).map_err(|error| error.to_string())?.unwrap_or_default(),
                allows_text: arguments["allow_non_json"] == true,
            },
            "xml-inline" => {
                let pattern = Delimiter::of_pattern(&text("tag_pattern", ""))?;
                if pattern.group_names().all(|name| name != "key") {
                    return Err("xml-inline needs a tag_pattern with a group called key".into());
                }
                let by = &arguments["value_parser_by"];
                let parsers = by["parsers"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(key, given)| Ok((key.clone(), nested(given)?)));
                let value_by =
                    by["group"].as_str().map(String::from).zip(Some(parsers.collect::<Result<_, String>>()?));
                Self::Tags(
                    Tags {
                        pattern,
                        value: value()?,
                        value_by,
                        merges_duplicates: arguments["merge_duplicates"] == true,
                    }
                    .into(),
                )
            }
            "kv-lines" => Self::Lines {
                line_separator: text("line_sep", "\n"),
                key_separator: text("kv_sep", ":"),
                value: value()?.map(Box::new),
            },
            "python-call-list" => Self::PythonCalls,
            _ => return Err(format!("the content parser {name:?} is not known")),
        })
    }

    pub fn typing(&self) -> Typing {
        match self {
            Self::Json { .. } | Self::PythonCalls => Typing::Typed,
            Self::Tags(tags) if tags.value_by.is_some() => Typing::Stated,
            _ => Typing::Untyped,
        }
    }

    /// `None` if `text` is malformed, however it goes on.
    pub fn parse(&self, text: &str, may_grow: bool) -> Option<Parsed> {
        let with_cursor = |dialect, read: fn(&mut Cursor) -> Option<Value>| {
            let mut cursor = Cursor::new(text, dialect, may_grow);
            let value = read(&mut cursor)?;
            let length = (!cursor.is_unfinished).then_some(text.len() - cursor.rest.len());
            Some(Parsed { value, is_unfinished: cursor.is_unfinished, length, has_junk: false })
        };
        match self {
            Self::Json { dialect, allows_text: false } => with_cursor(dialect, |cursor| cursor.value(0)),
            Self::PythonCalls => with_cursor(&PYTHON, |cursor| cursor.calls()),
            Self::Tags(tags) => tags.parse(text, may_grow),
            _ if may_grow => Some(Parsed { is_unfinished: true, ..Parsed::whole(PENDING.to_string().into()) }),
            _ => self.parse_whole(text).map(Parsed::whole),
        }
    }

    fn parse_whole(&self, text: &str) -> Option<Value> {
        match self {
            Self::Text { strips } => Some(if *strips { text.trim() } else { text }.into()),
            Self::Number => literal::parse(text, &PYTHON).filter(Value::is_number),
            Self::Bool => Some(["true", "1"].contains(&text.trim().to_lowercase().as_str()).into()),
            Self::Json { dialect, allows_text } => {
                literal::parse(text, dialect).or(allows_text.then(|| text.trim().into()))
            }
            Self::Lines { line_separator, key_separator, value } => {
                let pairs = text.split(line_separator).filter_map(|line| line.split_once(key_separator));
                let entry =
                    |(key, text): (&str, &str)| Some((key.trim().into(), parse_value(value.as_deref(), text.trim())?));
                pairs.map(entry).collect::<Option<Map<_, _>>>().map(Value::Object)
            }
            Self::Tags(_) | Self::PythonCalls => {
                self.parse(text, false).filter(|parsed| !parsed.is_unfinished).map(|parsed| parsed.value)
            }
        }
    }
}

fn parse_value(parser: Option<&Parser>, text: &str) -> Option<Value> {
    parser.map_or_else(|| Some(text.into()), |parser| parser.parse_whole(text))
}

impl Tags {
    fn parse(&self, text: &str, may_grow: bool) -> Option<Parsed> {
        let mut fields = Map::new();
        let mut merged = Vec::new();
        let mut end = 0;
        let mut has_junk = false;
        while let Some(tag) = self.pattern.find(text, end) {
            let Some(span) = tag.get(0).filter(|span| span.end() > end) else { break };
            has_junk |= !text[end..span.start()].trim().is_empty();
            end = span.end();
            let key = tag.name("key")?.as_str();
            let value = parse_value(self.parser_for(&tag), tag.name("value").map_or("", |value| value.as_str()))?;
            match fields.get_mut(key).filter(|_| self.merges_duplicates) {
                Some(Value::Array(values)) if merged.contains(&key) => values.push(value),
                Some(first) => {
                    *first = vec![first.take(), value].into();
                    merged.push(key);
                }
                None => _ = fields.insert(key.into(), value),
            }
        }
        let open = self.open_tag(&text[end..]);
        has_junk |= open.is_none() && !may_grow && !text[end..].trim().is_empty();
        let is_unfinished = may_grow || open.is_some();
        if is_unfinished {
            let (key, value) =
                open.filter(|(key, _)| !fields.contains_key(key)).unwrap_or((PENDING.into(), Value::Null));
            fields.insert(key, value);
        }
        Some(Parsed { value: fields.into(), is_unfinished, length: None, has_junk })
    }

    fn parser_for(&self, tag: &fancy_regex::Captures) -> Option<&Parser> {
        let chosen = self.value_by.as_ref().and_then(|(group, parsers)| {
            let wanted = tag.name(group)?.as_str();
            parsers.iter().find(|(known, _)| known == wanted).map(|(_, parser)| parser)
        });
        chosen.or(self.value.as_ref())
    }

    /// The key of the tag that `rest` ends inside of, and what is certain of its value.
    fn open_tag(&self, rest: &str) -> Option<(String, Value)> {
        let ending = self.pattern.ending();
        let closed = format!("{rest}{OPEN}{ending}");
        let tag = self.pattern.find(&closed, 0).filter(|_| !ending.is_empty())?;
        let key = tag.name("key")?.as_str();
        let mut text = tag.name("value")?.as_str().strip_suffix(OPEN)?;
        // The pattern may yet take this end for markup, or drop its white space.
        let tail = text.floor_char_boundary(text.len().saturating_sub(LONGEST_TAG));
        text = text[..text[tail..].find(['<', ']']).map_or(text.len(), |place| tail + place)].trim_end();
        let value = match self.parser_for(&tag) {
            None | Some(Parser::Text { strips: false }) => format!("{text}{OPEN}"),
            Some(Parser::Text { strips: true }) => format!("{}{OPEN}", text.trim_start()),
            Some(_) => PENDING.into(),
        };
        Some((key.into(), value.into()))
    }
}
