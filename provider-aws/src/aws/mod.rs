//! Sends requests to AWS as one identity in one region, within the account's rate limits.

mod eks_token;
mod failure;
mod identity;
mod pace;
mod recent;
mod selection;

use std::{sync::Arc, time::Duration};

use aws_config::SdkConfig;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use backon::{ExponentialBuilder, Retryable};
use poolwright_proto::Error;
use poolwright_provider_kit as kit;

use self::recent::RecentWrites;
pub(crate) use self::{
    failure::{Failure, Tolerate, remedy_for_absence, with_code},
    identity::IdentityChain,
    pace::{MACHINE_READS, Pacers},
    recent::{LONGEST_LAG, READ_LAG},
    selection::Selection,
};
use crate::tags::{self, Tags};

/// A list with more pages than this is taken to repeat its page tokens for ever.
const MAX_PAGES: usize = 1000;
/// A read is tried three times, within about a second.
const READ_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(150))
    .with_factor(4.0)
    .with_max_times(2)
    .with_jitter();

/// An answer's items, and its next token.
type Page<I> = (Option<Vec<I>>, Option<String>);

/// One identity in one region. Calls name their action as an IAM policy does.
pub(crate) struct Aws {
    pub autoscaling: aws_sdk_autoscaling::Client,
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub iam: aws_sdk_iam::Client,
    pub s3: aws_sdk_s3::Client,
    pub ssm: aws_sdk_ssm::Client,
    pub recent: RecentWrites,
    pub pacers: Arc<Pacers>,
    config: SdkConfig,
}

impl Aws {
    pub fn new(config: &SdkConfig, pacers: Arc<Pacers>) -> Self {
        Self {
            autoscaling: aws_sdk_autoscaling::Client::new(config),
            ec2: aws_sdk_ec2::Client::new(config),
            eks: aws_sdk_eks::Client::new(config),
            iam: aws_sdk_iam::Client::new(config),
            s3: aws_sdk_s3::Client::new(config),
            config: config.clone(),
            ssm: aws_sdk_ssm::Client::new(config),
            recent: RecentWrites::default(),
            pacers,
        }
    }

    /// Sends a request once. It is not repeated, because only a new read can tell whether a write
    /// that failed is still needed.
    pub fn write<T, E>(
        &self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> impl Future<Output = Result<T, Failure>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        // The SDK's futures are large enough to overflow a stack.
        let request = Box::pin(request);
        async move {
            self.pacers.acquire(action).await?;
            let (service, operation) = action.split_once(':').unwrap_or(("aws", action));
            let mut code = String::new();
            let outcome = kit::cloud_call(service, operation, async {
                request.await.map_err(|error| {
                    let failure = Failure::new(action, &error);
                    code = failure.code;
                    failure.error
                })
            })
            .await;
            outcome.map_err(|error| Failure { code, error })
        }
    }

    /// Awaits a write that creates `what`, and records it, so that a deletion waits until a read
    /// shows it.
    pub async fn create<T>(
        &self,
        what: &str,
        write: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let may_exist_already = self.recent.may_appear(what);
        self.recent.made.note(what);
        let outcome = write.await;
        if !may_exist_already
            && outcome.as_ref().is_err_and(|failure| failure.error.code != kit::Code::Unavailable)
        {
            self.recent.made.forget(what);
        }
        outcome
    }

    /// Sends a request that changes nothing, and repeats it if AWS is unavailable or throttles it.
    pub async fn read<T, E, F>(
        &self,
        action: &'static str,
        request: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let attempt = || self.write(action, request());
        attempt.retry(READ_BACKOFF).when(Failure::is_transient).await
    }

    /// Reads every page of a list.
    pub async fn pages<T, I, E, F>(
        &self,
        action: &'static str,
        request: impl Fn(Option<String>) -> F,
        split: fn(T) -> Page<I>,
    ) -> Result<Vec<I>, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let (items, next) = split(self.read(action, || request(token.clone())).await?);
            all.extend(items.into_iter().flatten());
            token = next.filter(|next| !next.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(Error::unavailable(format!("{action} gave more than {MAX_PAGES} pages")).into())
    }

    /// Changes the tags of EC2 resources.
    pub async fn tag_ec2(&self, ids: &[String], change: tags::Change) -> Result<(), Error> {
        if !change.remove.is_empty() {
            let keys =
                change.remove.iter().map(|key| aws_sdk_ec2::types::Tag::builder().key(key).build());
            let request = self.ec2.delete_tags().set_resources(Some(ids.to_vec()));
            self.write("ec2:DeleteTags", request.set_tags(Some(keys.collect())).send()).await?;
        }
        if !change.set.is_empty() {
            let request = self.ec2.create_tags().set_resources(Some(ids.to_vec()));
            self.write("ec2:CreateTags", request.set_tags(to_ec2_tags(&change.set)).send()).await?;
        }
        Ok(())
    }
}

/// Gives up early on a read that a list can do without, so that the list still answers in time.
pub(crate) async fn briefly<T>(read: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let outcome = tokio::time::timeout(Duration::from_secs(8), read).await;
    outcome.unwrap_or_else(|_| Err(Error::unavailable("EC2 did not answer in time")))
}

pub(crate) fn to_ec2_tags(tags: &Tags) -> Option<Vec<aws_sdk_ec2::types::Tag>> {
    let tag = |(key, value)| aws_sdk_ec2::types::Tag::builder().key(key).value(value).build();
    Some(tags.iter().map(tag).collect())
}

pub(crate) fn from_ec2_tags(tags: Option<Vec<aws_sdk_ec2::types::Tag>>) -> Tags {
    let tags = tags.into_iter().flatten();
    tags.filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect()
}
