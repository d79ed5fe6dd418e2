//! The EKS guide's manifests in the clusters that the usual tools make, and in one that is remote.

use axum::{Json, Router, routing::post};
use base64::prelude::{BASE64_STANDARD, Engine};
use poolwright_aws_sim::{ACCOUNT, Layout, NODE_PROFILE, REGION, Region};
use poolwright_e2e::*;

/// Builds an EKS cluster, and returns the guide's manifests for it and for a pool of the same name.
fn guide(region: &Region, layout: Layout, name: &str) -> Result<(Manifest, Manifest)> {
    region.add_eks_layout(layout, name, KUBERNETES_VERSION)?;
    let role = format!("arn:aws:iam::{ACCOUNT}:role/{NODE_PROFILE}");
    let entry = json!({"clusterName": name, "principalArn": role, "type": "EC2_LINUX"});
    region.console("eks:CreateAccessEntry", entry)?;
    manifests(name)
}

fn manifests(name: &str) -> Result<(Manifest, Manifest)> {
    let parse =
        |yaml: &str| Manifest::parse(&yaml.replace("eks-demo", name).replace("eks-workers", name));
    Ok((
        parse(include_str!("../../../../examples/eks-cluster.yaml"))?,
        parse(include_str!("../../../../examples/eks-workers.yaml"))?,
    ))
}

