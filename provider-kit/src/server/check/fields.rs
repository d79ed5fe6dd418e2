//! The checks of fields that several requests share.

use std::{collections::BTreeMap, time::SystemTime};

use pbjson_types::value::Kind as Json;
use poolwright_proto::*;

use super::Kinds;
use crate::{Owner, Result};

const MAX_NAME: usize = 253;
const MAX_PLACE_BYTES: usize = 4 << 10;
const MAX_ID_BYTES: usize = 256;
/// In memory a value takes up to fifty times the two bytes that it takes on the wire.
const MAX_VALUES: usize = 50_000;
const MAX_HOLD: std::time::Duration = std::time::Duration::from_hours(7 * 24);

pub(super) fn required<'a, T>(field: &str, value: &'a mut Option<T>) -> Result<&'a mut T> {
    value.as_mut().ok_or_else(|| Error::invalid(field, "is required"))
}

pub(super) fn pool(pool: &mut Option<Pool>, kinds: &Kinds) -> Result<KindType> {
    let pool = required("pool", pool)?;
    if pool.name.is_empty() {
        return Err(Error::invalid("pool.name", "is required"));
    }
    name("pool.name", &pool.name)?;
    name("pool.kind", &pool.kind)?;
    name_or_default("pool.installation", &mut pool.installation)?;
    name_or_default("pool.namespace", &mut pool.namespace)?;
    name_or_default("pool.cluster", &mut pool.cluster)?;
    place("pool.place", &pool.place)?;
    let kind = kinds.resolve(&mut pool.kind)?;
    tracing::Span::current().record("pool", tracing::field::display(Owner::of(pool)));
    Ok(kind)
}

pub(super) fn cluster(cluster: &mut Option<Cluster>) -> Result<()> {
    let cluster = required("cluster", cluster)?;
    name_or_default("cluster.installation", &mut cluster.installation)?;
    name_or_default("cluster.namespace", &mut cluster.namespace)?;
    name_or_default("cluster.name", &mut cluster.name)?;
    place("cluster.place", &cluster.place)?;
    objects("cluster.objects", &cluster.objects)
}

pub(super) fn credentials(credentials: &mut Option<Credentials>) -> Result<()> {
    for (index, identity) in credentials.get_or_insert_default().identities.iter_mut().enumerate() {
        let field = format!("credentials.identities[{index}].object");
        object(&field, required(&field, &mut identity.object)?)?;
    }
    Ok(())
}

pub(super) fn spec(spec: &mut PoolSpec) -> Result<()> {
    json("spec.config", spec.config.get_or_insert_default())?;
    objects("spec.cluster_objects", &spec.cluster_objects)
}

pub(super) fn size(size: Option<i32>, kind: KindType) -> Result<()> {
    match (size, kind) {
        (None | Some(1), _) => Ok(()),
        (Some(_), KindType::Machine) => {
            Err(Error::invalid("size", "must be unset or 1 for a machine"))
        }
        (Some(0..=MAX_POOL_SIZE), _) => Ok(()),
        (Some(size), _) => {
            Err(Error::invalid("size", format!("must be from 0 to {MAX_POOL_SIZE}, not {size}")))
        }
    }
}

pub(super) fn hold(until: Option<Timestamp>, kind: KindType, now: SystemTime) -> Result<()> {
    let problem = match until {
        Some(_) if kind == KindType::Machine => "a machine has no size to hold",
        Some(until) if time::from_timestamp(&until) > now + MAX_HOLD => {
            "must be at most seven days ahead"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid("hold_size_until", problem))
}

pub(super) fn ids(field: &str, ids: &[String]) -> Result<()> {
    if ids.len() > MAX_POOL_SIZE as usize {
        return Err(Error::invalid(field, format!("must have at most {MAX_POOL_SIZE} ids")));
    }
    match ids.iter().position(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
        Some(index) => Err(Error::invalid(
            format!("{field}[{index}]"),
            format!("must be 1 to {MAX_ID_BYTES} bytes"),
        )),
        None => Ok(()),
    }
}

fn name(field: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    {
        return Err(Error::invalid(
            field,
            format!("must be at most {MAX_NAME} letters, digits, \"-\" and \".\""),
        ));
    }
    // Names end up in URL paths, where these two would lead elsewhere.
    if matches!(name, "." | "..") {
        return Err(Error::invalid(field, "must hold a letter or a digit"));
    }
    Ok(())
}

fn name_or_default(field: &str, value: &mut String) -> Result<()> {
    if value.is_empty() {
        value.push_str("default");
    }
    name(field, value)
}

fn place(field: &str, place: &BTreeMap<String, String>) -> Result<()> {
    if place.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_PLACE_BYTES {
        return Err(Error::invalid(field, format!("must be at most {MAX_PLACE_BYTES} bytes")));
    }
    Ok(())
}

fn objects(field: &str, objects: &[Object]) -> Result<()> {
    objects
        .iter()
        .enumerate()
        .try_for_each(|(index, each)| object(&format!("{field}[{index}]"), each))
}

fn object(field: &str, object: &Object) -> Result<()> {
    if object.kind.is_empty() {
        return Err(Error::invalid(format!("{field}.kind"), "is required"));
    }
    let parts = [("spec", &object.spec), ("status", &object.status)];
    parts.into_iter().try_for_each(|(name, part)| {
        part.iter().try_for_each(|part| json(&format!("{field}.{name}"), part))
    })
}

fn json(field: &str, object: &Struct) -> Result<()> {
    let problem = match measure(object.fields.values()) {
        (depth, _) if depth > MAX_CONFIG_DEPTH => {
            format!("is nested more than {MAX_CONFIG_DEPTH} deep")
        }
        (_, values) if values > MAX_VALUES => format!("has more than {MAX_VALUES} values"),
        _ => return Ok(()),
    };
    Err(Error::invalid(field, problem))
}

/// The nesting of an object or list with these members, and the number of values in it. The
/// decoder has bounded the recursion.
fn measure<'a>(members: impl Iterator<Item = &'a pbjson_types::Value>) -> (usize, usize) {
    members.fold((1, 0), |(depth, values), member| {
        let (inner_depth, inner_values) = match &member.kind {
            Some(Json::StructValue(object)) => measure(object.fields.values()),
            Some(Json::ListValue(list)) => measure(list.values.iter()),
            _ => (0, 0),
        };
        (depth.max(1 + inner_depth), values + 1 + inner_values)
    })
}

pub(super) fn max_age(age: Option<poolwright_proto::Duration>) -> Result<()> {
    match age.is_some_and(|age| age.seconds < 0 || age.nanos < 0) {
        true => Err(Error::invalid("max_age", "must not be negative")),
        false => Ok(()),
    }
}
