//! Checks that a step really came to its end, since the clock goes by what the groups say.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kube::api::ListParams;
use poolwright_sandbox::{Mark, Object, Scope};
use serde_json::json;

use crate::fleet::{Fleet, count};
use crate::plan::Step;
use crate::shape::NAMESPACES;
use crate::stage::Stage;

const PAGE_SIZE: u32 = 500;

pub(crate) async fn fleet(stage: &Stage, fleet: &Fleet, step: Step) -> Result<()> {
    let (wanted, scopes, [_, member]) =
        (fleet.wanted(), fleet.scopes(), fleet.shape.infrastructure());
    for (what, found) in [
        ("Machines", count(&scopes, "Machine").await?),
        ("infrastructure objects", count(&scopes, member).await?),
        ("Nodes", stage.nodes.count().await?),
        ("instances", stage.instances()),
    ] {
        ensure!(found == wanted, "there are {found} {what}, and not {wanted}");
    }
    match step {
        Step::Up | Step::Roll | Step::Notices => running(&scopes, wanted).await,
        _ => Ok(()),
    }
}

pub(crate) async fn running(scopes: &[Scope], wanted: usize) -> Result<()> {
    let mut running = 0;
    for scope in scopes {
        let (api, mut params) =
            (scope.api("Machine").await?, ListParams::default().limit(PAGE_SIZE));
        loop {
            let page = api.list(&params).await?;
            let runs = page.items.iter().map(|it| json!(it)).filter(|machine| {
                machine.is("Ready")
                    && machine.text("/status/phase") == "Running"
                    && !machine.text("/status/nodeRef/name").is_empty()
            });
            running += runs.count();
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
    }
    ensure!(running == wanted, "{running} Machines run and are ready, and not {wanted}");
    Ok(())
}

/// Each shard is a user of its own, and must have been the only one to write in its namespace.
pub(crate) fn shards_keep_apart(stage: &Stage, since: Mark) -> Result<()> {
    if stage.shape.shards == 1 {
        return Ok(());
    }
    let writes = stage.sandbox.audit().since(since)?;
    let [first, second] = NAMESPACES.map(|namespace| {
        BTreeSet::from_iter(writes.iter().filter(|it| it.namespace == namespace).map(|it| &it.user))
    });
    ensure!(
        first.len() == 1 && second.len() == 1 && first != second,
        "the shards' namespaces were written by {first:?} and {second:?}"
    );
    Ok(())
}
