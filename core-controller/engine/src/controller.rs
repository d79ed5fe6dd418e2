//! The loop that runs a controller's passes: one task for each object, asleep until it is woken.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::ResourceExt;
use poolwright_api::keys;
use tokio::{
    sync::{Mutex, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::Instrument;

use crate::{
    Cache, Cached, Engine, Error, Key, Next, Pass, backoff,
    deletion::{self, Verdict},
    meta, metrics,
    pace::{Crowd, Pace},
    semaphores::KeyedSemaphores,
};

/// A pass that takes longer is abandoned and run again.
const PASS_DEADLINE: Duration = Duration::from_secs(120);
/// The passes of one controller that run at once for one cluster. Across clusters only the
/// management cluster's pace bounds them, so that a slow one holds up no other.
const PASSES_PER_CLUSTER: usize = 32;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// A controller for the objects of one kind.
pub trait Reconciler: Send + Sync + 'static {
    /// The kind.
    type Object: Cached;
    /// Kept from pass to pass for one object, and lost on a restart.
    type Memory: Default + Send;

    /// The least time between two passes for one object, in which a burst of changes is merged. It
    /// grows while a pass over many objects is woken again and again.
    const GAP: Duration = Duration::from_millis(20);

    /// Whether an object is this controller's concern. By default, as `--watch-filter` says.
    fn wants(&self, engine: &Engine, object: &Self::Object) -> bool {
        engine.watches(object)
    }

    /// How the engine is to screen the deletion of this object.
    fn deletion_rules(&self, _object: &Self::Object) -> deletion::Rules {
        deletion::Rules::NONE
    }

    /// Runs one pass. An error is logged, becomes an Event, and is retried with backoff.
    fn reconcile(
        &self,
        pass: &Pass,
        object: Arc<Self::Object>,
        memory: &mut Self::Memory,
    ) -> impl Future<Output = Result<Next, Error>> + Send;
}

#[derive(Default)]
struct State<M> {
    memory: M,
    /// The object is being deleted, and that has been found to be real.
    deletion_is_screened: bool,
}

struct Controller<R: Reconciler> {
    engine: Engine,
    cache: Arc<Cache<R::Object>>,
    reconciler: R,
    semaphores: KeyedSemaphores<PASSES_PER_CLUSTER>,
    /// Passes start one by one, so that each finds the requests of the one before it in line.
    door: Mutex<()>,
    crowd: Crowd,
}

impl Engine {
    /// Runs `reconciler` over the objects of `cache`, until the future is dropped.
    pub async fn control<R: Reconciler>(&self, cache: Arc<Cache<R::Object>>, reconciler: R) {
        let mut stored = cache.keys();
        let controller = Arc::new(Controller {
            engine: self.clone(),
            cache,
            reconciler,
            semaphores: KeyedSemaphores::default(),
            door: Mutex::default(),
            crowd: Crowd::default(),
        });
        let mut tasks = JoinSet::new();
        let mut running = HashSet::new();
        loop {
            let key = tokio::select! {
                Some(key) = stored.recv() => key,
                // The object may have come back while its task was ending.
                Some(Ok(key)) = tasks.join_next() => {
                    running.remove(&key);
                    key
                }
                else => return,
            };
            let wanted = |object: Arc<R::Object>| controller.reconciler.wants(self, &object);
            if !running.contains(&key) && controller.cache.peek(&key).is_some_and(wanted) {
                running.insert(key.clone());
                tasks.spawn(controller.clone().keep(key));
            }
        }
    }
}

impl<R: Reconciler> Controller<R> {
    /// Runs passes for one object for as long as it exists and is wanted.
    async fn keep(self: Arc<Self>, key: Key) -> Key {
        let Some(first) = self.cache.peek(&key) else { return key };
        let (uid, semaphore, kind) = (first.uid(), self.semaphore(&first), self.cache.kind());
        drop(first);
        let (pass, mut state, mut failures) = (Pass::default(), State::<R::Memory>::default(), 0);
        let mut pace = Pace::new(R::GAP);
        loop {
            let queued = metrics::Queued::new(&kind);
            let permit = semaphore.acquire().await;
            self.await_turn().await;
            drop(queued);
            let wanted = |object: &Arc<R::Object>| {
                object.uid() == uid && self.reconciler.wants(&self.engine, object)
            };
            let Some(object) = self.cache.get(&pass, &key).filter(wanted) else { return key };

            let started = Instant::now();
            let outcome = self.run(&pass, object.clone(), &mut state).await;
            drop(permit);
            pace.pass_ended();
            metrics::pass(&kind, outcome.is_ok(), started.elapsed());
            let next = match outcome {
                Ok(next) => {
                    failures = 0;
                    next
                }
                Err(failure) => {
                    tracing::warn!(%kind, object = %key, "{failure}");
                    if failures == 0 {
                        self.engine.warn(&self.cache, &object, "ReconcileFailed", failure);
                    }
                    failures += 1;
                    Next::After(backoff::pause(FIRST_RETRY, LONGEST_RETRY, failures))
                }
            };
            drop(object);

            let ended = Instant::now();
            match next {
                Next::OnChange => pass.changed().await,
                Next::After(delay) => {
                    tokio::select! { () = pass.changed() => {}, () = sleep(delay) => {} }
                }
            }
            let gap = pace.gap(&self.crowd, pass.take_longest_list(), ended.elapsed());
            let _ = timeout_at(started + gap, pass.urgent().changed()).await;
            // The pass about to start sees whatever changed during the gap.
            let _ = pass.changed().now_or_never();
        }
    }

    async fn await_turn(&self) {
        let _door = self.door.lock().await;
        self.engine.traffic.has_room().await;
        self.engine.watches.working().await;
    }

    async fn run(
        &self,
        pass: &Pass,
        mut object: Arc<R::Object>,
        state: &mut State<R::Memory>,
    ) -> Result<Next, String> {
        let span = tracing::info_span!("reconcile", kind = %self.cache.kind(), object = %Key::of(&*object));
        // Boxed, so that a sleeping task does not hold room for a whole pass.
        let work = async {
            if meta::is_deleting(&*object) {
                let (rules, is_first) =
                    (self.reconciler.deletion_rules(&object), !state.deletion_is_screened);
                match self.engine.screen_deletion(&self.cache, object, rules, is_first).await? {
                    Verdict::Proceed(latest) => {
                        (object, state.deletion_is_screened) = (latest, true)
                    }
                    Verdict::Wait => return Ok(Next::After(FIRST_RETRY)),
                    Verdict::Done => return Ok(Next::OnChange),
                }
            }
            self.reconciler.reconcile(pass, object, &mut state.memory).await
        };
        let work = Box::pin(work.instrument(span));
        match timeout(PASS_DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(Ok(next))) => Ok(next),
            Ok(Ok(Err(Error::Stale { .. }))) => Ok(Next::After(R::GAP)),
            Ok(Ok(Err(error))) => {
                // The pass keeps its place in the cluster's queue, which slows the others down too.
                sleep(error.retry_after().unwrap_or_default()).await;
                Err(error.to_string())
            }
            Ok(Err(_)) => Err("the pass panicked; this is a bug in Poolwright".to_owned()),
            Err(_) => Err(format!("the pass took more than {} s", PASS_DEADLINE.as_secs())),
        }
    }

    fn semaphore(&self, object: &R::Object) -> Arc<Semaphore> {
        let cluster = object.labels().get(keys::CLUSTER_NAME_LABEL);
        let key = cluster.map_or_else(|| Key::of(object), |cluster| Key::beside(object, cluster));
        self.semaphores.of(key)
    }
}
