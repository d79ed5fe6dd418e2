//! Polls the machines that are at rest in batches, and wakes only those that have changed.
//!
//! Nothing is decided from a batch. A machine whose answer is new, missing or late lists by itself.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use poolwright_engine::{Pass, Tracked};
use poolwright_proto::{
    BatchListInstancesRequest, Credentials, MAX_BATCH_SIZE, Pool, time::to_duration,
};
use tokio::time::{Instant, sleep_until};

use crate::{
    client::Client,
    digest::digest,
    listing::{self, Listing},
};

/// The part of the time between two asks for notices that the cloud's answer may be old.
const NOTICE_AGE_DIVISOR: u32 = 20;

/// When pools at rest ask. All ask at the same moments, so that a provider can serve them from one read.
#[derive(Clone, Copy)]
pub(crate) struct Schedule {
    pub(crate) started: Instant,
    pub(crate) poll_interval: Duration,
}

impl Schedule {
    /// This and [`Self::max_age`] together come to the polling interval.
    pub(crate) fn period(self) -> Duration {
        self.poll_interval * 3 / 4
    }

    pub(crate) fn max_age(self) -> Duration {
        self.poll_interval / 4
    }

    pub(crate) fn next_tick(self, period: Duration) -> Instant {
        let periods = self.started.elapsed().as_nanos() / period.as_nanos().max(1) + 1;
        self.started + period.saturating_mul(periods.try_into().unwrap_or(u32::MAX))
    }

    /// As near to the provider's wish as divides the period of the lists, so that both share a read.
    pub(crate) fn notice_period(self, listing: &Listing) -> Option<Duration> {
        let wish = poolwright_proto::time::from_duration(listing.notice_poll_after.as_ref()?);
        let asks = self.period().div_duration_f32(wish.max(Duration::from_secs(1))).round() as u32;
        (asks > 1).then(|| self.period() / asks)
    }

    pub(crate) fn max_age_of_notices(period: Duration) -> Duration {
        period / NOTICE_AGE_DIVISOR
    }
}

/// What the polls have found since a machine's own last list.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum News {
    #[default]
    Nothing,
    /// Between two lists, its notice is another or unknown.
    Notice,
    Change,
}

/// A machine's place in the polls, which it has for as long as this is held.
pub(crate) struct Seat {
    /// Stands for all that its batches have in common.
    batch: String,
    pool: Pool,
    listing: Arc<Listing>,
    news: Tracked<News>,
}

/// What a machine is asked for with.
pub(crate) struct Question<'a> {
    pub(crate) client: &'a Client,
    pub(crate) credentials: &'a Credentials,
    pub(crate) pool: Pool,
    pub(crate) notice_period: Option<Duration>,
}

impl Question<'_> {
    /// Clusters share no batch, so that a slow one holds up no other.
    fn batch(&self) -> String {
        let Self { client, credentials, pool, notice_period } = self;
        digest(&(
            &client.provider,
            &client.endpoint,
            credentials,
            &pool.namespace,
            &pool.cluster,
            notice_period,
        ))
    }
}

impl Seat {
    /// The pass is woken when there is any. A seat that was taken with another question is of no use.
    pub(crate) fn news(&self, pass: &Pass, question: &Question<'_>) -> News {
        match self.pool == question.pool && self.batch == question.batch() {
            true => self.news.get(pass),
            false => News::Change,
        }
    }

    fn take(&self, page: Option<Listing>, notices_only: bool) {
        let news = judge(&self.listing, page.and_then(listing::whole), notices_only);
        if news != News::Nothing && self.news.get(&Pass::default()) != News::Change {
            self.news.set(news);
        }
    }
}

fn judge(known: &Listing, answer: Option<Listing>, notices_only: bool) -> News {
    let is_known = |listed: &poolwright_proto::Instance| {
        listed.notice.is_none()
            || known.instances.iter().any(|it| (&it.id, &it.notice) == (&listed.id, &listed.notice))
    };
    match (answer, notices_only) {
        (Some(answer), true) if answer.instances.iter().all(is_known) => News::Nothing,
        (_, true) => News::Notice,
        (Some(answer), false) if answer == *known => News::Nothing,
        (_, false) => News::Change,
    }
}

/// The seats, by batch, with the latest client of their provider.
type Batches = Mutex<HashMap<String, (Client, Vec<Weak<Seat>>)>>;

#[derive(Default)]
pub(crate) struct Polls(Arc<Batches>);

