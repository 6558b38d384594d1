//! Where Jinja in Python differs from minijinja: methods, `str()` and `json.dumps`.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value, filters};

const MAX_DEPTH: usize = 100;

pub(crate) fn error(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub(crate) fn imitate(environment: &mut Environment) {
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&to_str(value)?)?));
    environment.add_filter("string", to_str);
    environment.add_filter("tojson", to_json);
    // Jinja's filters of texts take any value, as `str()` writes it.
    environment.add_filter("upper", |value: &Value| Ok(to_str(value)?.to_uppercase()));
    environment.add_filter("lower", |value: &Value| Ok(to_str(value)?.to_lowercase()));
    environment.add_filter("title", |value: &Value| Ok(filters::title(to_str(value)?.into())));
    environment.add_filter("trim", |value: &Value, characters: Option<&str>| {
        let is_trimmed =
            |character: char| characters.map_or(character.is_whitespace(), |listed| listed.contains(character));
        Ok(to_str(value)?.trim_matches(is_trimmed).to_owned())
    });
    environment.add_filter("replace", |value: &Value, old: &Value, new: &Value, count: Option<usize>| {
        Ok(to_str(value)?.replacen(&to_str(old)?, &to_str(new)?, count.unwrap_or(usize::MAX)))
    });
    environment.add_filter("join", |value: &Value, separator: Option<&str>| {
        let texts = value.try_iter()?.map(|item| to_str(&item)).collect::<Result<Vec<_>, _>>()?;
        Ok(texts.join(separator.unwrap_or_default()))
    });
    environment.add_filter("length", |value: &Value| match value.len() {
        None if !value.is_undefined() => Err(error(format!("a value of type {} has no length", value.kind()))),
        length => Ok(length.unwrap_or(0)),
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| value.is_undefined() || value.len().is_some());
}

fn to_str(value: &Value) -> Result<String, Error> {
    match value.kind() {
        ValueKind::String | ValueKind::Undefined => Ok(value.to_string()),
        _ => Style { json: false, ascii: false, sorted: false, indent: None, separators: [", ".into(), ": ".into()] }
            .write(value, 0),
    }
}

fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(64));
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => given.try_into().map_err(|_| error("separators takes two strings"))?,
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let style = Style { json: true, ascii: flag("ensure_ascii")?, sorted: flag("sort_keys")?, indent, separators };
    options.assert_all_used()?;
    style.write(value, 0)
}

/// `json.dumps` and `repr` differ only in their leaves.
struct Style {
    json: bool,
    ascii: bool,
    sorted: bool,
    indent: Option<usize>,
    /// Between items, and after a key.
    separators: [String; 2],
}

impl Style {
    fn write(&self, value: &Value, depth: usize) -> Result<String, Error> {
        let word = |json: &str, python: &str| Ok(if self.json { json } else { python }.into());
        match value.kind() {
            _ if depth > MAX_DEPTH => Err(error("a value is nested too deeply")),
            ValueKind::Undefined if self.json => Err(error("an undefined value cannot be written as JSON")),
            ValueKind::None => word("null", "None"),
            ValueKind::Bool if value.is_true() => word("true", "True"),
            ValueKind::Bool => word("false", "False"),
            ValueKind::Number if !value.is_integer() => Ok(self.float(f64::try_from(value.clone())?)),
            ValueKind::String => Ok(self.quote(&value.to_string())),
            ValueKind::Seq | ValueKind::Iterable => {
                let items = value.try_iter()?.map(|item| self.write(&item, depth + 1));
                Ok(format!("[{}]", self.join(items.collect::<Result<_, _>>()?, depth)))
            }
            ValueKind::Map => {
                let mut keys: Vec<_> = value.try_iter()?.collect();
                if self.sorted {
                    keys.sort();
                }
                let entry = |key: &Value| {
                    let name = if self.json { self.quote(&key.to_string()) } else { self.write(key, depth + 1)? };
                    Ok(name + &self.separators[1] + &self.write(&value.get_item(key)?, depth + 1)?)
                };
                Ok(format!("{{{}}}", self.join(keys.iter().map(entry).collect::<Result<_, Error>>()?, depth)))
            }
            _ => Ok(value.to_string()),
        }
    }

    fn float(&self, number: f64) -> String {
        let scientific = format!("{number:e}");
        match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
            Some((_, -4..16)) => format!("{number:?}"),
            Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
            None if self.json => scientific.replace("inf", "Infinity"),
            None => scientific.to_lowercase(),
        }
    }

    fn join(&self, items: Vec<String>, depth: usize) -> String {
        let line = |depth: usize| {
            self.indent.filter(|_| !items.is_empty()).map(|indent| format!("\n{}", " ".repeat(indent * depth)))
        };
        let inner = line(depth + 1).unwrap_or_default();
        let outer = line(depth).unwrap_or_default();
        format!("{inner}{}{outer}", items.join(&format!("{}{inner}", self.separators[0])))
    }

    fn quote(&self, text: &str) -> String {
        if self.json {
            let quoted = serde_json::Value::from(text).to_string();
            let escape = |unit: u16| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
            return if self.ascii { quoted.encode_utf16().map(escape).collect() } else { quoted };
        }
        let mark = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
        let escape = |character: char| match character {
            '\n' | '\r' | '\t' | '\\' => character.escape_default().to_string(),
            _ if character == mark => format!("\\{mark}"),
            _ if character.is_control() => format!("\\x{:02x}", u32::from(character)),
            _ => character.into(),
        };
        format!("{mark}{}{mark}", text.chars().map(escape).collect::<String>())
    }
}
