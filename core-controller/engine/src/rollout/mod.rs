//! The trial of new settings, which pools and deployments share.
//!
//! A revision starts with one node, the canary, which has to stay healthy for the soak. Each old node
//! is then vacated, and is given up only when its workloads are ready elsewhere. If a new node or a
//! workload fails, the rollout halts and the old node takes its Pods back.
//!
//! In each pass the caller has a [`Trial`] review the group, plans within the [`Permit`] that it
//! gets, asks the trial to clear the nodes that the plan picks, and stores the [`Journal`].

mod clearing;
mod gauges;
mod journal;
mod member;
mod peers;
mod turns;
mod vacating;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::Timestamp;

pub use self::{
    gauges::Gauges,
    journal::{ChosenImage, Halt, Journal, LaunchSettings, Revision, Stage},
    member::{Member, Symptom},
    turns::is_marked,
};
use self::{
    member::Verdict,
    vacating::{Censuses, Checks},
};
use crate::{
    Connection, Engine, Error, Next, Pass, Reason,
    conditions::Finding,
    gate::Permit,
    policy::{self, Limits},
    size::Budget,
};

/// An instance may seem this much older than the revision that launched it, by the cloud's clock.
const CLOCK_SLACK: Duration = Duration::from_secs(60);
/// The edits of one commit arrive within this, unless the soak is shorter still.
const ONE_COMMIT: Duration = Duration::from_secs(5);

/// What a trial remembers from pass to pass. After a restart a new node that fails is taken for one
/// that has not joined.
#[derive(Default)]
pub struct TrialMemory {
    /// When each new member became healthy.
    healthy_since: HashMap<String, Timestamp>,
    checks: Checks,
    censuses: Censuses,
    /// When each member whose Pods ask to stay was last found to have one, and the words for that.
    refusals: HashMap<String, (Timestamp, String)>,
}

/// A pool or deployment, as one pass sees it.
pub struct Group {
    /// The UID of the MachinePool or MachineDeployment.
    pub uid: String,
    /// The settings that `is_new` was judged by, and a digest of them. `None` while it cannot be trusted.
    pub revision: Option<(String, LaunchSettings)>,
    /// Its instances, but for those on their way out.
    pub members: Vec<Member>,
    /// How many are on their way out.
    pub leaving: usize,
    /// Its whole budget.
    pub budget: Budget,
    /// The user has paused its rollout.
    pub is_paused: bool,
}

/// One pass over the trial of one group.
pub struct Trial<'a> {
    engine: &'a Engine,
    pass: &'a Pass,
    connection: Connection,
    limits: Limits,
    memory: &'a mut TrialMemory,
    now: Timestamp,
    permit: Permit,
    /// The names of the Nodes that run the settings on trial.
    new_nodes: BTreeSet<String>,
    /// The UID of the group.
    uid: String,
    /// Why it is not the group's time or turn.
    closed: Option<(Reason, String)>,
    /// What the rollout waits for.
    waiting: Option<(Reason, String)>,
    /// The caller stores it before it lets any node go.
    pub journal: Journal,
    /// When to look again.
    pub next: Next,
}

impl<'a> Trial<'a> {
    /// Takes up the trial where the journal left it.
    pub fn new(
        (engine, pass): (&'a Engine, &'a Pass),
        connection: Connection,
        limits: Limits,
        journal: Journal,
        memory: &'a mut TrialMemory,
        now: Timestamp,
    ) -> Self {
        let (permit, new_nodes, uid, closed, waiting, next) = Default::default();
        Self {
            engine,
            pass,
            connection,
            limits,
            memory,
            now,
            permit,
            new_nodes,
            uid,
            closed,
            waiting,
            journal,
            next,
        }
    }

    /// Judges the new nodes and the moved workloads, and returns what the rollout may do.
    pub async fn review(&mut self, group: &Group) -> Result<Permit, Error> {
        let is_judged = group.budget.desired > 0;
        self.permit =
            Permit { asks: true, is_judged, is_canary: true, holds: true, is_closed: false };
        self.uid.clone_from(&group.uid);
        let old = || group.members.iter().filter(|member| !member.is_new);
        let has_old = old().next().is_some();
        self.new_nodes =
            group.members.iter().filter(|it| it.is_new).filter_map(Member::node_name).collect();
        // The provider can outdate instances by itself, as when it finds a newer image.
        if let Some((id, settings)) = group.revision.clone()
            && (id != self.journal.id() || (has_old && self.journal.stage == Stage::Done))
        {
            let (outdated, outdated_nodes) =
                (old().count(), old().filter_map(Member::node_name).collect());
            // Half of a commit is nothing to go back to.
            if self.journal.stage == Stage::Canary && self.now < self.commit_ends() {
                self.journal.revisions.pop();
            }
            self.journal.begin(Revision {
                id,
                settings,
                began: self.now,
                outdated,
                outdated_nodes,
                number: 0,
            });
        }
        self.consult_policies(group).await?;
        let Ok(workload) = self.connection.clone() else { return Ok(self.permit) };
        let is_awaited = |halt: &Halt, it: &Member| {
            halt.awaited.as_ref() == Some(&it.id) && it.healthy_since().is_some()
        };
        if self
            .journal
            .halt()
            .is_some_and(|halt| group.members.iter().any(|it| is_awaited(halt, it)))
        {
            self.journal.resume(false);
            self.next = Next::After(Duration::ZERO);
        }
        self.tidy_nodes(&workload, group).await?;
        self.tidy_turns(&workload, group).await?;
        if group.revision.is_none() {
            return Ok(self.permit);
        }

        if matches!(self.journal.stage, Stage::Canary | Stage::Rolling)
            && (has_old || self.journal.moved.is_some())
        {
            self.judge_nodes(group);
            self.judge_workloads(&workload, group).await?;
        } else {
            (self.memory.healthy_since, self.memory.checks) = Default::default();
        }
        if !has_old && self.journal.moved.is_none() && self.journal.halt().is_none() {
            self.journal.stage = Stage::Done;
            if group.members.iter().any(|member| member.is_available) {
                self.journal.last_good = self
                    .journal
                    .current()
                    .map(|it| Revision { outdated_nodes: Vec::new(), ..it.clone() });
            }
        }
        if matches!(self.journal.stage, Stage::Done | Stage::Overruled) {
            self.permit =
                Permit { is_judged: false, is_canary: false, holds: false, ..self.permit };
        }
        Ok(self.permit)
    }

