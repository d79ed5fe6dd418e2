//! The providers' stated limits.

use futures::{StreamExt, stream::FuturesUnordered};
use poolwright_e2e::*;
use poolwright_proto::{Error, Reason};
use tonic::Code;

use super::{
    nested,
    provider::Provider,
    requests::{SECRET, Subject},
};

const KINDS: [(Cloud, &str); 2] =
    [(Cloud::Aws, "AWSMachinePool"), (Cloud::Azure, "AzureMachinePool")];

/// The subject, with a field in its cluster's spec that the provider has no use for.
fn padded(subject: &Subject, padding: Value) -> Subject {
    let mut subject = subject.clone();
    subject.cluster["spec"]["padding"] = padding;
    subject
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_past_a_limit_is_refused_for_good_and_one_within_is_answered() -> Result<()> {
    for (cloud, kind) in KINDS {
        let (mut provider, subject) = (Provider::start(cloud).await?, Subject::new(kind, "web"));
        let with = |rpc, pointer, value: Value| {
            let mut request = subject.request(rpc);
            *request.pointer_mut(pointer).unwrap() = value;
            (rpc, request)
        };
        let checking =
            |padding| ("CheckCluster", padded(&subject, padding).request("CheckCluster"));
        for ((rpc, request), expected) in [
            (checking("x".repeat(8 << 20).into()), "larger than 4 MiB"),
            (checking(vec![true; 60_000].into()), "objects[0].spec: has more than 50000 values"),
            (with("PlanPool", "/spec/config", json!({"a": vec![1; 60_000]})), "more than 50000"),
            (with("PlanPool", "/spec/config", nested(33)), "more than 32 deep"),
            (with("PlanPool", "/spec/config", nested(100)), "more than 32 deep"),
            (with("CreatePool", "/size", 10_001.into()), "size: must be from 0 to 10000"),
            (with("UpdatePool", "/remove_instance_ids", vec!["i"; 10_001].into()), "10000 ids"),
            (with("PlanPool", "/spec/config", json!({"é".repeat(99_000): 1})), "not a known field"),
        ] {
            let error = provider.call(rpc, &request).await?.err().context(expected)?;
            let is_precise = error.to_string().contains(expected);
            ensure!(error.code == Code::InvalidArgument && is_precise, "{expected}: {error:.300?}");
        }
        ensure!(provider.writes() == 0);
        for (rpc, request) in
            [checking("x".repeat(4_000_000).into()), checking(vec![1; 49_000].into())]
        {
            provider.call(rpc, &request).await??;
        }
        provider.check_unharmed(SECRET)?;
    }
    Ok(())
}

/// Makes many calls at once, and waits for the refusals of all but the `room` that get stuck.
async fn flood(provider: &Provider, request: &Value, calls: usize, room: usize) -> Result<Error> {
    let calls: FuturesUnordered<_> =
        (0..calls).map(|_| provider.call("CheckCluster", request)).collect();
    let (refused, mut last) = (calls.len() - room, None);
    let mut outcomes = calls.take(refused);
    while let Some(outcome) = outcomes.next().await {
        let error = outcome?.err().context("a silent cloud gave an answer")?;
        ensure!(error.reason == Reason::Throttled && error.retry_after.is_some(), "{error:?}");
        last = Some(error);
    }
    last.context("no call was refused")
}

#[tokio::test(flavor = "multi_thread")]
async fn while_its_cloud_is_silent_calls_past_the_limits_are_refused_at_once() -> Result<()> {
    for (cloud, kind) in KINDS {
        let subject = Subject::new(kind, "web");
        let large = padded(&subject, "x".repeat(4_000_000).into());
        for (subject, calls, room, expected) in
            [(&subject, 600, 512, "512 calls at a time"), (&large, 16, 8, "32 MiB of requests")]
        {
            let mut provider = Provider::start(cloud).await?;
            provider.silence_cloud();
            let refusal = flood(&provider, &subject.request("CheckCluster"), calls, room).await?;
            ensure!(refusal.message.contains(expected), "{refusal}");
            // The callers of the rest have hung up.
            wait("there is room again", async || {
                let outcome = provider.call("DeletePool", &json!({})).await?;
                Ok(outcome.is_err_and(|error| error.code == Code::InvalidArgument))
            })
            .await?;
            provider.check_unharmed(SECRET)?;
        }
    }
    Ok(())
}
