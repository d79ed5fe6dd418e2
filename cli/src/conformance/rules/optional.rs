//! The optional RPCs that a provider claims.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use poolwright_proto::{
    BatchListInstancesRequest, Capability, CheckClusterRequest, Cluster, KindType,
    ListInstancesResponse, ListPoolsRequest, Pool, ReferenceType, json, time,
};
use serde_json::Value;

use super::errors::{INVALID, with_unknown_field};
use super::fields::is_camel_case;
use super::{Rule, rules};
use crate::conformance::bench::Bench;
use crate::conformance::verdict::{Checked, refused, require, skip};

pub const INFO: &[Rule] = rules! {
    "provider-info" (All) => info,
        "GetProviderInfo describes the sample's kind, with structural schemas.",
        "Give each kind a name and a type, and each field of a schema a `type`.";
};

pub const RULES: &[Rule] = rules! {
    "plan" (All) => plan,
        "PlanPool foresees what UpdatePool would do, and writes nothing.",
        "Run the comparison that UpdatePool runs, and return it without acting.";
    "plan-absent" (All) => plan_absent,
        "PlanPool says that an absent pool does not exist, and makes nothing.",
        "Answer with `exists` false, and not with an error.";
    "check-cluster" (All) => check_cluster,
        "CheckCluster accepts a cluster in which a pool runs, and any access that it gives is whole.",
        "Fail only for what would stop CreatePool. Does the sample lack `clusterObjects`?";
    "list-pools" (All) => list_pools,
        "ListPools gives a cluster's own pools, in a form that other calls accept.",
        "Filter by installation, namespace and cluster, and fill in `kind` and `place`.";
};

/// After the rules on what a list says, since a list that is unsteady fails this one too.
pub const BATCH: &[Rule] = rules! {
    "batch-list" (All) => batch_list,
        "BatchListInstances answers as ListInstances does, in the order of the request.",
        "Give one answer for each pool, and leave the page of an absent pool unset.";
};

fn claimed(bench: &Bench, capability: Capability) -> Checked {
    if bench.claims(capability) { Ok(()) } else { skip("not offered") }
}

async fn info(bench: &mut Bench) -> Checked {
    let Some(info) = &bench.info else { return skip("not offered") };
    let mut names = HashSet::new();
    for kind in &info.kinds {
        let name = &kind.name;
        require!(is_camel_case(name), "kind {name:?} is not in UpperCamelCase");
        require!(names.insert(name), "kind {name} is listed twice");
        require!(kind.r#type() != KindType::Unspecified, "kind {name} has no type");
        require!(
            kind.r#type() == KindType::Identity
                || !(kind.cluster_scoped || kind.empty_selector_is_unset),
            "kind {name} is no identity, and has `cluster_scoped` or `empty_selector_is_unset`"
        );
        for reference in &kind.references {
            let is_whole =
                !reference.field.is_empty() && reference.r#type() != ReferenceType::Unspecified;
            require!(is_whole, "a reference of {name} lacks its field or type");
        }
        for (part, schema) in [("spec", &kind.spec_schema), ("status", &kind.status_schema)] {
            if let Some(schema) = schema {
                structural(&format!("{name}.{part}"), &json::from_struct(schema))?;
            }
        }
    }
    let sample = bench.sample.kind();
    require!(info.kinds.is_empty() || bench.kind().is_some(), "no pool or machine kind {sample:?}");
    Ok(())
}

/// The demands on a CRD's schema that hand-written and generated ones most often miss.
fn structural(path: &str, schema: &Value) -> Checked {
    let is_open = ["x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"]
        .iter()
        .any(|extension| schema[extension] == true);
    require!(schema.get("$ref").is_none(), "the schema of {path} has a $ref; inline it");
    require!(schema["type"].is_string() || is_open, "the schema of {path} has no single type");
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        structural(&format!("{path}.{name}"), field)?;
    }
    if schema["type"] == "array" {
        structural(&format!("{path}[]"), &schema["items"])?;
    }
    if let Some(values) = schema.get("additionalProperties").filter(|values| **values != true) {
        let is_map = schema.get("properties").is_none();
        require!(is_map, "the schema of {path} has both properties and additionalProperties");
        if values.is_object() {
            structural(&format!("{path}.*"), values)?;
        }
    }
    Ok(())
}

async fn plan(bench: &mut Bench) -> Checked {
    claimed(bench, Capability::PlanPool)?;
    let before = bench.running(2).await?;
    let mut spec = bench.subject.spec.clone();
    let same = bench.call(bench.subject.plan(&spec)).await?;
    require!(same.exists, "PlanPool says that a running pool does not exist");
    let mistyped = bench.call(bench.subject.plan(&with_unknown_field(&spec))).await;
    refused(mistyped, INVALID, "PlanPool with an unknown config field")?;
    let change = same.changes.first().map(|change| change.description.as_str());
    // A machine keeps its settings, so the spec last sent may well differ from them.
    require!(bench.is_machine || change.is_none(), "the spec last sent would change: {change:?}");
    if !bench.is_machine {
        spec.bootstrap = None;
        let replaces = bench
            .call(bench.subject.plan(&spec))
            .await?
            .changes
            .iter()
            .any(|c| c.replaces_instances);
        require!(!replaces, "a spec with no bootstrap data would replace instances");
        if let Ok(changed) = bench.outdating_spec() {
            let changes = bench.call(bench.subject.plan(&changed)).await?.changes;
            let replaces = changes.iter().any(|change| change.replaces_instances);
            require!(replaces, "a spec that outdates instances has no change that replaces them");
        }
    }
    super::settings::outdates_nothing(bench, &before, "PlanPool").await
}

