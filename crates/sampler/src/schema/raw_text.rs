//! A string's limits as a terminal of Lark, for its characters as they are: with no quotes and no escapes.

use fancy_regex::{Assertion, Expr, LookAround};

use super::text::Text;
use crate::Error;
use crate::pattern::check_pattern;
use crate::spelling::ANY_TEXT;

const NO_TEXT: &str = "/(?:)/";
/// Each alternative that looks ahead repeats all that follows it.
const MAX_BYTES: usize = 1 << 16;
const DATE: &str = "[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|[12][0-9])|(0[13-9]|1[0-2])-30|(0[13578]|1[02])-31)";
const TIME: &str = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]+)?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])";
const HOST: &str = r"[A-Za-z0-9]+(-[A-Za-z0-9]+)*(\.[A-Za-z0-9]+(-[A-Za-z0-9]+)*)*";
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const GROUP: &str = "[0-9A-Fa-f]{1,4}";

/// The usual spellings of a format. `None` for one that is only an annotation.
fn pattern_of_format(format: &str) -> Option<String> {
    Some(match format {
        "date" => DATE.into(),
        "time" => TIME.into(),
        "date-time" => format!("{DATE}T{TIME}"),
        "duration" => "P([0-9]+[YMWD]|([0-9]+D)?T([0-9]+H([0-9]+M)?|[0-9]+M([0-9]+S)?|[0-9]+S))".into(),
        "email" => format!(r"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@{HOST}"),
        "hostname" => HOST.into(),
        "ipv4" => format!(r"{OCTET}(\.{OCTET}){{3}}"),
        "ipv6" => format!("{GROUP}(:{GROUP}){{7}}|({GROUP}(:{GROUP}){{0,3}})?::({GROUP}(:{GROUP}){{0,2}})?"),
        "uuid" => "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}".into(),
        "uri" => "[a-z][a-z0-9+.-]*:([A-Za-z0-9._~:/?@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})+(#[A-Za-z0-9._~/?-]*)?".into(),
        _ => return None,
    })
}

fn regex(pattern: &str) -> String {
    format!("/{}/", llguidance::regex_to_lark(pattern, "dw"))
}

/// The strings that `text` allows, and whose characters all match `character`.
pub(super) fn terminal(text: &Text, character: &str) -> Result<String, Error> {
    let longest = if text.longest == usize::MAX { String::new() } else { text.longest.to_string() };
    let mut all = vec![regex(&format!("{character}{{{},{longest}}}", text.shortest))];
    all.extend(text.formats.iter().filter_map(|format| Some(regex(&pattern_of_format(format)?))));
    for pattern in &text.patterns {
        check_pattern(pattern)?;
        let tree =
            Expr::parse_tree(pattern).map_err(|error| Error::constraint(format!("a pattern is not valid: {error}")))?;
        let unsupported =
            |Unsupported| Error::constraint(format!("the pattern {pattern:?} is too intricate, or refers back"));
        let [at_start, later] =
            [true, false].map(|is_at_start| followed_by(&tree.expr, ANY_TEXT, is_at_start).map_err(unsupported));
        let options: Vec<_> = at_start?.into_iter().chain(later?.map(|later| format!("/(?s:.+)/ {later}"))).collect();
        all.push(format!("({})", if options.is_empty() { r"/[^\s\S]/".into() } else { options.join(" | ") }));
    }
    Ok(format!("({})", all.join(" & ")))
}

struct Unsupported;

/// Whether it only takes characters, and asks nothing about their surroundings.
fn is_plain(expression: &Expr) -> bool {
    match expression {
        Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => true,
        Expr::Concat(parts) | Expr::Alt(parts) => parts.iter().all(is_plain),
        Expr::Group(inner) | Expr::Repeat { child: inner, .. } => is_plain(inner),
        _ => false,
    }
}

/// The texts that begin with a match of `expression` and go on as `rest`. `None` if there are none.
fn followed_by(expression: &Expr, rest: &str, is_at_start: bool) -> Result<Option<String>, Unsupported> {
    if rest.len() > MAX_BYTES {
        return Err(Unsupported);
    }
    let either = |options: Vec<Option<String>>| {
        let options: Vec<_> = options.into_iter().flatten().collect();
        (!options.is_empty()).then(|| format!("({})", options.join(" | ")))
    };
    Ok(match expression {
        plain if is_plain(plain) => {
            let mut pattern = String::new();
            plain.to_str(&mut pattern, 0);
            Some(format!("({} {rest})", regex(&format!("(?:{pattern})"))))
        }
        Expr::Assertion(Assertion::StartText) => is_at_start.then(|| rest.into()),
        Expr::Assertion(Assertion::EndText) => Some(format!("({NO_TEXT} & {rest})")),
        Expr::Group(inner) => followed_by(inner, rest, is_at_start)?,
        Expr::Alt(options) => {
            either(options.iter().map(|option| followed_by(option, rest, is_at_start)).collect::<Result<_, _>>()?)
        }
        Expr::Repeat { child, lo: 0, hi: 1, .. } => {
            either(vec![followed_by(child, rest, is_at_start)?, Some(rest.into())])
        }
        Expr::LookAround(inner, LookAround::LookAhead) => {
            followed_by(inner, ANY_TEXT, is_at_start)?.map(|ahead| format!("({ahead} & {rest})"))
        }
        Expr::LookAround(inner, LookAround::LookAheadNeg) => {
            Some(followed_by(inner, ANY_TEXT, is_at_start)?.map_or(rest.into(), |ahead| format!("(~{ahead} & {rest})")))
        }
        Expr::Concat(parts) => {
            let takes_nothing = |part: &Expr| matches!(part, Expr::Assertion(_) | Expr::LookAround(..));
            let mut rest = rest.to_owned();
            for (index, part) in parts.iter().enumerate().rev() {
                let Some(longer) = followed_by(part, &rest, is_at_start && parts[..index].iter().all(takes_nothing))?
                else {
                    return Ok(None);
                };
                rest = longer;
            }
            Some(rest)
        }
        _ => return Err(Unsupported),
    })
}
