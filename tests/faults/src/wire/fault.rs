//! What can go wrong with a run, and how it befalls one request.

use std::time::Duration;

use tokio::time::sleep;

use super::line::Fate;
use super::{Line, Switchboard, Weather};

/// Who calls whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Core, the API server.
    Management,
    /// Core, a workload cluster's API server.
    Workload,
    /// Core, a provider.
    Provider,
    /// A provider, its cloud.
    Cloud,
}

/// What befalls a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Nothing is done, and the answer is a server error.
    Refused,
    /// Nothing is done, and the answer says to slow down.
    Throttled,
    /// The work is done, and the answer is a gateway's timeout.
    ReplyLost,
    /// The work is done, and the answer breaks off half way.
    ReplyCut,
    /// It is held up for this long, and arrives even if its sender has died meanwhile.
    Slow(Duration),
    /// The answer is a timeout, and it arrives this much later all the same.
    Late(Duration),
    /// It is answered, and a copy arrives this much later.
    Repeated(Duration),
}

/// Something that is wrong for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A mishap befalls this percentage of a link's requests.
    Flaky(Link, Mishap, u32),
    /// The watch of the workload cluster's Nodes is unwell.
    NodeWatch(Weather),
    /// The workload cluster answers nothing.
    Unreachable,
    /// The cloud throttles this many calls, in its own words.
    CloudThrottles(usize),
    /// Azure's lists lack new VMs. AWS's reads always lag.
    ListsLag,
}

/// Why a caller gets no whole answer.
pub(super) enum Failure<T> {
    Refused,
    Throttled,
    Lost,
    Cut(T),
}

impl Switchboard {
    /// Has `send` deliver a request as its fate says. A request that has left goes on without its
    /// sender.
    pub(super) async fn carry<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        line: Option<&Line>,
        link: Link,
        is_write: bool,
        send: impl Fn() -> F,
    ) -> Result<T, Failure<T>> {
        let after = |delay| {
            let delivery = send();
            let task = tokio::spawn(async move {
                sleep(delay).await;
                delivery.await
            });
            async { task.await.map_err(|_| Failure::Lost) }
        };
        let mishap = match line.map_or(Fate::Passes, |line| line.fate(link, is_write)) {
            Fate::Passes => return Ok(send().await),
            Fate::Last => {
                let _ = after(Duration::ZERO).await;
                line.inspect(|line| line.spring());
                return std::future::pending().await;
            }
            Fate::NeverSent => return std::future::pending().await,
            Fate::Suffers(mishap) => mishap,
        };
        self.count(format!("{link:?} {mishap:?}").chars().take_while(|c| *c != '(').collect());
        match mishap {
            Mishap::Refused => Err(Failure::Refused),
            Mishap::Throttled => Err(Failure::Throttled),
            Mishap::ReplyLost => after(Duration::ZERO).await.and(Err(Failure::Lost)),
            Mishap::ReplyCut => Err(Failure::Cut(after(Duration::ZERO).await?)),
            Mishap::Slow(delay) => after(delay).await,
            Mishap::Late(delay) => {
                drop(after(delay));
                Err(Failure::Lost)
            }
            Mishap::Repeated(delay) => {
                drop(after(delay));
                after(Duration::ZERO).await
            }
        }
    }
}