impl Polls {
    /// Has a machine polled from now on. The pass is woken when its list is no longer `listing`.
    pub(crate) fn seat(
        &self,
        pass: &Pass,
        schedule: Schedule,
        question: Question<'_>,
        listing: Arc<Listing>,
    ) -> Arc<Seat> {
        let (batch, Question { client, credentials, pool, notice_period }) =
            (question.batch(), question);
        let seat = Arc::new(Seat { batch: batch.clone(), pool, listing, news: Tracked::default() });
        seat.news.get(pass);
        let mut batches = self.0.lock();
        let (latest, seats) = batches.entry(batch).or_insert_with_key(|batch| {
            let poller = Poller {
                batches: self.0.clone(),
                batch: batch.clone(),
                credentials: credentials.clone(),
            };
            tokio::spawn(poller.run(schedule, notice_period));
            (client.clone(), Vec::new())
        });
        latest.clone_from(client);
        seats.push(Arc::downgrade(&seat));
        seat
    }
}

struct Poller {
    batches: Arc<Batches>,
    batch: String,
    credentials: Credentials,
}

impl Poller {
    /// Runs until its batch has no seats.
    async fn run(self, schedule: Schedule, notice_period: Option<Duration>) {
        let mut list_due = schedule.next_tick(schedule.period());
        loop {
            // The last tick for notices before a list falls together with that.
            let between_lists = notice_period
                .and_then(|it| Some(schedule.next_tick(it)).filter(|at| *at + it / 2 < list_due));
            sleep_until(between_lists.unwrap_or(list_due)).await;
            let mut asks =
                Vec::from_iter(notice_period.map(|it| (Schedule::max_age_of_notices(it), true)));
            if between_lists.is_none() {
                list_due = schedule.next_tick(schedule.period());
                asks.push((schedule.max_age(), false));
            }
            for (max_age, notices_only) in asks {
                if !self.ask(max_age, notices_only).await {
                    return;
                }
            }
        }
    }

    /// False once the batch has been closed.
    async fn ask(&self, max_age: Duration, notices_only: bool) -> bool {
        let Some((client, seats)) = self.seats() else { return false };
        let ask = async |seats: &[Arc<Seat>]| {
            let request = BatchListInstancesRequest {
                pools: seats.iter().map(|seat| seat.pool.clone()).collect(),
                credentials: Some(self.credentials.clone()),
                max_age: Some(to_duration(max_age)),
                notices_only,
            };
            let answers = client.call(request).await.unwrap_or_default().answers;
            let is_whole = answers.len() == seats.len();
            let mut pages = answers.into_iter().filter(|_| is_whole).map(|answer| answer.page);
            seats.iter().for_each(|seat| seat.take(pages.next().flatten(), notices_only));
        };
        join_all(Vec::from_iter(seats.chunks(MAX_BATCH_SIZE).map(&ask))).await;
        true
    }

    fn seats(&self) -> Option<(Client, Vec<Arc<Seat>>)> {
        let mut batches = self.batches.lock();
        let (client, seats) = batches.get_mut(&self.batch)?;
        seats.retain(|seat| seat.strong_count() > 0);
        if seats.is_empty() {
            batches.remove(&self.batch);
            return None;
        }
        Some((client.clone(), seats.iter().filter_map(Weak::upgrade).collect()))
    }
}

#[cfg(test)]
mod tests {
    use poolwright_proto::{Instance, InstanceState, Notice};

    use super::*;

    #[test]
    fn only_an_answer_that_says_nothing_new_lets_a_machine_sleep() {
        let running =
            Instance { id: "a".into(), state: InstanceState::Running.into(), ..Default::default() };
        let stopped = Instance { state: InstanceState::Stopped.into(), ..running.clone() };
        let noticed = Instance { notice: Some(Notice::default()), ..running.clone() };
        let list = |instances: &[&Instance]| Listing {
            instances: instances.iter().copied().cloned().collect(),
            ..Default::default()
        };
        for (known, answer, of_a_list, of_notices) in [
            (&running, Some(list(&[&running])), News::Nothing, News::Nothing),
            (&running, Some(list(&[&stopped])), News::Change, News::Nothing),
            (&running, Some(list(&[])), News::Change, News::Nothing),
            (&running, Some(list(&[&noticed])), News::Change, News::Notice),
            (&noticed, Some(list(&[&noticed])), News::Nothing, News::Nothing),
            (&running, None, News::Change, News::Notice),
        ] {
            let judged = [false, true].map(|only| judge(&list(&[known]), answer.clone(), only));
            assert_eq!(judged, [of_a_list, of_notices], "{known:?} {answer:?}");
        }
    }
}
