//! How Azure's Scheduled Events reach a Node: through AKS's detector, or through the node agent.

use std::{fs, time::Duration};

use axum::{Router, routing::get};
use base64::{Engine, prelude::BASE64_STANDARD};
use poolwright_e2e::*;
use poolwright_sim_kit::{Announcement, Operator};

const AGENT: &str = "poolwright-azure-node-agent";

#[test]
fn the_stand_in_detector_reports_a_redeployment_with_its_time() -> Result<()> {
    shared(async |t| {
        t.running_pool(Cloud::Azure, 1).await?;
        let node = t.nodes().await?.remove(0);
        t.sandbox
            .azure()
            .announce(
                node.text("/spec/providerID"),
                Announcement::Maintenance,
                Duration::from_hours(100),
            )
            .map_err(anyhow::Error::msg)?;
        let is_reported = |node: &Value| {
            let mut messages =
                node.items("/status/conditions").iter().map(|it| it.text("/message"));
            node.is("VMEventScheduled")
                && messages.any(|it| it.starts_with("Redeploy Scheduled: ") && it.contains(" GMT."))
        };
        t.wait_for("Node", node.name(), "the event", is_reported).await.map(drop)
    })
}

#[test]
fn a_withdrawn_notice_leaves_the_node_as_its_user_had_it() -> Result<()> {
    shared(async |t| {
        t.running_pool(Cloud::Azure, 1).await?;
        // The pool would replace the Machine at once. Without it, the Node is drained in place.
        let pool = t.list("AzureMachinePool", "").await?.remove(0);
        t.annotate("AzureMachinePool", pool.name(), "cluster.x-k8s.io/paused", Some("")).await?;
        t.wait_condition("AzureMachinePool", pool.name(), "Paused", "True").await?;
        let node = t.nodes().await?.remove(0);
        let (name, is_drained) = (node.name(), |node: &Value| {
            node.annotation("poolwright.dev/removal-reason") == "CloudNotice"
        });
        for is_cordoned in [true, false] {
            t.patch("Node", name, json!({"spec": {"unschedulable": is_cordoned}})).await?;
            for (status, expected) in [("True", true), ("False", false)] {
                let notice =
                    json!({"type": "CloudNotice", "status": status, "reason": "Interruption"});
                let patch = json!({"status": {"conditions": [notice]}}).to_string();
                t.sandbox
                    .kubectl(&["patch", "node", name, "--subresource=status", "-p", &patch])
                    .await?;
                t.wait_for("Node", name, "heeds it", |node| is_drained(node) == expected).await?;
            }
            let node = t.get("Node", name).await?;
            assert_eq!(node["spec"]["unschedulable"] == true, is_cordoned);
        }
        t.annotate("AzureMachinePool", pool.name(), "cluster.x-k8s.io/paused", None).await
    })
}

#[test]
fn the_agent_sets_its_condition_with_the_charts_rights_and_may_touch_no_other_node() -> Result<()> {
    shared(async |t| {
        t.running_pool(Cloud::Azure, 2).await?;
        let nodes = t.nodes().await?;
        let (own, other, namespace) = (nodes[0].name(), nodes[1].name(), t.namespace());
        let values = format!(
            "azure.nodeAgent.enabled=true,azure.nodeAgent.namespace={namespace},azure.nodeAgent.nodeSelector.runs=nowhere"
        );
        let chart = Manifest::parse(&crate::chart::template(&[&values])?)?;
        for object in chart.objects().iter().filter(|object| object.name() == AGENT) {
            t.apply(object.clone()).await?;
        }

        let kubectl = async |line: &str| t.sandbox.kubectl(&Vec::from_iter(line.split(' '))).await;
        let cluster = async |field| {
            kubectl(&format!("config view --raw -o=jsonpath={{.clusters[0].cluster.{field}}}"))
                .await
        };
        let account = tempfile::tempdir()?;
        let token = format!(
            "create token {AGENT} -n {namespace} --bound-object-kind=Node --bound-object-name={own}"
        );
        let (token, server) = (kubectl(&token).await?, cluster("server").await?);
        let authority = BASE64_STANDARD.decode(cluster("certificate-authority-data").await?)?;
        fs::write(account.path().join("token"), &token)?;
        fs::write(account.path().join("ca.crt"), &authority)?;
        let metadata = Router::new()
            .route("/metadata/instance/compute/name", get("vm"))
            .route("/metadata/scheduledevents", get(r#"{"DocumentIncarnation": 0, "Events": []}"#));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let mock = format!("http://{}", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, metadata).into_future());
        let _agent = tokio::process::Command::new(binary("poolwright-provider-azure")?)
            .args(["node-agent", "--metadata-endpoint", &mock, "--node-name", own])
            .args(["--api-server", &server, "--service-account"])
            .arg(account.path())
            .env_clear()
            .kill_on_drop(true)
            .spawn()?;
        t.wait_condition("Node", own, "CloudNotice", "False").await?;
        ensure!(t.get("Node", own).await?.is("Ready"), "the other conditions must stay");

        let http = reqwest::Client::builder().no_proxy();
        let http = http.tls_certs_only([reqwest::Certificate::from_pem(&authority)?]).build()?;
        for (node, patch, refusal) in [
            (other, json!({"status": {"phase": "Running"}}), "only the Node that it runs on"),
            (own, json!({"metadata": {"labels": {"a": "b"}}}), "may not change labels"),
        ] {
            wait(refusal, async || {
                let request = http.patch(format!("{server}/api/v1/nodes/{node}/status?dryRun=All"));
                let request = request.header("content-type", "application/merge-patch+json");
                let reply =
                    request.bearer_auth(token.trim()).body(patch.to_string()).send().await?;
                Ok(reply.text().await?.contains(refusal))
            })
            .await?;
        }
        Ok(())
    })
}
