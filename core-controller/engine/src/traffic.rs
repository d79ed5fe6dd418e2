//! Keeps core from asking more of the management cluster at once than it can answer.
//!
//! A thousand clusters that change together would otherwise open thousands of connections, be
//! throttled, and write from what they read long before. So requests take turns, and no pass starts
//! while requests wait.

use std::{pin::pin, sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

/// How many requests may be under way that are younger than some age.
///
/// A slow request makes room, so that one tenant's stuck admission webhook stops no other. But an API
/// server takes 200 writes at once by default, and core's own lease must find a place among them.
const LIMITS: [(usize, Duration); 2] =
    [(64, Duration::from_secs(1)), (128, Duration::from_secs(15))];

#[derive(Clone)]
pub(crate) struct Traffic(Arc<[Semaphore; 2]>);

impl Default for Traffic {
    fn default() -> Self {
        Self(Arc::new(LIMITS.map(|(count, _)| Semaphore::new(count))))
    }
}

impl Traffic {
    /// The same client, whose requests take turns. A watch needs one only until it has begun.
    pub(crate) fn regulate(&self, client: Client) -> Client {
        let (traffic, namespace) = (self.clone(), client.default_namespace().to_owned());
        let send = move |request| {
            let (traffic, client) = (traffic.clone(), client.clone());
            async move { traffic.in_turn(client.send(request)).await }
        };
        Client::new(tower::service_fn(send), namespace)
    }

    async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let turns = [self.0[0].acquire().await, self.0[1].acquire().await];
        let (sent, mut request) = (Instant::now(), pin!(request));
        for (_turn, (_, age)) in turns.into_iter().zip(LIMITS) {
            if let Ok(answer) = timeout_at(sent + age, &mut request).await {
                return answer;
            }
        }
        request.await
    }

    /// Resolves once the requests that wait now are under way.
    pub(crate) async fn has_room(&self) {
        drop(self.0[0].acquire().await);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_take_turns_and_a_stuck_one_gives_up_its_turn() {
        let (traffic, running, most) =
            (Traffic::default(), AtomicUsize::new(0), AtomicUsize::new(0));
        let request = async |time| {
            most.fetch_max(running.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
            sleep(time).await;
            running.fetch_sub(1, Ordering::Relaxed);
        };
        let many = |time| {
            join_all((0..200_u8).map(|_| traffic.in_turn(request(time))).collect::<Vec<_>>())
        };
        for (milliseconds, expected) in [(500, 64), (10_000, 128)] {
            many(Duration::from_millis(milliseconds)).await;
            assert_eq!(most.load(Ordering::Relaxed), expected);
        }

        let started = Instant::now();
        tokio::select! {
            biased;
            _ = many(Duration::from_hours(1)) => panic!("the stuck requests came first"),
            () = traffic.in_turn(async {}) => assert!(started.elapsed() <= Duration::from_secs(17)),
        }
    }
}
