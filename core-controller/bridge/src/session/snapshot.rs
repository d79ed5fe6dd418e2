//! Listing a pool: how often, and when an instance that the list lacks is really absent.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use jiff::Timestamp;
use poolwright_proto::{
    Capability, Error, ListInstancesRequest, Reason,
    time::{from_duration, to_duration},
};
use tokio::time::Instant;

use super::{CallKind, ProviderSession, fingerprint};
use crate::{
    NotReady,
    job::Job,
    listing::{self, Listing},
    polls::{News, Question, Schedule, Seat},
    role::Role,
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// For so many polling intervals, a list that the cloud throttles is only late, and no failure.
const THROTTLED_POLLS: u32 = 6;

/// One answer to ListInstances.
#[derive(Clone)]
pub(crate) struct CloudSnapshot {
    /// `None` if the cloud said that the pool is absent.
    pub(crate) listing: Option<Arc<Listing>>,
    pub(crate) asked_at: Instant,
    /// The cloud was read no earlier than this.
    pub(crate) read_after: Timestamp,
    /// The pool has no instance by two lists in a row, taken when no write could still make one.
    pub(crate) surely_empty: bool,
}

#[derive(Default)]
pub(super) struct Polling {
    last: Option<CloudSnapshot>,
    /// When the next ListInstances is due, and the `max_age` to send with it. `None` is at once.
    due: Option<(Instant, Duration)>,
    /// When a list last differed from the one before, or we wrote.
    last_changed_at: Option<Instant>,
    /// When to ask for notices next. `None` until a list has said that there is a need.
    notices_due: Option<Instant>,
    /// The cloud refused the latest list, and has said when to ask again.
    is_throttled: bool,
    /// While this lasts, `last` stands, and the polls say when to look again.
    seat: Weak<Seat>,
}

impl Polling {
    pub(super) fn expire(&mut self) {
        (self.due, self.last_changed_at, self.seat) = (None, Some(Instant::now()), Weak::new());
    }
}

fn is_empty(listing: &Option<Arc<Listing>>) -> bool {
    listing.as_ref().is_none_or(|listing| listing.instances.is_empty())
}

impl ProviderSession<'_, '_> {
    /// The pool as the cloud has it. The provider is asked only when a look is due.
    pub(crate) async fn look(&mut self) -> Result<CloudSnapshot, NotReady> {
        if let Some(cloud) = self.unchanged() {
            return Ok(cloud);
        }
        if self.state.watch.notices_due.is_some_and(|due| due <= Instant::now()) {
            self.ask_for_notices().await;
        }
        let cloud = self.list().await?;
        let due = self.notice_period().map(|period| self.schedule().next_tick(period));
        // A tick that passed during the list is still owed.
        self.state.watch.notices_due = due.and(self.state.watch.notices_due.or(due));
        self.state.watch.notices_due.into_iter().for_each(|due| self.job.report.wake_at(due));
        Ok(cloud)
    }

    /// The last list of a machine that has a seat in the polls, if they have found nothing since.
    fn unchanged(&mut self) -> Option<CloudSnapshot> {
        let seat = std::mem::take(&mut self.state.watch.seat).upgrade()?;
        let (news, schedule, now) =
            (seat.news(self.job.pass, &self.question()), self.schedule(), Instant::now());
        let watch = &mut self.state.watch;
        let list_due =
            if news == News::Change { now } else { schedule.next_tick(schedule.period()) };
        watch.due = Some((list_due, schedule.max_age()));
        if news != News::Nothing {
            watch.notices_due = watch.notices_due.and(Some(now));
            return None;
        }
        (watch.seat, self.job.report.seat) = (Arc::downgrade(&seat), Some(seat));
        watch.last.clone()
    }

    /// A pool is woken for each poll, since its plans go by the time. A machine has none.
    fn take_seat(&mut self, listing: &Arc<Listing>) {
        let Job { served, provider, pass, .. } = &*self.job;
        if served.origin.role == Role::Machine
            && provider.catalog.offers(Capability::BatchListInstances)
        {
            let seat =
                served.bridge.polls.seat(pass, self.schedule(), self.question(), listing.clone());
            (self.state.watch.seat, self.job.report.seat) = (Arc::downgrade(&seat), Some(seat));
        }
    }

    fn question(&self) -> Question<'_> {
        Question {
            client: &self.job.provider.client,
            credentials: &self.credentials,
            pool: self.record.pool(&self.job.object),
            notice_period: self.notice_period(),
        }
    }

    fn schedule(&self) -> Schedule {
        let poll_interval = self.job.engine.settings.poll_interval;
        Schedule { started: self.job.served.bridge.started, poll_interval }
    }

    fn notice_period(&self) -> Option<Duration> {
        self.schedule().notice_period(self.state.watch.last.as_ref()?.listing.as_ref()?)
    }

    /// Adds new notices to the last list. Only a whole list withdraws one, or reports a failure.
    async fn ask_for_notices(&mut self) {
        self.state.watch.notices_due = None;
        let max_age = Schedule::max_age_of_notices(self.notice_period().unwrap_or_default());
        let request = ListInstancesRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            max_age: Some(to_duration(max_age)),
            notices_only: true,
            ..Default::default()
        };
        let (provider, asked) = (self.job.provider.clone(), fingerprint(self.job, &request));
        let fetch = listing::fetch(&provider.client, request);
        let answer = self.state.pacer.pace(self.job, CallKind::Notices, asked, fetch).await;
        let last = self.state.watch.last.as_mut().and_then(|last| last.listing.as_mut());
        let (Ok(Some(answer)), Some(last)) = (answer, last) else { return };
        for noticed in answer.instances.into_iter().filter(|it| it.notice.is_some()) {
            if let Ok(place) = last.instances.binary_search_by(|it| it.id.cmp(&noticed.id))
                && last.instances[place].notice != noticed.notice
            {
                Arc::make_mut(last).instances[place].notice = noticed.notice;
            }
        }
    }

    async fn list(&mut self) -> Result<CloudSnapshot, NotReady> {
        let (asked_at, time) = (Instant::now(), Timestamp::now());
        let max_age = match (&self.state.watch.last, self.state.watch.due) {
            (Some(last), Some((due, _))) if asked_at < due => {
                self.job.report.wake_at(due);
                return Ok(last.clone());
            }
            (_, due) => due.map_or(SHORTEST_PAUSE, |(_, max_age)| max_age),
        };
        let request = ListInstancesRequest {
            pool: self.pool(),
            credentials: self.credentials(),
            ..Default::default()
        };
        let (provider, asked) = (self.job.provider.clone(), fingerprint(self.job, &request));
        let fetch = listing::fetch(
            &provider.client,
            ListInstancesRequest { max_age: Some(to_duration(max_age)), ..request },
        );
        let answer = self.state.pacer.pace(self.job, CallKind::List, asked, fetch).await;
        let listing = match answer {
            Ok(listing) => listing.map(Arc::new),
            Err(error) => return self.outlast(&error).ok_or_else(|| error.into()),
        };

        let settled = asked_at >= self.settled_at() + max_age;
        let watch = &mut self.state.watch;
        let last = watch.last.take();
        watch.is_throttled = false;
        if last.as_ref().is_none_or(|last| last.listing != listing) {
            watch.last_changed_at = Some(asked_at);
        }
        let agrees = last.is_some_and(|last| {
            last.listing.is_none() == listing.is_none() && is_empty(&last.listing)
        });
        let cloud = CloudSnapshot {
            surely_empty: settled && agrees && is_empty(&listing),
            listing,
            asked_at,
            read_after: time - max_age,
        };
        watch.last = Some(cloud.clone());

        self.look_again_at_rest();
        let hint = cloud.listing.as_ref().and_then(|listing| listing.poll_after.as_ref());
        match (hint.map(from_duration), &cloud.listing) {
            (Some(hint), _) => self.look_again_in(hint),
            (None, Some(listing)) if !listing::is_moving(listing) => self.take_seat(listing),
            (None, _) => self.look_again_soon(),
        }
        Ok(cloud)
    }

    /// A cloud may let a large pool be listed less often than it is polled. The last list then stands
    /// for a while, unless we have written since. It is no ground for making or deleting a whole pool.
    fn outlast(&mut self, error: &Error) -> Option<CloudSnapshot> {
        let longest = self.schedule().poll_interval * THROTTLED_POLLS;
        let watch = &mut self.state.watch;
        watch.is_throttled = error.reason == Reason::Throttled;
        let may_stand = watch.is_throttled && watch.due.is_some() && !self.job.is_deleting();
        let is_of_use =
            |last: &CloudSnapshot| !is_empty(&last.listing) && last.asked_at.elapsed() < longest;
        watch.last.clone().filter(|last| may_stand && is_of_use(last))
    }

    fn look_again_at_rest(&mut self) {
        let schedule = self.schedule();
        let due = schedule.next_tick(schedule.period());
        self.state.watch.due = Some((due, schedule.max_age()));
        self.job.report.wake_at(due);
    }

    /// Something is awaited. The longer that nothing happens, the longer the pause.
    pub(crate) fn look_again_soon(&mut self) {
        let watch = &self.state.watch;
        let quiet = watch
            .last
            .as_ref()
            .zip(watch.last_changed_at)
            .map(|(last, changed_at)| last.asked_at.saturating_duration_since(changed_at));
        self.look_again_in(quiet.unwrap_or_default() / 4);
    }

    fn look_again_in(&mut self, pause: Duration) {
        let pause = pause.min(self.job.engine.settings.poll_interval).max(SHORTEST_PAUSE);
        let watch = &mut self.state.watch;
        let (Some(last), Some((due, max_age)), false) =
            (&watch.last, watch.due, watch.is_throttled)
        else {
            return;
        };
        (watch.seat, self.job.report.seat) = (Weak::new(), None);
        self.job.report.wake_at(due);
        if last.asked_at + pause < due {
            watch.due = Some((last.asked_at + pause, max_age.min(pause / 2)));
            self.job.report.wake_at(last.asked_at + pause);
        }
    }
}