    /// Finds out whether it is the group's time and turn.
    async fn consult_policies(&mut self, group: &Group) -> Result<(), Error> {
        let is_due = group.members.iter().any(|member| member.is_due);
        self.journal.is_urgent &= is_due || group.revision.is_none();
        if !is_due || self.journal.is_urgent {
            return Ok(());
        }
        self.closed = match policy::closed(&self.limits.policies, self.now) {
            Some(closed) => {
                self.wake_at(closed.opens.unwrap_or(Timestamp::MAX));
                Some((closed.reason, closed.message))
            }
            None => self.awaited_peer().await?.map(|message| (Reason::WaitingForTurn, message)),
        };
        self.permit.is_closed = self.closed.is_some();
        Ok(())
    }

    /// Whether the settings are so new that more edits of the same commit may follow.
    pub fn is_fresh(&mut self) -> bool {
        self.wake_at(self.commit_ends());
        self.now < self.commit_ends()
    }

    fn commit_ends(&self) -> Timestamp {
        self.began() + ONE_COMMIT.min(self.limits.soak)
    }

    fn began(&self) -> Timestamp {
        self.journal.current().map_or(self.now, |revision| revision.began)
    }

    /// The RollingOut condition, if it is the trial that holds the rollout up.
    pub fn finding(&self) -> Option<Finding> {
        let halted = self.journal.halt().map(|halt| (Reason::Stalled, halt.message.clone()));
        let (reason, message) = halted.or(self.waiting.clone()).or(self.closed.clone())?;
        Some(Finding::new("RollingOut", true, reason).saying(message))
    }

    fn judge_nodes(&mut self, group: &Group) {
        let began = self.began();
        let new = || group.members.iter().filter(|member| member.is_new);
        let mut was_healthy = std::mem::take(&mut self.memory.healthy_since);
        let mut is_any_unwell = false;
        // After a revert, the nodes that were there all along are not on trial.
        for member in new().filter(|member| member.created + CLOCK_SLACK > began) {
            let mut since = was_healthy.remove(&member.id);
            match member.judge(since, &self.limits, self.now) {
                Verdict::Healthy(healthy_since) => since = Some(healthy_since),
                Verdict::Starting(until) => self.wake_at(until),
                Verdict::Unwell(until) => {
                    is_any_unwell = true;
                    self.wake_at(until);
                }
                Verdict::NeverJoined(cause) => {
                    return self.halt(
                        &cause,
                        Halt { awaited: Some(member.id.clone()), ..Halt::default() },
                    );
                }
                Verdict::Failed(cause) => {
                    let failed = blame(group, |it| it.id == member.id);
                    return self.halt(&cause, Halt { failed, ..Halt::default() });
                }
            }
            self.memory.healthy_since.extend(since.map(|since| (member.id.clone(), since)));
        }

        let canary = new()
            .filter_map(|it| Some((it.healthy_since()? + self.limits.soak, it.node_name()?)))
            .min();
        let has_soaked = canary.as_ref().is_some_and(|(until, _)| *until <= self.now);
        if let Some((until, name)) = canary.filter(|_| !has_soaked) {
            self.wake_at(until);
            let message =
                format!("the first new Node, {name}, has to stay healthy until {until:.0}");
            self.waiting = Some((Reason::Soaking, message));
        }
        // With no surge, an old node has to go before there can be a canary.
        let needs_room = group.budget.surge == 0 && new().next().is_none() && group.leaving == 0;
        self.permit.is_canary = self.journal.stage == Stage::Canary || !has_soaked;
        self.permit.holds = is_any_unwell || !(has_soaked || needs_room);
    }

    fn halt(&mut self, cause: &str, halt: Halt) {
        let message = format!(
            "the rollout has halted, and the old nodes keep serving: {cause}. Correct the change, or \
             go back with `poolwright rollout undo NAME`. If the cause lay elsewhere, run `poolwright \
             rollout resume NAME`"
        );
        (self.journal.stage, self.journal.moved) = (Stage::Halted(Halt { message, ..halt }), None);
        (self.permit.holds, *self.memory) = (true, TrialMemory::default());
    }

    fn wake_at(&mut self, time: Timestamp) {
        if let Ok(delay) = Duration::try_from(time.duration_since(self.now))
            && time < Timestamp::MAX
        {
            self.next = self.next.or(Next::After(delay));
        }
    }
}

/// The new members that are to take no more Pods: the guilty ones, or all if the old ones suffice.
fn blame(group: &Group, is_guilty: impl Fn(&Member) -> bool) -> Vec<String> {
    let (new, old): (Vec<_>, Vec<_>) = group.members.iter().partition(|member| member.is_new);
    let are_spare = old.len() >= group.budget.desired;
    new.into_iter().filter(|it| are_spare || is_guilty(it)).map(|it| it.id.clone()).collect()
}
