//! How long the commands that people run take against a fleet that is up.

use std::path::Path;
use std::process::Output;

use anyhow::{Context, Result, ensure};
use poolwright_provider_kit::proto::pool_provider_client::PoolProviderClient;
use poolwright_provider_kit::proto::{ListInstancesRequest, Pool};
use poolwright_sandbox::{Object, binary, tool};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::shape::{NEXT_VERSIONS, Shape, at_version};
use crate::stage::Stage;

/// As core asks.
const PAGE_SIZE: i32 = 1000;

/// Each command's name, and its seconds. The first is the floor of the others.
pub(crate) async fn time(stage: &Stage) -> Result<Vec<(String, f64)>> {
    let (shape, name) = (stage.shape, Shape::name(0));
    let file = stage.sandbox.folder().join("change.json");
    let change = shape.manifest(0)?.with(shape.kind, at_version(NEXT_VERSIONS[0]))?;
    std::fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": change.objects()}).to_string(),
    )?;

    let (kubectl, poolwright) = (tool("kubectl")?, binary("poolwright")?);
    let commands = [
        ("kubectl get", &kubectl, vec!["get", "machines", "--output=json"]),
        ("status", &poolwright, vec!["status"]),
        ("plan", &poolwright, vec!["plan", "--filename", file.to_str().context("not UTF-8")?]),
        ("rollout status", &poolwright, vec!["rollout", "status", &name]),
    ];
    let (namespace, mut times) = (format!("--namespace={}", stage.scope.namespace()), Vec::new());
    for (label, program, mut args) in commands {
        args.push(&namespace);
        let started = Instant::now();
        let output = run(stage, program, &args).await?;
        times.push((label.to_owned(), started.elapsed().as_secs_f64()));
        ensure!(String::from_utf8(output.stdout)?.contains(&name), "{label} does not name {name}");
    }

    let request = request(stage).await?;
    for (label, through_grpcurl) in [("ListInstances", false), ("by grpcurl", true)] {
        let (started, mut request, mut count) = (Instant::now(), request.clone(), 0);
        let mut client = PoolProviderClient::connect(format!("http://{}", stage.provider)).await?;
        loop {
            let page = match through_grpcurl {
                true => serde_json::from_slice(&grpcurl(stage, &request).await?.stdout)?,
                false => client.list_instances(request.clone()).await?.into_inner(),
            };
            (count, request.page_token) = (count + page.instances.len(), page.next_page_token);
            if request.page_token.is_empty() {
                break;
            }
        }
        times.push((label.to_owned(), started.elapsed().as_secs_f64()));
        ensure!(count == shape.size, "{count} instances are listed, and not {}", shape.size);
    }
    Ok(times)
}

async fn request(stage: &Stage) -> Result<ListInstancesRequest> {
    let ([kind, _], name) = (stage.shape.infrastructure(), Shape::name(0));
    let object = stage.scope.get(kind, &name).await?;
    let record: Value = serde_json::from_str(object.annotation("poolwright.dev/record"))?;
    let pool = Pool {
        installation: record.text("/installation").to_owned(),
        namespace: stage.scope.namespace().to_owned(),
        cluster: record.text("/cluster").to_owned(),
        kind: kind.to_owned(),
        name,
        place: serde_json::from_value(record["place"].clone()).unwrap_or_default(),
        incarnation: record.text("/incarnation").to_owned(),
    };
    Ok(ListInstancesRequest { pool: Some(pool), page_size: PAGE_SIZE, ..Default::default() })
}

async fn grpcurl(stage: &Stage, request: &ListInstancesRequest) -> Result<Output> {
    let (body, address) = (serde_json::to_string(request)?, stage.provider.to_string());
    let method = "poolwright.provider.v1.PoolProvider/ListInstances";
    run(stage, &tool("grpcurl")?, &["-plaintext", "-d", &body, &address, method]).await
}

/// A plan that finds a change exits with 1.
async fn run(stage: &Stage, program: &Path, args: &[&str]) -> Result<Output> {
    let mut command = tokio::process::Command::new(program);
    command
        .env_clear()
        .env("HOME", stage.sandbox.folder())
        .env("KUBECONFIG", stage.sandbox.kubeconfig());
    let output = command.args(args).kill_on_drop(true).output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let expected = i32::from(args[0] == "plan");
    ensure!(output.status.code() == Some(expected), "{args:?} has {}: {complaint}", output.status);
    Ok(output)
}
