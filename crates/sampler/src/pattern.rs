//! The limit on a regular expression, whether it is the constraint or stands in a schema.

use crate::Error;

/// llguidance's memory grows with the square of their number, and none of its own limits stops that.
const MAX_OPTIONAL_PARTS: usize = 5000;

pub(crate) fn check_pattern(pattern: &str) -> Result<(), Error> {
    let count = |sign: &str| pattern.matches(sign).count();
    let optional = ["?", "*", "{0", "{,", "|)", "(|", "||"].map(count).iter().sum::<usize>() - count("(?");
    if optional > MAX_OPTIONAL_PARTS {
        let problem = format!("a pattern has {optional} optional parts, above the limit of {MAX_OPTIONAL_PARTS}");
        return Err(Error::constraint(problem));
    }
    Ok(())
}
