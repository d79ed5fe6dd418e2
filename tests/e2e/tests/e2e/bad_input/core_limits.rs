//! Core's stated limits: on objects, on providers' answers, and on what it is asked to convert.

use std::{net::SocketAddr, sync::Arc};

use poolwright_e2e::*;
use reqwest::StatusCode;

use super::nested;
use crate::{core_process::write_certificates, scrape, untrusted_providers};

/// Half of the chart's limit, as this core has few objects to keep.
const MEBIBYTES: u32 = 512;
const OLD: &str = "cluster.x-k8s.io/v1beta1";
const NEW: &str = "cluster.x-k8s.io/v1beta2";

struct Core {
    process: Arc<Process>,
    admin: SocketAddr,
    webhook: SocketAddr,
    client: reqwest::Client,
}

impl Core {
    async fn start(t: &Test) -> Result<Self> {
        let (admin, webhook) = (free_address()?, free_address()?);
        let folder = t.sandbox.folder().join("run");
        let authority = reqwest::Certificate::from_pem(&write_certificates(&folder)?)?;
        let mut command = super::capped("poolwright-core", MEBIBYTES)?;
        command.env("KUBECONFIG", t.sandbox.kubeconfig()).args([
            format!("--admin-listen={admin}"),
            format!("--webhook-listen={webhook}"),
            format!("--system-namespace={}", t.namespace()),
            "--poll-interval=1s".to_owned(),
            format!("--tls-dir={}", folder.display()),
        ]);
        let client = reqwest::Client::builder().no_proxy().http1_only().tls_certs_only([authority]);
        let core = Self {
            process: t.sandbox.spawn("core", command)?,
            admin,
            webhook,
            client: client.build()?,
        };
        core.wait_ready().await?;
        Ok(core)
    }

    async fn wait_ready(&self) -> Result<()> {
        wait("core is ready", async || scrape::page(self.admin, "/readyz").await.map(|_| true))
            .await
    }

    /// Asks for the conversion of a list, of which `objects` is the inside.
    async fn convert(&self, objects: &str) -> Result<(StatusCode, String)> {
        let request =
            format!(r#"{{"uid": "1", "desiredAPIVersion": "{OLD}", "objects": [{objects}]}}"#);
        let post = self.client.post(format!("https://{}", self.webhook));
        let post = post.header("content-type", "application/json");
        let answer = post.body(format!(r#"{{"request": {request}}}"#)).send().await?;
        Ok((answer.status(), answer.text().await?))
    }
}

fn cluster(name: &str, topology: Value) -> Value {
    let spec = json!({"paused": true, "topology": topology});
    json!({"apiVersion": NEW, "kind": "Cluster", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn core_refuses_what_is_past_its_limits_and_serves_the_rest() -> Result<()> {
    alone(Options { core: false, aws: false, azure: false, ..Options::default() }, async |t| {
        let core = Core::start(t).await?;
        an_object_nested_too_deep_holds_up_no_other(t, &core).await?;
        untrusted_providers::outsize_and_endless_answers_are_refused(t).await?;
        a_long_list_is_converted_and_an_outsize_one_refused(&core).await
    })
}

async fn an_object_nested_too_deep_holds_up_no_other(t: &Test, core: &Core) -> Result<()> {
    let file = t.sandbox.folder().join("run/deep.json");
    std::fs::write(&file, cluster("deep", nested(200)).to_string())?;
    t.sandbox.kubectl(&["create", "-n", t.namespace(), "-f", &file.to_string_lossy()]).await?;
    // It is met in a watch, and after the restart in a list.
    for name in ["watched", "listed"] {
        t.apply(cluster(name, nested(100))).await?;
        t.wait_condition("Cluster", name, "Paused", "True").await?;
        if name == "watched" {
            core.process.restart()?;
            core.wait_ready().await?;
        }
    }
    ensure!(core.process.log().contains("/deep error=recursion limit exceeded"));

    let path = format!("/apis/{OLD}/clusters");
    let listed = t.sandbox.kubectl(&["get", "--raw", &path]).await?;
    ensure!(listed.contains(&nested(200).to_string()) && listed.contains(r#""name":"listed""#));
    Ok(())
}

async fn a_long_list_is_converted_and_an_outsize_one_refused(core: &Core) -> Result<()> {
    let list = |object: &str, count| format!("{object},").repeat(count) + object;
    let plain = cluster("a", json!({"class": "a"})).to_string();
    let (status, answer) = core.convert(&list(&plain, 4_999)).await?;
    ensure!(status.is_success() && answer.matches(OLD).count() == 5_000, "{answer:.300}");

    let large = cluster("a", "x".repeat(5 << 20).into()).to_string();
    // As a tree of values, the second would take more than the cap.
    for (objects, expected) in
        [(large, "larger than 4 MiB"), (list("0", 20 << 20), "more than 100000 objects")]
    {
        let (_, answer) = core.convert(&objects).await?;
        ensure!(answer.contains(expected), "{answer:.300}");
    }

    let post = core.client.post(format!("https://{}", core.webhook));
    let answer = post.header("content-length", 1_u64 << 40).send().await?;
    ensure!(answer.status() == StatusCode::PAYLOAD_TOO_LARGE, "{}", answer.status());
    ensure!(core.convert(&plain).await?.1.contains("Success"));
    Ok(())
}
