//! AWSMachine: one EC2 instance, found by its owner tag and launched under a derived token.

mod adopt;
mod choices;
mod in_place;
mod run;
mod wanted;

use std::time::Duration;

use poolwright_proto::*;
use poolwright_provider_kit::{Lifecycle, Result, async_trait, image_max_age, max_age};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    aws::{Failure, READ_LAG, Tolerate},
    call::{self, Call, POLL_SOON},
    config::MachineConfig,
    launch::IgnitionStore,
    resources::{Ec2Instance, ImageRecord, Power, recent_shortages},
    tags,
};

/// A list that must be newer than this is not worth a read of the whole region.
const SHORTEST_SHARED_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Machine {
    call: Call,
    /// The request's spec, if it has one.
    spec: Option<(PoolSpec, MachineConfig)>,
}

/// The instance in EC2.
#[derive(JsonSchema, Serialize)]
pub(crate) struct MachineStatus {
    /// Its id.
    #[serde(rename = "instanceID", default)]
    instance_id: String,
}

impl Machine {
    pub fn new(mut call: Call, spec: Option<&PoolSpec>) -> Result<Self> {
        let spec = call::with_config::<MachineConfig>(spec)?;
        IgnitionStore::locate(&mut call, spec.as_ref().and_then(|(_, it)| it.ignition.as_ref()))?;
        Ok(Self { call, spec })
    }

    fn what(&self) -> String {
        format!("instance of {}", self.call.owner)
    }

    /// The owner's instances that EC2 still lists, read now.
    async fn owned(&self) -> Result<Vec<Ec2Instance>> {
        let owned = self.call.aws.instances_now(&self.call.owner).await?;
        self.note_seen(&owned);
        Ok(owned)
    }

    /// The `n`th idempotency token for the choice of this `rank`. It ignores the settings, so that a
    /// repeat with a newer join token does not launch a second instance.
    fn token(&self, rank: usize, n: usize) -> String {
        let first = self.call.token("instance", "");
        match (rank, n) {
            (0, 0) => first,
            (0, _) => format!("{first:.56}-{n}"),
            _ => format!("{first:.56}-{rank}-{n}"),
        }
    }

    /// Whether this incarnation of the machine launched the instance.
    fn has_launched(&self, instance: &Ec2Instance) -> bool {
        instance.client_token.starts_with(&format!("{:.56}", self.token(0, 0)))
    }

    /// EC2 also lists, for an hour, the ended instances of earlier machines of this name.
    fn note_seen(&self, owned: &[Ec2Instance]) {
        if owned.iter().any(|it| it.power != Power::Terminated || self.has_launched(it)) {
            self.call.aws.recent.mark_visible(&self.what());
        }
    }

    /// Its live instance, or with `adopt` the one that it may take.
    async fn find(&self, adopt: bool) -> Result<Option<Ec2Instance>> {
        match self.owned().await?.into_iter().find(|instance| !instance.has_ended()) {
            None if adopt => self.find_unowned().await,
            found => Ok(found),
        }
    }

    async fn terminate(&self, id: &str) -> Result<()> {
        let aws = &self.call.aws;
        let request = aws.ec2.terminate_instances().instance_ids(id);
        aws.write("ec2:TerminateInstances", request.send()).await.tolerate(Failure::is_absent)?;
        Ok(())
    }
}

#[async_trait]
impl Lifecycle for Machine {
    async fn create(&self, request: &CreatePoolRequest) -> Result<Resolved> {
        // A machine that has to wait for its launch spends no reads meanwhile.
        self.call.aws.pacers.check("ec2:RunInstances")?;
        let _writing = self.call.writing();
        // Each choice has its own token, so only a read shows what an earlier process launched.
        let fallback = self.spec.as_ref().map(|(_, config)| &config.fallback);
        if fallback.is_some_and(|it| it.on_demand || !it.instance_types.is_empty()) {
            tokio::time::sleep_until(self.call.aws.opened + READ_LAG).await;
        }
        let owned = self.owned().await?;
        if let Some(instance) = owned.iter().find(|instance| !instance.has_ended()) {
            return self.converge(instance).await;
        }
        if let Some(instance) = owned.iter().find(|instance| self.has_launched(instance)) {
            return Err(run::ended(&format!("{} ({})", instance.id, instance.state_reason)));
        }
        if owned.iter().any(|instance| instance.power == Power::ShuttingDown) {
            let message = "the machine's last instance is still shutting down";
            return Err(Error::because(Reason::Conflict, message).retry_after(POLL_SOON));
        }
        let Some(instance) = self.find_unowned().await? else { return self.launch().await };
        tags::ownership(&instance.tags, &self.call.owner)
            .claim(&format!("instance {}", instance.id), request.adopt)?;
        self.converge(&instance).await
    }

