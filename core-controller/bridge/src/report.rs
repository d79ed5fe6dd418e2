//! The status that a pass over a provider's object is making, and when the next pass is due.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use poolwright_engine::{
    Next, Reason,
    conditions::{self, Finding},
};
use tokio::time::Instant;

use crate::{NotReady, not_ready::user_path, polls::Seat, status::Status};

const RETRY_KUBERNETES: Duration = Duration::from_secs(5);

pub(crate) struct Report {
    pub(crate) status: Status,
    pub(crate) findings: Vec<Finding>,
    /// `findings` is all that there is to say, so conditions of other types go.
    pub(crate) complete: bool,
    /// The first thing that went wrong without stopping the pass.
    pub(crate) not_ready: Option<NotReady>,
    pub(crate) next: Next,
    /// Its place in the polls. A pass that does not keep it, as while paused, gives it up.
    pub(crate) seat: Option<Arc<Seat>>,
}

impl Report {
    pub(crate) fn new(status: Status) -> Self {
        Self {
            status,
            findings: Vec::new(),
            complete: false,
            not_ready: None,
            next: Next::OnChange,
            seat: None,
        }
    }

    /// Notes why the object is not ready. A failure displaces a mere wait.
    pub(crate) fn note(&mut self, not_ready: impl Into<NotReady>) {
        let not_ready = not_ready.into();
        if not_ready.reason == Reason::KubernetesError {
            // No event says when that is over.
            self.wake_in(RETRY_KUBERNETES);
        }
        if self.not_ready.as_ref().is_none_or(|first| not_ready.is_failure && !first.is_failure) {
            self.not_ready = Some(not_ready);
        }
    }

    pub(crate) fn wake_in(&mut self, delay: Duration) {
        self.next = self.next.or(Next::After(delay));
    }

    pub(crate) fn wake_at(&mut self, moment: Instant) {
        self.wake_in(moment.saturating_duration_since(Instant::now()));
    }

    /// Whether the stored condition of a type has another reason than this.
    pub(crate) fn is_news(&self, type_: &str, reason: &str) -> bool {
        conditions::find(&self.status.common.conditions, type_)
            .is_none_or(|was| was.reason != reason)
    }

    pub(crate) fn ignored_fields(&mut self, paths: &[String]) {
        if !paths.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| user_path(path)).collect();
            let message =
                format!("these fields are accepted and have no effect: {}", paths.join(", "));
            self.findings
                .push(Finding::new("FieldsIgnored", true, Reason::NotActedOn).saying(message));
        }
    }

    pub(crate) fn into_status(mut self, generation: Option<i64>, now: Timestamp) -> Status {
        let conditions = &mut self.status.common.conditions;
        let is_found = |type_: &str| self.findings.iter().any(|finding| finding.type_ == type_);
        conditions.retain(|old| !self.complete || is_found(&old.type_));
        for finding in self.findings {
            conditions::set(conditions, finding, generation, now);
        }
        self.status
    }
}
