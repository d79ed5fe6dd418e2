//! Random objects that fit a schema, so that a new field is covered without a new test.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Map, Value, json};

pub const NAMESPACE: &str = "team";

pub fn object(kind: &str, api_version: &str, schema: &Value, rng: &mut StdRng) -> Value {
    let mut object = value("", schema, rng);
    object["kind"] = kind.into();
    object["apiVersion"] = api_version.into();
    object["metadata"] = json!({"name": "workers", "namespace": NAMESPACE});
    if rng.random() {
        object["metadata"]["annotations"] = json!({"owner": "platform"});
    }
    object
}

fn value(name: &str, schema: &Value, rng: &mut StdRng) -> Value {
    if let Some(values) = schema["enum"].as_array() {
        return values.choose(rng).unwrap().clone();
    }
    match schema["type"].as_str() {
        None => [json!(2), json!("25%")].choose(rng).unwrap().clone(),
        Some("boolean") => rng.random::<bool>().into(),
        Some("integer") => (*[0, 1, 59, 60, 3661, i32::MAX].choose(rng).unwrap()).into(),
        Some("string") => text(name, schema, rng).into(),
        Some("array") => (0..rng.random_range(1..3))
            .map(|index| {
                let mut item = value(name, &schema["items"], rng);
                if schema["x-kubernetes-list-map-keys"] == json!(["name"]) {
                    item["name"] = format!("zone-{index}").into();
                }
                item
            })
            .collect(),
        Some(_) => Value::Object(fields(schema, rng)),
    }
}

/// Never empty: an empty object that the other version has no place for says nothing to keep.
fn fields(schema: &Value, rng: &mut StdRng) -> Map<String, Value> {
    let Some(properties) = schema["properties"].as_object().filter(|p| !p.is_empty()) else {
        let item = schema.get("additionalProperties").map_or(json!("x"), |s| value("", s, rng));
        return Map::from_iter([("key".to_owned(), item)]);
    };
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    loop {
        let mut chosen = Map::new();
        for (name, field) in properties {
            if required.contains(&name.as_str().into()) || rng.random_bool(0.6) {
                chosen.insert(name.clone(), value(name, field, rng));
            }
        }
        if !chosen.is_empty() {
            return chosen;
        }
    }
}

fn text(name: &str, schema: &Value, rng: &mut StdRng) -> &'static str {
    let choices: &[&str] = match name {
        _ if schema["format"] == "date-time" => &["2026-03-01T12:00:00Z"],
        _ if name.to_lowercase().ends_with("timeout") => &["0", "300s", "5m0s", "1.5h", "500ms"],
        "apiVersion" => &["known.example/v1", "known.example/v2", "other.example/v1beta1"],
        "apiGroup" => &["known.example", "other.example"],
        "namespace" => &[NAMESPACE, ""],
        _ => &["a", "b"],
    };
    choices.choose(rng).unwrap()
}

/// The first field that the API server would prune or refuse for its type.
pub fn misfit(path: &str, value: &Value, schema: &Value) -> Option<String> {
    match (value, schema["type"].as_str()) {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => None,
        (Value::String(_) | Value::Number(_), _)
            if schema["x-kubernetes-int-or-string"] == true =>
        {
            None
        }
        (Value::Object(fields), Some("object")) => fields.iter().find_map(|(name, field)| {
            let schema = schema.get("additionalProperties").unwrap_or(&schema["properties"][name]);
            misfit(&format!("{path}.{name}"), field, schema)
        }),
        (Value::Array(items), Some("array")) => {
            items.iter().find_map(|item| misfit(path, item, &schema["items"]))
        }
        (Value::String(_), Some("string"))
        | (Value::Number(_), Some("integer"))
        | (Value::Bool(_), Some("boolean")) => None,
        _ => Some(path.to_owned()),
    }
}

/// Replaces one part of a value, at any depth, with something that is most likely wrong there.
pub fn spoil(value: &mut Value, rng: &mut StdRng) {
    let parts: Vec<&mut Value> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(part) = parts.into_iter().choose(rng).filter(|_| rng.random_bool(0.85)) {
        return spoil(part, rng);
    }
    let wrong = json!([
        null, true, -1, 0.5, u64::MAX, 1e300, "", "/", "é", "1é", "-5m", "1e9h", "99999999999999999999h",
        "other", [], [null], [[]], [{}], {}, {"name": 1}, {"namespace": "other"}, {"apiVersion": []},
    ]);
    *value = wrong.as_array().unwrap().choose(rng).unwrap().clone();
}
