//! Answers a ConversionReview. Its objects stay text, but for the one that is being converted: as
//! a tree of values a list takes many times its size.

use std::{collections::BTreeMap, fmt};

use kube::core::Status;
use poolwright_api::conversion::{self, Versions};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error as _, SeqAccess, Visitor},
};
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

const MOST_OBJECTS: usize = 100_000;
/// More than the API server accepts.
const LARGEST_OBJECT: usize = 4 << 20;

/// The same in both versions. The first two have any depth, and one that was too deep to parse would
/// fail every list of its kind, in all namespaces. The others are nearly all of a large pool.
const UNREAD: [(&str, &str); 4] = [
    ("metadata", "managedFields"),
    ("spec", "topology"),
    ("spec", "providerIDList"),
    ("status", "nodeRefs"),
];

type Fields<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    #[serde(borrow, deserialize_with = "objects")]
    objects: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: &'static str,
    kind: &'static str,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Status,
    converted_objects: Vec<Box<RawValue>>,
}

fn objects<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<&'de RawValue>, D::Error> {
    struct Bounded;

    impl<'de> Visitor<'de> for Bounded {
        type Value = Vec<&'de RawValue>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of objects")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut objects = Vec::new();
            while let Some(object) = list.next_element()? {
                if objects.len() == MOST_OBJECTS {
                    return Err(A::Error::custom(format!("more than {MOST_OBJECTS} objects")));
                }
                objects.push(object);
            }
            Ok(objects)
        }
    }

    deserializer.deserialize_seq(Bounded)
}

/// An error means that the text is no review.
pub(super) fn answer(review: &[u8], versions: &Versions<'_>) -> serde_json::Result<Vec<u8>> {
    let Request { uid, version, objects } = serde_json::from_slice::<Review<'_>>(review)?.request;
    let converted = objects.into_iter().map(|object| convert(object, &version, versions));
    let (result, converted_objects) = match converted.collect() {
        Ok(objects) => (Status::success(), objects),
        Err(error) => (Status::failure(&error.to_string(), "Invalid"), Vec::new()),
    };
    let response = Response { uid, result, converted_objects };
    let (api_version, kind) = ("apiextensions.k8s.io/v1", "ConversionReview");
    serde_json::to_vec(&Answer { api_version, kind, response })
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("an object is larger than {} MiB", LARGEST_OBJECT >> 20)]
    TooLarge,
    #[error("an object cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(transparent)]
    Conversion(#[from] conversion::Error),
}

fn convert(object: &RawValue, to: &str, versions: &Versions<'_>) -> Result<Box<RawValue>, Error> {
    if object.get().len() > LARGEST_OBJECT {
        return Err(Error::TooLarge);
    }
    let (mut read, mut unread) = (Map::new(), BTreeMap::<_, Vec<_>>::new());
    for (section, text) in serde_json::from_str::<Fields<'_>>(object.get())? {
        let value = match serde_json::from_str::<Fields<'_>>(text.get()) {
            Ok(mut fields) => {
                for (of, name) in UNREAD.into_iter().filter(|(of, _)| *of == section) {
                    if let Some(text) = fields.remove(name) {
                        unread.entry(of).or_default().push((name, Part::Unread(text)));
                    }
                }
                let parsed = fields.into_iter().map(|(name, text)| Ok((name, parse(text)?)));
                Value::Object(parsed.collect::<serde_json::Result<_>>()?)
            }
            Err(_) => parse(text)?,
        };
        read.insert(section, value);
    }
    let converted = conversion::convert(read.into(), to, versions)?;
    let mut whole = Part::fields_of(&converted);
    for (section, fields) in unread {
        let mut all = Part::fields_of(&converted[section]);
        all.extend(fields);
        whole.insert(section, Part::Fields(all));
    }
    Ok(to_raw_value(&whole)?)
}

fn parse(text: &RawValue) -> serde_json::Result<Value> {
    serde_json::from_str(text.get())
}

/// A converted object, into which its unread fields are put back.
#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Read(&'a Value),
    Unread(&'a RawValue),
    Fields(BTreeMap<&'a str, Self>),
}

impl<'a> Part<'a> {
    fn fields_of(object: &'a Value) -> BTreeMap<&'a str, Self> {
        let fields = object.as_object().into_iter().flatten();
        fields.map(|(name, value)| (name.as_str(), Self::Read(value))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn response(object: Value) -> Value {
        let request =
            json!({"uid": "7", "desiredAPIVersion": conversion::V1BETA2, "objects": [object]});
        let answer = answer(json!({"request": request}).to_string().as_bytes(), &|_, _| None);
        serde_json::from_slice::<Value>(&answer.unwrap()).unwrap()["response"].take()
    }

    #[test]
    fn a_review_is_answered_under_its_own_uid_with_the_unread_fields_in_place() {
        let (metadata, spec) =
            (json!({"managedFields": [{}]}), json!({"topology": {"class": "a"}}));
        let cluster = |version| json!({"apiVersion": version, "kind": "Cluster", "metadata": metadata, "spec": spec});
        let response = response(cluster(conversion::V1BETA1));
        assert_eq!([&response["uid"], &response["result"]["status"]], ["7", "Success"]);
        assert_eq!(response["convertedObjects"], json!([cluster(conversion::V1BETA2)]));
    }

    #[test]
    fn a_failure_says_why() {
        for (object, expected) in [
            (json!({"apiVersion": conversion::V1BETA1, "kind": "Teapot"}), "Teapot"),
            (json!(7), "an object cannot be read"),
        ] {
            let response = response(object);
            assert_eq!([&response["uid"], &response["result"]["status"]], ["7", "Failure"]);
            assert!(response["result"]["message"].as_str().unwrap().contains(expected));
        }
    }
}
