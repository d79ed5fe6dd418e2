//! What a run's edits ask for, and what they permit on the way there.

use std::time::SystemTime;

use crate::{Edit, Image, Kind};

/// Where the edits so far lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Runs(usize, Image),
    Gone,
}

impl Goal {
    pub(crate) fn after(self, edit: Edit) -> Self {
        match (self, edit) {
            (_, Edit::Create(size)) => Self::Runs(size, Image::First),
            (Self::Runs(_, image), Edit::Scale(size)) => Self::Runs(size, image),
            (Self::Runs(size, _), Edit::Boot(image)) => Self::Runs(size, image),
            (_, Edit::Delete | Edit::DeleteNamespace) => Self::Gone,
            _ => self,
        }
    }

    pub(crate) fn size(self) -> usize {
        match self {
            Self::Runs(size, _) => size,
            Self::Gone => 0,
        }
    }
}

/// How many instances a run may have from some time on. Core may act on any spec that it has not
/// yet seen superseded, so this spans all the sizes since the run last settled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub(super) since: SystemTime,
    pub(super) least: usize,
    largest_size: usize,
    /// Whether a node may be getting its successor before it goes.
    replaces: bool,
    rolls: bool,
    pub(super) is_frozen: bool,
    /// A node that the cloud is about to take gets its successor besides any surge.
    noticed: usize,
    /// Now and then a fallback instance gets a successor, to see whether the shortage has ended.
    is_short: bool,
}

impl Allowance {
    pub(crate) fn at_rest(size: usize) -> Self {
        let since = SystemTime::now();
        Self {
            since,
            least: size,
            largest_size: size,
            replaces: false,
            rolls: false,
            is_frozen: false,
            noticed: 0,
            is_short: false,
        }
    }

    pub(crate) fn settled(&self, size: usize) -> Self {
        Self { is_short: self.is_short, ..Self::at_rest(size) }
    }

    pub(super) fn most(&self, kind: Kind, under_upstream: bool) -> usize {
        // Upstream's core makes a deployment's Machines, and knows of no freeze.
        let surge_waits = self.is_frozen && (kind.is_pool() || !under_upstream);
        let surge = if self.rolls && !surge_waits {
            kind.surge(self.largest_size)
        } else {
            (self.replaces || self.is_short).into()
        };
        self.largest_size + surge + self.noticed
    }

    pub(crate) fn widened(&self, edit: Edit) -> Self {
        let mut next = Self { since: SystemTime::now(), ..*self };
        match edit {
            Edit::Create(size) | Edit::Scale(size) => {
                // Growing again while a node drains gives that one its successor at once.
                if self.least < self.largest_size && size > self.least {
                    next.replaces = true;
                }
                // Core may hear of an earlier notice only after it has scaled in.
                next.least = self.least.min(size.saturating_sub(self.noticed));
                next.largest_size = self.largest_size.max(size);
            }
            Edit::Boot(_) => next.rolls = true,
            Edit::SetPolicy { is_frozen } => next.is_frozen = is_frozen,
            Edit::DeleteMachine => {
                // A pool's Machine waits for its successor where it can, and a deployment's does not.
                next.replaces = true;
                next.least = self.least.saturating_sub(1);
            }
            Edit::Notice => {
                next.noticed += 1;
                next.least = self.least.saturating_sub(1);
            }
            Edit::RunShort => next.is_short = true,
            Edit::RotateToken | Edit::RunWorkload | Edit::SetBudget(_) | Edit::Accident(_) => {}
            Edit::Delete | Edit::DeleteNamespace => next.least = 0,
        }
        next
    }
}
