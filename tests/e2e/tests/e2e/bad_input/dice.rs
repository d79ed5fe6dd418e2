//! Seeded changes to JSON: some that a schema allows, and some that nothing does.

use poolwright_e2e::*;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const NUMBERS: [i64; 14] =
    [-1, 0, 0, 1, 1, 2, 3, 30, 100, 101, 10_001, i32::MAX as i64, i32::MIN as i64, 1 << 40];

/// The forms that fields take, well and badly spelt, between bars. None names a host.
const TEXTS: &str = "\
    | |a|A|0|1|-1|1.5|1e400|25%|999%|%|5m|-5m|1ns|0s|9999999999999h|v1.34.3|1.34|v1|\
    v1.34.3+é|latest|default|demo|eks|é|İİİİİİİİİİİİİİİİİİİİ|名前名前名前名前|\0|a\nb|a b|a,b|a=b|\
    a:b|a/b|/|..|a?b#c|%2F|*|\"|<a>&|{{|{{.K8sVersion}}|{{.é}}|Name|aws:a|/dev/sdb|\
    c3NoLXJzYSBB|t3.large|m6g.large|us-east-1a|eu-west-1|ami-0|subnet-0|sg-0|arn:|\
    arn:aws:iam::111122223333:role/nodes|eastus|West Europe|Standard_D4s_v3|Premium_LRS|\
    node-subnet|/subscriptions/|/subscriptions/a/resourceGroups/b/providers/c/d/e|\
    00000000-0000-0000-0000-00000000000a|ignition|cloud-config";

pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, odds: f64) -> bool {
        self.0.random_bool(odds)
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.0).expect("a choice")
    }

    fn text(&mut self) -> String {
        let text = *self.pick(&Vec::from_iter(TEXTS.split('|')));
        let bytes = if self.chance(0.1) { *self.pick(&[20, 70, 130, 300, 300, 20_000]) } else { 1 };
        text.repeat(usize::div_ceil(bytes, text.len().max(1)))
    }

    /// Sets one field, at any depth, and those that the schema requires beside it.
    pub fn edit(&mut self, value: &mut Value, schema: &Value) {
        let fields: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
        if fields.is_empty() || self.chance(0.02) {
            *value = self.any(schema);
            return;
        }
        if !value.is_object() {
            *value = self.fitting(schema);
        }
        // By the number of fields inside, so that each of them is as likely as any other.
        let chosen = fields.choose_weighted(&mut self.0, |(_, field)| weight(field));
        let (name, field) = chosen.expect("a field");
        self.edit(&mut value[name], field);
    }

    fn any(&mut self, schema: &Value) -> Value {
        match self.0.random_range(0..90) {
            0 => Value::Null,
            1 => json!([[], null, true, 0.5]),
            2 => json!({self.text(): 1}),
            3 => self.text().into(),
            4 => (*self.pick(&[-0.5, 1e300, 7.0])).into(),
            5 => super::nested(40),
            _ => self.fitting(schema),
        }
    }

    fn fitting(&mut self, schema: &Value) -> Value {
        if let Some(choices) = schema["enum"].as_array() {
            return self.pick(choices).clone();
        }
        match schema["type"].as_str() {
            Some("boolean") => self.chance(0.7).into(),
            Some("integer" | "number") => (*self.pick(&NUMBERS)).into(),
            None if self.chance(0.5) => (*self.pick(&NUMBERS)).into(),
            None | Some("string") => self.text().into(),
            Some("array") => {
                let item = |dice: &mut Self| {
                    let mut item = Value::Null;
                    (0..2).for_each(|_| dice.edit(&mut item, &schema["items"]));
                    item
                };
                let (items, count) =
                    ([item(self), item(self)], *self.pick(&[0, 1, 1, 1, 2, 2, 3, 30]));
                items.iter().cycle().take(count).cloned().collect()
            }
            Some(_) if schema["additionalProperties"].is_object() => {
                let count = *self.pick(&[0, 1, 1, 1, 1, 2, 2, 60]);
                (0..count)
                    .map(|_| (self.text(), self.any(&schema["additionalProperties"])))
                    .collect()
            }
            Some(_) => {
                let required = schema.items("/required").iter().filter_map(Value::as_str);
                required.map(|name| (name, self.fitting(&schema["properties"][name]))).collect()
            }
        }
    }

    /// Drops, repeats or replaces one part of a message, and keeps to protobuf's types.
    pub fn garble(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                let names: Vec<_> = fields.keys().cloned().collect();
                match names.choose(&mut self.0) {
                    Some(name) if self.chance(0.15) => drop(fields.remove(name)),
                    Some(name) => self.garble(&mut fields[name]),
                    None => drop(fields.insert(self.text(), self.text().into())),
                }
            }
            Value::Array(items) if items.is_empty() => items.push(self.text().into()),
            Value::Array(items) if self.chance(0.2) => items.extend(items.clone()),
            Value::Array(items) => self.garble(&mut items[0]),
            Value::Bool(flag) => *flag = !*flag,
            // Not a large size that is allowed, which a simulator would take long to launch.
            Value::Number(_) => {
                *value = (*self.pick(&[i32::MIN, -1, 0, 2, 10_001, i32::MAX])).into()
            }
            Value::String(_) | Value::Null => *value = self.text().into(),
        }
    }
}

fn weight(schema: &Value) -> usize {
    let fields = schema["properties"].as_object().into_iter().flatten();
    1 + fields.map(|(_, field)| weight(field)).sum::<usize>()
        + schema.get("items").map_or(0, weight)
}