async fn plan_absent(bench: &mut Bench) -> Checked {
    claimed(bench, Capability::PlanPool)?;
    bench.running(2).await?;
    let mut absent = bench.subject.clone();
    absent.pool.name = bench.sample.new_pool().name;
    absent.pool.place = bench.sample.cluster().place;
    bench.may_make(absent.clone());
    for _ in 0..2 {
        let plan = bench.call(absent.plan(&absent.spec)).await?;
        require!(!plan.exists, "PlanPool says that a pool exists which nobody made");
    }
    Ok(())
}

async fn check_cluster(bench: &mut Bench) -> Checked {
    claimed(bench, Capability::CheckCluster)?;
    bench.running(2).await?;
    let cluster = Some(bench.sample.cluster());
    let zones =
        bench.call(CheckClusterRequest { cluster, ..Default::default() }).await?.failure_domains;
    let distinct: HashSet<_> = zones.iter().filter(|zone| !zone.is_empty()).collect();
    require!(distinct.len() == zones.len(), "a failure domain is empty or repeated: {zones:?}");
    if claimed(bench, Capability::ClusterAccess).is_ok() {
        cluster_access(bench).await
    } else {
        Ok(())
    }
}

async fn cluster_access(bench: &mut Bench) -> Checked {
    let cluster = Some(bench.sample.cluster());
    let request = CheckClusterRequest { cluster, access_only: true, ..Default::default() };
    let Some(access) = bench.call(request).await?.access else { return Ok(()) };
    require!(access.endpoint.starts_with("https://"), "the endpoint is no https URL");
    require!(
        !access.token.is_empty() && !access.certificate_authority.is_empty(),
        "the token or the authority is empty"
    );
    let soon = SystemTime::now() + Duration::from_secs(60);
    let lasts = access.expire_time.is_some_and(|at| time::from_timestamp(&at) >= soon);
    require!(lasts, "`expire_time` is unset, or less than a minute ahead");
    Ok(())
}

async fn list_pools(bench: &mut Bench) -> Checked {
    claimed(bench, Capability::ListPools)?;
    let before = bench.running(2).await?;
    let own = bench.sample.cluster();
    let found = same_named_pools(bench, own.clone()).await?;
    require!(found.len() == 1, "ListPools has a running pool {} times", found.len());
    let listed = bench.list_pages(&found[0], 0).await?;
    require!(
        listed.ids() == before.ids(),
        "the listed pool has other instances: {}",
        listed.describe()
    );
    let other = || "conformance-other".to_owned();
    // With the place, a provider need not look for the other cluster's network.
    let place = bench.subject.pool.place.clone();
    for (field, cluster) in [
        ("installation", Cluster { installation: other(), ..own.clone() }),
        ("namespace", Cluster { namespace: other(), ..own.clone() }),
        ("cluster", Cluster { name: other(), objects: Vec::new(), place, ..own.clone() }),
    ] {
        match same_named_pools(bench, cluster).await {
            Err(failure) if field == "cluster" && failure.code().is_some() => {}
            foreign => {
                require!(foreign?.is_empty(), "ListPools shows the pool to another {field}");
            }
        }
    }
    Ok(())
}

async fn batch_list(bench: &mut Bench) -> Checked {
    claimed(bench, Capability::BatchListInstances)?;
    bench.running(2).await?;
    let own = bench.subject.pool.clone();
    let absent = Pool { name: bench.sample.new_pool().name, ..own.clone() };
    let foreign = Pool { namespace: "conformance-other".to_owned(), ..own.clone() };
    let pools = vec![absent, foreign, own];
    let request = BatchListInstancesRequest { pools, ..Default::default() };
    let (mut batched, mut single) = (None, None);
    // A pool may change between two reads, and a slow list may be left out.
    for _ in 0..5 {
        let answers = bench.call(request.clone()).await?.answers;
        require!(answers.len() == 3, "3 pools got {} answers", answers.len());
        require!(answers[0].page.is_none(), "an absent pool has a page");
        require!(answers[1].page.is_none(), "the pool of another namespace has a page");
        batched = answers[2].page.as_ref().map(gist);
        single = Some(gist(&bench.call(bench.subject.list()).await?));
        if batched == single {
            break;
        }
        bench.caller.pause(bench.caller.timing.poll).await?;
    }
    require!(batched.is_some(), "a running pool has no page");
    require!(batched == single, "a running pool has another page than ListInstances gives");
    Ok(())
}

/// A page without what may differ between two lists of a pool that has not changed.
fn gist(page: &ListInstancesResponse) -> ListInstancesResponse {
    let mut page = page.clone();
    page.instances.sort_by(|left, right| left.id.cmp(&right.id));
    ListInstancesResponse { next_page_token: String::new(), poll_after: None, ..page }
}

async fn same_named_pools(bench: &mut Bench, cluster: Cluster) -> Checked<Vec<Pool>> {
    let mut request = ListPoolsRequest { cluster: Some(cluster), ..Default::default() };
    let (mut pools, mut tokens) = (Vec::new(), HashSet::new());
    loop {
        let page = bench.call(request.clone()).await?;
        pools.extend(page.pools.into_iter().filter(|pool| pool.name == bench.subject.pool.name));
        if page.next_page_token.is_empty() {
            return Ok(pools);
        }
        let is_new = tokens.insert(page.next_page_token.clone());
        require!(is_new && tokens.len() <= 10_000, "the pages of ListPools never end");
        request.page_token = page.next_page_token;
    }
}