    async fn update(&self, request: &UpdatePoolRequest) -> Result<Option<Resolved>> {
        let instance =
            self.find(request.adopt).await?.ok_or_else(|| self.call.not_found("instance"))?;
        let _writing = self.call.writing();
        let resolved = match self.spec {
            Some(_) => Some(self.converge(&instance).await?),
            None => None,
        };
        if request.remove_instance_ids.contains(&instance.id) {
            self.terminate(&instance.id).await?;
        }
        Ok(resolved)
    }

    async fn delete(&self, _: &DeletePoolRequest) -> Result<DeletePoolResponse> {
        let _writing = self.call.writing();
        let mut owned = self.owned().await?;
        owned.retain(|instance| instance.power != Power::Terminated);
        if self.call.aws.recent.may_appear(&self.what()) {
            return Ok(call::remaining(vec![self.what()]));
        }
        for instance in owned.iter().filter(|instance| !instance.has_ended()) {
            self.terminate(&instance.id).await?;
        }
        IgnitionStore::of(&self.call).empty(&[]).await?;
        Ok(call::remaining(owned.iter().map(|it| format!("instance {}", it.id)).collect()))
    }

    async fn list(&self, request: &ListInstancesRequest) -> Result<ListInstancesResponse> {
        let mut owned = Vec::new();
        if max_age(request) >= SHORTEST_SHARED_AGE {
            let shared = self.call.aws.instances(self.call.max_age(request)).await?;
            owned.extend(shared.owned_by(&self.call.owner).cloned());
            self.note_seen(&owned);
        }
        // A list of many can lose an entry between pages, so absence is asked for again.
        if owned.iter().all(|instance| instance.power == Power::Terminated) {
            owned = self.owned().await?;
        }
        owned.retain(|instance| instance.power != Power::Terminated);
        owned.sort_by_key(|instance| (instance.has_ended(), instance.launched));
        let first = owned.first().ok_or_else(|| self.call.not_found("instance"))?;
        let status = MachineStatus { instance_id: first.id.clone() };
        let under_way = matches!(first.power, Power::Pending | Power::ShuttingDown);
        let report = |it: &Ec2Instance| Instance {
            fallback: it.tags.contains_key(tags::FALLBACK),
            ..it.report()
        };
        let mut list = ListInstancesResponse {
            instances: owned.iter().map(report).collect(),
            shortages: recent_shortages(owned.iter(), |it| it.tags.get(tags::FALLBACK).cloned()),
            size: 1,
            state: PoolState::Ready.into(),
            status: Some(json::to_struct(&serde_json::json!(status))),
            poll_after: under_way.then(|| time::to_duration(POLL_SOON)),
            ..Default::default()
        };
        let channel = first.tags.get(tags::CHANNEL).cloned().unwrap_or_default();
        let image = Some(ImageRecord { id: first.image.clone(), channel });
        self.call.aws.add_images(&mut list, image, image_max_age(request)).await;
        Ok(list)
    }

    async fn plan(&self, request: &PlanPoolRequest) -> Result<PlanPoolResponse> {
        let found = if request.resolve_only { None } else { self.find(false).await? };
        let (resolved, changes) = match &found {
            Some(instance) => self.changes(instance).await?,
            None if request.resolve_only => (self.preview().await?, Vec::new()),
            None => (self.resolve().await?.resolved, Vec::new()),
        };
        Ok(PlanPoolResponse { resolved: Some(resolved), exists: found.is_some(), changes })
    }
}
