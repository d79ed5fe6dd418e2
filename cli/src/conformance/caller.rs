//! Calls a provider as the protocol tells a caller to, and watches the answers for secrets.

use std::error::Error;
use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use poolwright_proto::{self as proto, Credentials, Reason, Timestamp, time::to_timestamp};
use poolwright_runtime::shutdown::CancellationToken;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Response, Status};

use super::verdict::{CheckError, Checked};
use crate::connection::{Stub, error_of};

/// The protocol says "within seconds"; this leaves room for a slow day in a cloud.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const UNAVAILABLE_RETRIES: u32 = 3;

#[derive(Clone, Copy)]
pub struct Timing {
    /// The longest wait for the cloud to reach a state.
    pub patience: Duration,
    /// The pause between two looks.
    pub poll: Duration,
    /// How long a write may take to show.
    pub settle: Duration,
}

pub struct Caller {
    stub: Stub,
    credentials: Option<Credentials>,
    secrets: Vec<String>,
    pub timing: Timing,
    pub stop: CancellationToken,
    /// The first RPC whose answer held a secret.
    pub leak: Option<&'static str>,
    /// Until then, a write that got no answer may still take effect.
    doubt: Instant,
}

impl Caller {
    pub fn new(
        stub: Stub,
        credentials: Option<Credentials>,
        secrets: Vec<String>,
        timing: Timing,
    ) -> Self {
        let stop = CancellationToken::new();
        Self { stub, credentials, secrets, timing, stop, leak: None, doubt: Instant::now() }
    }

    /// Calls, and retries what the protocol says is passing.
    ///
    /// An interruption takes effect between calls, so that the clean-up knows what was made.
    pub async fn call<C: Call>(&mut self, request: C) -> Checked<C::Reply> {
        let deadline = Instant::now() + self.timing.patience;
        let mut unavailable = 0;
        loop {
            let answer = self.call_once(request.clone()).await;
            let Err(CheckError::Refused { error, .. }) = &answer else { return answer };
            unavailable += u32::from(error.code == Code::Unavailable);
            let is_passing = match error.code {
                Code::Aborted => true,
                Code::ResourceExhausted => error.reason == Reason::Throttled,
                Code::Unavailable => unavailable <= UNAVAILABLE_RETRIES,
                _ => false,
            };
            let left = deadline.saturating_duration_since(Instant::now());
            if !is_passing || left.is_zero() {
                return answer;
            }
            self.pause(error.retry_after.unwrap_or(self.timing.poll).min(left)).await?;
        }
    }

    /// Calls once, for a rule that must see an answer that [`call`](Self::call) would retry.
    pub async fn call_once<C: Call>(&mut self, request: C) -> Checked<C::Reply> {
        self.call_within(CALL_TIMEOUT, request).await
    }

    /// Calls once, and hangs up after `limit`.
    pub async fn call_within<C: Call>(
        &mut self,
        limit: Duration,
        mut request: C,
    ) -> Checked<C::Reply> {
        if self.stop.is_cancelled() {
            return Err(CheckError::Interrupted);
        }
        let ends = Instant::now() + limit;
        request.complete(&self.credentials, to_timestamp(SystemTime::now() + limit));
        let mut request = Request::new(request);
        request.set_timeout(limit);
        let silence = || Status::deadline_exceeded(format!("no answer within {limit:?}"));
        let answer = timeout(limit, C::send(&mut self.stub, request)).await.map_err(|_| silence());
        let answer = answer.flatten().map(Response::into_inner);

        let shown = match &answer {
            Ok(reply) => format!("{reply:?}"),
            Err(status) => {
                format!("{} {}", status.message(), String::from_utf8_lossy(status.details()))
            }
        };
        if self.scrub(&shown) != shown {
            self.leak.get_or_insert(C::NAME);
        }
        answer.map_err(|status| {
            // A status that the provider sent has no source; one from a broken connection has.
            if C::WRITES && (status.source().is_some() || Instant::now() >= ends) {
                self.doubt = self.doubt.max(ends + self.timing.settle);
            }
            let error = error_of(status);
            CheckError::Refused { rpc: C::NAME, error }
        })
    }

    pub async fn pause(&self, duration: Duration) -> Checked {
        self.stop.run_until_cancelled(sleep(duration)).await.ok_or(CheckError::Interrupted)
    }

    /// Waits until no unanswered write can take effect any more.
    pub async fn outlast_doubt(&self) -> Checked {
        self.pause(self.doubt.saturating_duration_since(Instant::now())).await
    }

    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// `text` without the sample's secrets.
    pub fn scrub(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}

/// The request of one RPC.
pub trait Call: Clone {
    const NAME: &'static str;
    const WRITES: bool;
    type Reply: Debug;

    /// Fills in what every request of a run has, unless the rule has set it.
    fn complete(&mut self, credentials: &Option<Credentials>, not_after: Timestamp);

    async fn send(stub: &mut Stub, request: Request<Self>)
    -> Result<Response<Self::Reply>, Status>;
}

macro_rules! calls {
    ($($name:literal: $method:ident($request:ident) -> $reply:ident
        $(with $credentials:ident $(, $not_after:ident)?)?;)+) => {$(
        impl Call for proto::$request {
            const NAME: &'static str = $name;
            const WRITES: bool = !concat!("" $($(, stringify!($not_after))?)?).is_empty();
            type Reply = proto::$reply;

            fn complete(&mut self, _credentials: &Option<Credentials>, _not_after: Timestamp) {
                $(self.$credentials = self.$credentials.take().or_else(|| _credentials.clone());
                $(self.$not_after.get_or_insert(_not_after);)?)?
            }

            async fn send(
                stub: &mut Stub,
                request: Request<Self>,
            ) -> Result<Response<Self::Reply>, Status> {
                stub.$method(request).await
            }
        }
    )+};
}

calls! {
    "CreatePool": create_pool(CreatePoolRequest) -> CreatePoolResponse with credentials, not_after;
    "UpdatePool": update_pool(UpdatePoolRequest) -> UpdatePoolResponse with credentials, not_after;
    "DeletePool": delete_pool(DeletePoolRequest) -> DeletePoolResponse with credentials, not_after;
    "RefreshInstances": refresh_instances(RefreshInstancesRequest) -> RefreshInstancesResponse
        with credentials, not_after;
    "ListInstances": list_instances(ListInstancesRequest) -> ListInstancesResponse with credentials;
    "BatchListInstances": batch_list_instances(BatchListInstancesRequest)
        -> BatchListInstancesResponse with credentials;
    "GetProviderInfo": get_provider_info(GetProviderInfoRequest) -> GetProviderInfoResponse;
    "PlanPool": plan_pool(PlanPoolRequest) -> PlanPoolResponse with credentials;
    "CheckCluster": check_cluster(CheckClusterRequest) -> CheckClusterResponse with credentials;
    "ListPools": list_pools(ListPoolsRequest) -> ListPoolsResponse with credentials;
}
