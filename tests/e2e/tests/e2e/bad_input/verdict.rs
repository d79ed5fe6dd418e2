//! Whether an outcome is an answer or a precise refusal, by the rules in the proto file.

use poolwright_e2e::*;
use poolwright_proto::{Error, Reason};
use tonic::Code;

use super::requests::SECRET;

/// `shape` is the schema of the request, and `wrote` says whether the cloud was sent a write.
pub fn judge(
    rpc: &str,
    request: &Value,
    shape: &Value,
    outcome: &Result<Value, Error>,
    wrote: bool,
) -> Result<()> {
    let reads = ["CheckCluster", "PlanPool", "ListInstances", "ListPools"].contains(&rpc);
    ensure!(!(reads && wrote), "a read wrote to the cloud");
    let error = match outcome {
        Ok(answer) => return check_no_secret(&answer.to_string()),
        Err(error) => error,
    };
    check_no_secret(&error.to_string())?;
    ensure!(!error.message.is_empty(), "the refusal says nothing");
    if let Some(field) = &error.field {
        ensure!(leads(&format!(".{field}"), request, shape), "the request has no such field");
    }
    match error.code {
        Code::InvalidArgument => {
            ensure!(!wrote, "a request that can never work wrote to the cloud");
            let is_about_the_whole = error.message.starts_with("the request ");
            ensure!(error.field.is_some() || is_about_the_whole, "no field is named");
        }
        Code::NotFound => ensure!(
            ["ListInstances", "UpdatePool", "RefreshInstances"].contains(&rpc),
            "this RPC needs no pool"
        ),
        Code::AlreadyExists => ensure!(rpc == "CreatePool", "the code is for CreatePool alone"),
        // Only the cloud's own refusal may come without a reason, and it is then quoted.
        Code::FailedPrecondition => ensure!(
            error.reason != Reason::Unspecified || error.message.starts_with("cannot "),
            "no reason is given"
        ),
        Code::PermissionDenied
        | Code::Unauthenticated
        | Code::ResourceExhausted
        | Code::Aborted => {}
        _ => bail!("the code has the caller retry, though the cloud is well"),
    }
    Ok(())
}

fn check_no_secret(text: &str) -> Result<()> {
    ensure!(!text.contains(SECRET), "a secret is given away");
    Ok(())
}

/// Whether a path such as `.a[0].b` names something that the value has or the schema allows.
fn leads(path: &str, value: &Value, schema: &Value) -> bool {
    if let Some((index, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
        let item = index.parse().ok().and_then(|index: usize| value.get(index));
        return item.or(value.get(index)).is_some_and(|item| leads(rest, item, &schema["items"]));
    }
    let Some(path) = path.strip_prefix('.') else { return path.is_empty() };
    let fields = [value, &schema["properties"]].into_iter().filter_map(Value::as_object).flatten();
    let head = path.split_once('…').map(|(head, _)| head);
    schema["x-any-key"] == true
        || fields.map(|(name, _)| name).any(|name| {
            let is_cut_short = head.is_some_and(|head| name.starts_with(head));
            let inner = |rest| leads(rest, &value[name], &schema["properties"][name]);
            is_cut_short || path.strip_prefix(name).is_some_and(inner)
        })
}

#[test]
fn vague_and_wrong_refusals_are_caught() {
    let request = json!({"spec": {"disks": [{"size": 1}]}});
    let shape = json!({"properties": {"spec": {"properties": {"zone": {}}}}});
    let invalid = |field| Error::invalid(field, "is wrong");
    for (error, wrote, is_precise) in [
        (invalid("spec.disks[0].size"), false, true),
        (invalid("spec.zone"), false, true),
        (invalid("spec.zone"), true, false),
        (invalid("spec.disks[1].size"), false, false),
        (invalid("spec.zones"), false, false),
        (Error::invalid("spec.zone", SECRET), false, false),
        (Error::new(Code::InvalidArgument, "something is wrong"), false, false),
        (Error::new(Code::Internal, "the provider hit a bug"), false, false),
        (Error::not_found("no such subnet"), false, false),
    ] {
        let verdict = judge("CreatePool", &request, &shape, &Err(error.clone()), wrote);
        assert_eq!(verdict.is_ok(), is_precise, "{error}");
    }
}
