//! A read of the API server that all who ask at once share, and that none of them finds stale.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

/// The least time between two reads, in which more askers gather.
const GAP: Duration = Duration::from_millis(50);

/// The last answer, and when its read began.
pub(crate) struct FreshRead<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for FreshRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Copy> FreshRead<T> {
    /// The answer of a read that began after this call did.
    pub(crate) async fn get<E>(&self, read: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let asked_at = Instant::now();
        let mut last = self.0.lock().await;
        match *last {
            Some((began, answer)) if began > asked_at => return Ok(answer),
            Some((began, _)) if asked_at < began + GAP => sleep_until(began + GAP).await,
            _ => {}
        }
        let (began, answer) = (Instant::now(), read.await?);
        *last = Some((began, answer));
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn many_askers_share_few_reads_and_none_gets_an_earlier_one() {
        let (shared, reads) = (FreshRead::default(), AtomicU32::new(0));
        let ask = async |after| {
            sleep(Duration::from_millis(after)).await;
            let read = async {
                let began = Instant::now();
                reads.fetch_add(1, Ordering::Relaxed);
                sleep(Duration::from_millis(10)).await;
                Ok::<_, ()>(began)
            };
            let asked_at = Instant::now();
            assert!(shared.get(read).await.unwrap() >= asked_at);
        };
        join_all((0..200).map(&ask)).await;
        assert!(reads.load(Ordering::Relaxed) <= 6, "{reads:?}");
    }
}
