//! Providers that are absent, hung or wrong: each is a condition, and harms no other pool.

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use poolwright_e2e::*;
use poolwright_proto::{
    self as proto, Instance, InstanceState, ListInstancesResponse as Listing,
    pool_provider_server::{PoolProvider, PoolProviderServer},
};
use tonic::{Request, Response, Status};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Vice {
    #[default]
    None,
    FailsToList,
    Throttles,
    FailsOnTheSecondPage,
    ListsNothing,
    ListsTwice,
    PagesForEver,
    FillsPagesForEver,
    AnswersTooMuch,
    InventsAState,
    Hangs,
    RefusesTheSpec,
}

/// A provider of one pool of two hosts, which the test starts itself.
#[derive(Clone, Default)]
struct Scripted {
    info: Option<proto::GetProviderInfoResponse>,
    hosts: Vec<String>,
    vice: Arc<Mutex<Vice>>,
    refusals: Arc<AtomicUsize>,
    removals: Arc<AtomicUsize>,
    listed_at: Arc<Mutex<Option<Instant>>>,
}

impl Scripted {
    fn serve(
        &self,
        address: SocketAddr,
    ) -> tokio_util::task::AbortOnDropHandle<Result<(), tonic::transport::Error>> {
        let server =
            tonic::transport::Server::builder().add_service(PoolProviderServer::new(self.clone()));
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(server.serve(address)))
    }

    fn vice(&self) -> Vice {
        *self.vice.lock().unwrap()
    }

    fn take_up(&self, vice: Vice) {
        *self.vice.lock().unwrap() = vice;
    }
}

#[tonic::async_trait]
impl PoolProvider for Scripted {
    async fn get_provider_info(
        &self,
        _: Request<proto::GetProviderInfoRequest>,
    ) -> Result<Response<proto::GetProviderInfoResponse>, Status> {
        self.info.clone().map(Response::new).ok_or_else(|| Status::unimplemented(""))
    }

    async fn update_pool(
        &self,
        request: Request<proto::UpdatePoolRequest>,
    ) -> Result<Response<proto::UpdatePoolResponse>, Status> {
        let request = request.into_inner();
        self.removals.fetch_add(
            request.remove_instance_ids.len() + usize::from(request.size.is_some()),
            Ordering::SeqCst,
        );
        if self.vice() == Vice::RefusesTheSpec {
            self.refusals.fetch_add(1, Ordering::SeqCst);
            return Err(proto::Error::invalid("spec.config.colour", "must be blue").into());
        }
        Ok(Response::new(Default::default()))
    }

    async fn list_instances(
        &self,
        request: Request<proto::ListInstancesRequest>,
    ) -> Result<Response<Listing>, Status> {
        let running = |id: &String| Instance {
            id: id.clone(),
            provider_id: id.clone(),
            state: InstanceState::Running.into(),
            ..Default::default()
        };
        let mut page = Listing {
            size: 2,
            instances: self.hosts.iter().map(running).collect(),
            ..Default::default()
        };
        let token = request.into_inner().page_token;
        match self.vice() {
            Vice::None | Vice::RefusesTheSpec => {
                *self.listed_at.lock().unwrap() = Some(Instant::now())
            }
            Vice::Throttles => {
                return Err(proto::Error::because(proto::Reason::Throttled, "slow down").into());
            }
            Vice::FailsOnTheSecondPage if token.is_empty() => {
                (page.instances, page.next_page_token) = (vec![], "2".into())
            }
            Vice::FailsOnTheSecondPage => return Err(Status::not_found("the page has expired")),
            Vice::FailsToList => return Err(Status::internal("the cloud is on fire")),
            Vice::ListsNothing => page.instances.clear(),
            Vice::ListsTwice => page.instances.push(running(&self.hosts[0])),
            Vice::PagesForEver => {
                (page.instances, page.next_page_token) = (vec![], format!("{token}x"))
            }
            Vice::FillsPagesForEver => {
                let large = Instance { zone: "z".repeat(3000), ..running(&self.hosts[0]) };
                (page.instances, page.next_page_token) = (vec![large; 1000], format!("{token}x"))
            }
            Vice::AnswersTooMuch => page.revision = "x".repeat(5 << 20),
            Vice::InventsAState => page.instances[0].state = 99,
            Vice::Hangs => std::future::pending().await,
        }
        Ok(Response::new(page))
    }
}

