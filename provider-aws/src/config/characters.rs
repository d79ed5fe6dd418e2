//! AWS answers in XML, which cannot hold most control characters. An answer that repeats one is
//! unreadable, and some answers are shared by all the pools of an account.

use poolwright_proto::{Error, PoolSpec, json::from_struct};
use serde_json::{Value, json};

/// Refuses such a character in the parts of a spec that are sent to AWS as text.
pub(crate) fn check_spec(spec: &PoolSpec) -> Result<(), Error> {
    let config = spec.config.as_ref().map(from_struct);
    let sent = [
        ("spec.config", config.unwrap_or_default()),
        ("spec.failure_domains", json!(spec.failure_domains)),
        ("spec.kubernetes_version", json!(spec.kubernetes_version)),
    ];
    sent.iter().try_for_each(|(path, value)| check(value, path))
}

/// Refuses such a character anywhere in the value at `path`.
pub(crate) fn check(value: &Value, path: &str) -> Result<(), Error> {
    let check_text = |text: &str| match text.chars().find(|c| !fits_xml(*c)) {
        Some(c) => Err(Error::invalid(path, format!("holds the character {c:?}; remove it"))),
        None => Ok(()),
    };
    match value {
        Value::String(text) => check_text(text),
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(i, item)| check(item, &format!("{path}[{i}]")))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(name, field)| {
            check_text(name)?;
            check(field, &format!("{path}.{name}"))
        }),
        _ => Ok(()),
    }
}

fn fits_xml(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_xml_cannot_hold_is_refused_by_field() {
        for (config, expected) in [
            (json!({"tags": {"名前": "a\tb\n😀"}, "size": 1}), None),
            (json!({"sshKeyName": "a\0"}), Some("c.sshKeyName")),
            (json!({"hooks": [{"name": "\u{1b}[0m"}]}), Some("c.hooks[0].name")),
            (json!({"tags": {"\u{ffff}": ""}}), Some("c.tags")),
        ] {
            let field = check(&config, "c").err().and_then(|error| error.field);
            assert_eq!(field.as_deref(), expected, "{config}");
        }
    }
}