#[test]
fn the_guides_pool_works_in_every_layout_and_a_move_to_closed_subnets_costs_no_node() -> Result<()>
{
    shared(async |t| {
        let region = &t.sandbox.aws().region(REGION);
        let pools = Layout::ALL.map(async |layout| {
            let name = t.named(&format!("{layout:?}").to_lowercase());
            let (cluster, pool) = guide(region, layout, &name)?;
            t.apply(&cluster).await?;
            t.apply(&pool).await?;
            let managed = format!("{name}-managed");
            let yaml = include_str!("../../../../examples/eks-pool.yaml");
            t.apply(Manifest::parse(
                &yaml.replace("eks-demo", &name).replace("eks-pool", &managed),
            )?)
            .await?;
            let mut machines = t.wait_running("MachinePool", &name, 2).await?;
            machines.extend(t.wait_running("MachinePool", &managed, 2).await?);
            for machine in machines {
                region.check_eks_node(&name, machine.text("/spec/providerID"))?;
            }
            anyhow::Ok(name)
        });
        let name = futures::future::try_join_all(pools).await?.remove(0);

        let mut cluster = region.console("eks:DescribeCluster", json!({"clusterName": name}))?;
        let isolated = cluster["cluster"]["resourcesVpcConfig"]["subnetIds"][2].take();
        let spec = json!({"subnets": [{"id": isolated}], "rollout": {"joinTimeout": "3s"}});
        let (_, pool) = manifests(&name)?;
        let moved = pool.clone().with("AWSMachinePool", json!({"spec": spec}))?;
        let planned = plan(t, &moved).await?;
        assert!(
            planned.contains("no default route") && planned.contains("2 nodes replaced"),
            "{planned}"
        );
        let misfit =
            json!({"spec": {"awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}}});
        let format = json!({"spec": {"format": "Bottlerocket", "kubeletFlags": null}});
        let planned =
            plan(t, &pool.with("AWSMachinePool", misfit)?.with("JoinConfig", format)?).await?;
        assert!(planned.contains("cannot read the bootstrap data"), "{planned}");

        t.patch("AWSMachinePool", &name, json!({"spec": spec})).await?;
        wait_event(t, &name, "no default route").await?;
        t.wait_says("AWSMachinePool", &name, "Stalled").await?;
        let first = t.sandbox.aws().history(&name);
        assert!(first.len() > 2 && first[..2].iter().all(|it| it.running && !it.held), "{first:?}");
        Ok(())
    })
}

/// All that `poolwright plan` prints for a manifest.
async fn plan(t: &Test, manifest: &Manifest) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": manifest.objects()});
    std::fs::write(&file, list.to_string())?;
    let command =
        format!("poolwright plan -n {} -f {} 2>&1 || true", t.namespace(), file.path().display());
    crate::reader::Reader { t, env: t.sandbox.write_env()? }.types(&command).await
}

async fn wait_event(t: &Test, name: &str, words: &str) -> Result<()> {
    wait(&format!("an Event says {words:?}"), async || {
        Ok(t.events(name).await?.iter().any(|event| event.to_string().contains(words)))
    })
    .await
}

/// Tells the API server whose a token is, as EKS's authenticator does.
fn authenticate(region: &Region, mut review: Value) -> Value {
    let owner = region.eks_token_owner(review.text("/spec/token"));
    let user = json!({"username": owner, "groups": ["poolwright"]});
    review["status"] = json!({"authenticated": owner.is_some(), "user": user});
    review
}

#[test]
fn a_remote_cluster_is_reached_with_the_providers_tokens_until_its_last_node_is_drained()
-> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let webhook = tempfile::NamedTempFile::new()?;
    let config = json!({
        "clusters": [{"name": "eks", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        "current-context": "eks",
    });
    std::fs::write(&webhook, config.to_string())?;
    let flag = format!("--authentication-token-webhook-config-file={}", webhook.path().display());
    alone(Options { api_server_args: vec![flag], azure: false, ..Options::default() }, async |t| {
        let (region, name) = (t.sandbox.aws().region(REGION), t.named("remote"));
        let known = region.clone();
        let review = post(async move |Json(review)| Json(authenticate(&known, review)));
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(axum::serve(listener, Router::new().fallback(review)).into_future());

        let (cluster, pool) = guide(&region, Layout::Eksctl, &name)?;
        let admin: Value = serde_json::from_slice(&std::fs::read(t.sandbox.kubeconfig())?)?;
        let server = &admin["clusters"][0]["cluster"];
        let authority = BASE64_STANDARD.decode(server.text("/certificate-authority-data"))?;
        region.set_eks_endpoint(&name, server.text("/server"), str::from_utf8(&authority)?);
        region.set_eks_tag(&name, "poolwright.dev/namespaces", t.namespace());
        let hold = json!({"metadata": {"annotations": {HOLD_ANNOTATION: "kubeconfig"}}});
        t.apply(cluster.clone().with("Cluster", hold)?).await?;
        t.apply(&pool).await?;

        let secret = format!("{name}-kubeconfig");
        wait_event(t, &name, "node-rules.yaml").await?;
        holds("the warning is not written again", t.polls(3), async || {
            let mut events = t.events(&name).await?;
            events.retain(|event| event["reason"] == "NoClusterAccess");
            Ok(events.iter().all(|event| event["series"].is_null()))
        })
        .await?;
        assert_eq!(t.find("Secret", &secret).await?, None);
        let reader = crate::reader::Reader { t, env: t.sandbox.write_env()? };
        reader.types(&crate::reader::blocks("aws.md", &["{ echo"])?.concat()).await?;
        t.wait_running("MachinePool", &name, 2).await?;

        let make_due = async || {
            let before = t.get("Secret", &secret).await?;
            t.annotate("Secret", &secret, "poolwright.dev/renew-at", Some("2020-01-01T00:00:00Z"))
                .await?;
            anyhow::Ok(before["data"].clone())
        };
        let renewal = async || {
            // Two tokens that are signed in the same second are the same.
            let first = make_due().await?;
            wait("the token is renewed", async || Ok(make_due().await? != first)).await
        };
        renewal().await?;

        let web = t.workload("web", 2, 2).await?;
        t.delete("MachinePool", &name).await?;
        t.delete("AWSManagedControlPlane", &name).await?;
        wait("the control plane is gone", async || {
            Ok(t.find("AWSManagedControlPlane", &name).await?.is_none())
        })
        .await?;
        renewal().await?;

        // A kubeconfig of the user's stays as it is.
        let own = json!({"stringData": {"value": admin.to_string()}});
        t.patch("Secret", &secret, own).await?;
        let own = make_due().await?;
        holds("the user's kubeconfig stays", t.polls(2), async || {
            Ok(t.get("Secret", &secret).await?["data"] == own)
        })
        .await?;
        web.remove().await?;
        wait("the Secret has gone with the nodes", async || {
            Ok(t.find("Secret", &secret).await?.is_none())
        })
        .await?;
        assert!(t.sandbox.aws().instances(&name).is_empty());

        let mut said = json!(t.events(&name).await?).to_string();
        for log in ["logs/core.log", "logs/aws.log"] {
            said += &std::fs::read_to_string(t.sandbox.folder().join(log))?;
        }
        assert!(!said.contains("k8s-aws-v1."), "a token has reached a log or an Event");
        Ok(())
    })
}