/// Starts two hosts and applies a pool of `kind` for them.
async fn apply_pool(t: &Test, kind: &str) -> Result<Scripted> {
    let (cluster, name) = (t.plain_cluster().await?, t.named("mp"));
    let hosts = ["a", "b"].map(|host| Host {
        provider_id: format!("scripted://{}", t.named(host)),
        hostname: t.named(host),
        pool: name.clone(),
        image_boots: true,
        user_data: Join::new(t.namespace(), &cluster).cloud_config().into_bytes(),
        ..Default::default()
    });
    hosts.iter().for_each(|host| t.sandbox.kubelets().started(host.clone()));
    let reference =
        json!({"apiGroup": "infrastructure.cluster.x-k8s.io", "kind": kind, "name": name});
    let template = json!({"spec": {"clusterName": cluster, "bootstrap": {"dataSecretName": ""}, "infrastructureRef": reference}});
    let spec = json!({"clusterName": cluster, "replicas": 2, "template": template});
    t.apply(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachinePool", "metadata": {"name": name}, "spec": spec})).await?;
    Ok(Scripted { hosts: hosts.map(|host| host.provider_id).into(), ..Default::default() })
}

async fn apply_infrastructure(t: &Test, kind: &str) -> Result<()> {
    let metadata = json!({"name": t.named("mp")});
    t.apply(json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": {}})).await
}

#[test]
fn an_unknown_kind_and_an_unreachable_provider_are_conditions_that_clear() -> Result<()> {
    shared(async |t| {
        let (kind, name, address) = ("LatePool", t.named("mp"), free_address()?);
        let provider = apply_pool(t, kind).await?;
        t.wait_says("MachinePool", &name, kind).await?;

        let spec = json!({"endpoint": address.to_string(), "allowedNamespaces": ["*"], "kinds": [{"kind": kind, "type": "Pool"}]});
        let registration = json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "Provider", "metadata": {"name": "late"}, "spec": spec});
        t.apply(registration.clone()).await?;
        t.wait_says("Provider", "late", &format!("cannot be reached at {address}")).await?;
        let _server = provider.serve(address);
        t.wait_condition("Provider", "late", "Ready", "True").await?;
        apply_infrastructure(t, kind).await?;
        t.wait_running("MachinePool", &name, 2).await?;

        t.delete("Provider", "late").await?;
        t.wait_says(kind, &name, "no Provider serves").await?;
        t.apply(registration).await?;
        t.wait_condition(kind, &name, "Ready", "True").await?;
        assert_eq!(provider.removals.load(Ordering::SeqCst), 0);
        Ok(())
    })
}

#[test]
fn a_throttled_list_is_reported_only_once_the_last_one_is_old() -> Result<()> {
    shared(async |t| {
        let (kind, name, address) = ("ThrottledPool", t.named("mp"), free_address()?);
        let provider = apply_pool(t, kind).await?;
        let _server = provider.serve(address);
        t.register_provider("throttled", address, &[(kind, "Pool")]).await?;
        apply_infrastructure(t, kind).await?;
        t.wait_running("MachinePool", &name, 2).await?;
        t.wait_quiet().await?;

        provider.take_up(Vice::Throttles);
        t.wait_says(kind, &name, "slow down").await?;
        let age = provider.listed_at.lock().unwrap().context("it was never listed")?.elapsed();
        assert!(age > t.polls(4), "it was reported after {age:?}");
        provider.take_up(Vice::None);
        t.wait_condition(kind, &name, "Ready", "True").await?;
        assert_eq!(provider.removals.load(Ordering::SeqCst), 0);
        Ok(())
    })
}

