//! A deleted pool: every Node is drained, then the cloud's pool goes, and then the members.

use poolwright_api::MachinePool;
use poolwright_engine::meta;

use super::{Notes, act, members, roster::Roster, snapshot, status};
use crate::{
    FINALIZER, Trouble,
    job::Job,
    link::{Link, Session},
    request::Record,
    rollout::{self, Goal},
    trouble::Halt,
};

pub(super) async fn advance(
    job: &mut Job<'_>,
    owner: Option<&MachinePool>,
    session: &mut Session,
    notes: &mut Notes,
) -> Result<(), Halt> {
    if !meta::has_finalizer(&*job.object, FINALIZER) || Record::of(&job.object)?.is_none() {
        return Ok(job.edit(|object| meta::remove_finalizer(object, FINALIZER)).await?);
    }
    let no_inputs = Err(Trouble::waiting("Deleting", "it is being deleted"));
    let mut link = Link::open(job, session, &no_inputs).await?;
    let sight = link.look().await?;
    let listing = sight.listing.clone().unwrap_or_default();
    let mut roster = Roster::read(&mut link, &sight, &mut notes.ledger).await?;
    members::sync(&mut link, owner, &mut roster, false, &mut notes.ledger).await?;
    status::list_instances(&mut link, &roster, None).await?;

    let snapshot = snapshot(&link, Goal::Teardown, &roster, &listing, false);
    let plan = rollout::plan(&snapshot);
    act::carry_out(&mut link, &plan, &roster, None, notes).await?;
    // A member whose instance the list lacks, but may yet show, has to be drained like the rest.
    if !plan.delete_pool || !roster.is_drained() {
        members::dismiss(&link, &roster.members, roster.unlisted()).await?;
        return Err(Trouble::waiting(
            "Deleting",
            status::waits(&roster).unwrap_or_else(|| "its nodes are being drained".to_owned()),
        )
        .into());
    }
    notes.ledger.ending(roster.ids());
    link.delete().await?;
    members::release_all(link.job, &roster).await?;
    link.finish().await
}
