//! A call's `not_after`.

use std::{
    future::poll_fn,
    pin::pin,
    task::Poll,
    time::{Duration, SystemTime},
};

use crate::{Code, Error, Result};

tokio::task_local! {
    static NOT_AFTER: SystemTime;
}

/// Runs `work`, and takes no step of it after `limit`.
pub(crate) async fn until<T>(
    limit: SystemTime,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = pin!(NOT_AFTER.scope(limit, work));
    let mut alarm =
        pin!(tokio::time::sleep(limit.duration_since(SystemTime::now()).unwrap_or_default()));
    poll_fn(|context| {
        // The clock is read too: a process that was frozen may see its sockets before its timers.
        if SystemTime::now() >= limit || alarm.as_mut().poll(context).is_ready() {
            let message = "has passed, so no further write was started; if it keeps passing, compare the clocks";
            return Poll::Ready(Err(Error::new(Code::DeadlineExceeded, message).at("not_after")));
        }
        work.as_mut().poll(context)
    })
    .await
}

/// Shortens a wait so that half of the call's time is left after it. A call that runs out of time
/// leaves its caller in doubt about what it wrote.
pub(crate) fn cap(wait: Duration) -> Duration {
    let left = |limit: &SystemTime| limit.duration_since(SystemTime::now()).unwrap_or_default();
    NOT_AFTER.try_with(left).map_or(wait, |left| wait.min(left / 2))
}