#[test]
fn a_provider_that_fails_or_lies_removes_and_resizes_nothing_and_slows_no_other() -> Result<()> {
    shared(async |t| {
        let (kind, name, address) = ("ViciousPool", t.named("mp"), free_address()?);
        let provider = apply_pool(t, kind).await?;
        let _server = provider.serve(address);
        t.register_provider("vicious", address, &[(kind, "Pool")]).await?;
        apply_infrastructure(t, kind).await?;
        let machines = t.wait_running("MachinePool", &name, 2).await?;

        for (vice, expected) in [
            (Vice::FailsToList, "the cloud is on fire"),
            (Vice::FailsOnTheSecondPage, "the page has expired"),
            (Vice::ListsNothing, "whose Nodes are still ready"),
            (Vice::ListsTwice, "twice"),
            (Vice::InventsAState, "unknown state 99"),
            (Vice::Hangs, "got no answer"),
        ] {
            provider.take_up(vice);
            t.wait_says(kind, &name, expected).await.with_context(|| format!("{vice:?}"))?;
        }
        t.running_pool(Cloud::Aws, 1).await?;
        provider.take_up(Vice::None);
        t.wait_condition(kind, &name, "Ready", "True").await?;

        provider.take_up(Vice::RefusesTheSpec);
        t.patch(kind, &name, json!({"spec": {"colour": "red"}})).await?;
        t.wait_says(kind, &name, "spec.colour: must be blue").await?;
        holds("a terminal error is not retried", t.polls(3), async || {
            Ok(provider.refusals.load(Ordering::SeqCst) == 1)
        })
        .await?;

        let uids = |machines: &[Value]| {
            machines.iter().map(|it| it["metadata"]["uid"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(uids(&t.wait_running("MachinePool", &name, 2).await?), uids(&machines));
        assert_eq!(provider.removals.load(Ordering::SeqCst), 0);
        Ok(())
    })
}

/// For a core that runs under a cap on its memory.
pub async fn outsize_and_endless_answers_are_refused(t: &Test) -> Result<()> {
    let (kind, name, address) = ("WordyPool", t.named("mp"), free_address()?);
    let provider = apply_pool(t, kind).await?;
    let _server = provider.serve(address);
    t.register_provider("wordy", address, &[(kind, "Pool")]).await?;
    apply_infrastructure(t, kind).await?;
    for (vice, expected) in [
        (Vice::AnswersTooMuch, "too large"),
        (Vice::FillsPagesForEver, "or 32 MiB"),
        (Vice::PagesForEver, "its pages d"),
    ] {
        provider.take_up(vice);
        t.wait_says(kind, &name, expected).await.with_context(|| format!("{vice:?}"))?;
    }
    ensure!(provider.removals.load(Ordering::SeqCst) == 0);
    Ok(())
}

#[test]
fn an_invalid_schema_and_another_providers_kind_are_conditions_on_the_provider() -> Result<()> {
    shared(async |t| {
        let kinds = json!([
            {"name": "UntypedPool", "type": "KIND_TYPE_POOL", "specSchema": {"type": "object", "properties": {"size": {}}}},
            {"name": "AWSMachinePool", "type": "KIND_TYPE_POOL"},
            {"name": "SoundPool", "type": "KIND_TYPE_POOL"},
            {"name": "UnlistedPool", "type": "KIND_TYPE_POOL"},
        ]);
        let (address, info) = (free_address()?, serde_json::from_value(json!({"kinds": kinds}))?);
        let _server = Scripted { info: Some(info), ..Default::default() }.serve(address);
        let kinds = ["UntypedPool", "AWSMachinePool", "SoundPool", "MistypedPool"]
            .map(|kind| json!({"kind": kind, "type": "Pool"}));
        let spec = json!({"endpoint": address.to_string(), "kinds": kinds});
        t.apply(json!({"apiVersion": "poolwright.dev/v1alpha1", "kind": "Provider", "metadata": {"name": "sloppy"}, "spec": spec})).await?;

        for expected in ["properties[size].type", "belongs to Provider aws", "no kind MistypedPool"]
        {
            t.wait_says("Provider", "sloppy", expected).await?;
        }
        let crd = async |plural: &str| {
            t.find("CustomResourceDefinition", &format!("{plural}.infrastructure.cluster.x-k8s.io"))
                .await
        };
        assert!(crd("soundpools").await?.is_some() && crd("unlistedpools").await?.is_none());
        assert_eq!(crd("awsmachinepools").await?.unwrap().label("poolwright.dev/provider"), "aws");
        t.delete("Provider", "sloppy").await
    })
}
