//! The one way to Azure Resource Manager, which also keeps `azure_mgmt_compute` out of trouble.
//!
//! The SDK builds requests, parses replies and follows pages. Its own pipeline never runs, because
//! it logs tokens and bodies, retries writes, drops `Retry-After` and follows `nextLink` to any
//! host. Awaiting one of its writes would repeat the write, so callers always use `.send()`.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use azure_core_legacy as sdk;
use bytes::Bytes;
use poolwright_provider_kit::{Error, Pacer};
use reqwest::{Method, StatusCode, header::HeaderMap};
use serde_json::Value;
use url::Url;

use super::{
    budget::Budgets,
    error::{ArmError, Refusal},
    headroom::Headroom,
};
use crate::{credentials::Login, json::without_nulls};

/// The SDK's headers that carry meaning. Its `Authorization` holds only a placeholder.
const FORWARDED: [&str; 2] = ["if-match", "if-none-match"];

/// A hold that is nearly over is waited out. A longer one goes back to the caller.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Sends one call's requests as one identity.
#[derive(Clone)]
pub struct Transport {
    pub http: reqwest::Client,
    pub endpoint: Url,
    pub login: Arc<Login>,
    /// Shared by the whole subscription, so that one `Retry-After` holds back all its pools.
    pub pacer: Arc<Pacer>,
    pub budgets: Arc<Budgets>,
    pub headroom: Headroom,
}

/// A successful answer.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Transport {
    /// An SDK client whose requests come here.
    pub fn compute(&self) -> azure_mgmt_compute::Client {
        self.compute_writing(Value::Null)
    }

    /// The same, for a write of `resource`, parts of which the SDK's models lose.
    pub fn compute_writing(&self, resource: Value) -> azure_mgmt_compute::Client {
        let mut options = sdk::ClientOptions::default();
        options.per_call_policies_mut().push(Arc::new(Detour { to: self.clone(), resource }));
        let endpoint = self.endpoint.clone();
        azure_mgmt_compute::Client::new(endpoint, Arc::new(Placeholder), Vec::new(), options)
    }

    /// Sends a request once.
    pub async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Reply, ArmError> {
        if url.origin() != self.endpoint.origin() {
            let host = url.origin().ascii_serialization();
            return Err(Error::unavailable(format!(
                "Azure's answer links to {host}, which is not its own host"
            ))
            .into());
        }
        let token = self.login.token().await?;
        let budget = self.budgets.of(&method);
        budget.spend().await?;
        self.pacer.acquire(LONGEST_WAIT).await?;

        let mut request = self.http.request(method.clone(), url.clone()).bearer_auth(token);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        if let Some(body) = body {
            // The SDK writes unset dates as null.
            request = request.json(&without_nulls(body));
        }
        let response = request.send().await.map_err(unanswered)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let body = response.bytes().await.map_err(unanswered)?;
        tracing::debug!(%method, path = url.path(), status = status.as_u16(), "called Azure");

        budget.note(&headers);
        if method == Method::GET {
            self.headroom.note(&headers);
        }
        if status.is_success() {
            return Ok(Reply { status, headers, body });
        }
        let refusal = Refusal::from_reply(status, retry_after(&headers), &body);
        if refusal.is_throttling() {
            self.pacer.hold(refusal.delay());
        }
        Err(ArmError::Refused(refusal))
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get("retry-after")?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}

fn unanswered(error: reqwest::Error) -> ArmError {
    // An operation's URL is signed, so it stays out of messages.
    let cause = poolwright_runtime::error_chain(&error.without_url());
    Error::unavailable(format!("Azure did not answer: {cause}")).into()
}

/// The first policy of the SDK's pipeline, and the last to run.
struct Detour {
    to: Transport,
    resource: Value,
}

impl Detour {
    fn body(&self, request: &sdk::Request) -> sdk::Result<Option<Value>> {
        let mut body: Value = match request.body() {
            sdk::Body::Bytes(bytes) if !bytes.is_empty() => serde_json::from_slice(bytes)?,
            _ => return Ok(None),
        };
        restore(&mut body, &self.resource);
        Ok(Some(body))
    }

    /// The ranks of an instance mix are newer than the SDK's version of the API.
    fn url(&self, request: &sdk::Request) -> Url {
        let mut url = request.url().clone();
        if self.resource["properties"]["skuProfile"].is_object() {
            url.set_query(Some("api-version=2024-11-01"));
        }
        url
    }
}

/// Puts back user-assigned identities, an instance mix, and the empty lists that tell Azure to clear one.
fn restore(body: &mut Value, original: &Value) {
    let (Some(body), Some(original)) = (body.as_object_mut(), original.as_object()) else { return };
    for (key, value) in original {
        if matches!(key.as_str(), "userAssignedIdentities" | "skuProfile")
            || value.as_array().is_some_and(Vec::is_empty)
        {
            body.insert(key.clone(), value.clone());
        } else if let Some(member) = body.get_mut(key) {
            restore(member, value);
        }
    }
}

#[async_trait]
impl sdk::Policy for Detour {
    async fn send(
        &self,
        _: &sdk::Context,
        request: &mut sdk::Request,
        _: &[Arc<dyn sdk::Policy>],
    ) -> sdk::PolicyResult {
        let method = Method::from_bytes(request.method().as_ref().as_bytes()).map_err(carried)?;
        let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let headers: Vec<_> = headers.filter(|(name, _)| FORWARDED.contains(name)).collect();
        let reply = self.to.send(method, &self.url(request), &headers, self.body(request)?).await;
        let reply = reply.map_err(carried)?;

        let mut headers = sdk::headers::Headers::new();
        for (name, value) in &reply.headers {
            if let Ok(value) = value.to_str() {
                headers.insert(name.to_string(), value.to_owned());
            }
        }
        let status = reply.status.as_u16().try_into().unwrap_or(sdk::StatusCode::Ok);
        Ok(sdk::Response::new(status, headers, Box::pin(sdk::BytesStream::new(reply.body))))
    }
}

impl std::fmt::Debug for Detour {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Detour")
    }
}

/// Carries an error whole through the SDK.
fn carried(error: impl std::error::Error + Send + Sync + 'static) -> sdk::Error {
    sdk::Error::new(sdk::error::ErrorKind::Other, error)
}

impl From<sdk::Error> for ArmError {
    fn from(error: sdk::Error) -> Self {
        error.into_downcast().unwrap_or_else(|error| Self::unreadable(&error))
    }
}

/// What the SDK gets in place of a credential, so that it never holds a token.
#[derive(Debug)]
struct Placeholder;

#[async_trait]
impl sdk::auth::TokenCredential for Placeholder {
    async fn get_token(&self, _: &[&str]) -> sdk::Result<sdk::auth::AccessToken> {
        Ok(sdk::auth::AccessToken::new("placeholder", SystemTime::now().into()))
    }

    async fn clear_cache(&self) -> sdk::Result<()> {
        Ok(())
    }
}
