//! The way of a request: login or token check, injected faults, rate limits, the route, the log.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Response;
use parking_lot::Mutex;
use poolwright_sim_kit::{Call, CallLog, Effect, Faults};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::arm::throttle::Throttle;
use crate::arm::{ArmError, ArmRequest, Reply, Result, new_guid};
use crate::cloud::Cloud;
use crate::entra::Entra;
use crate::routes::Route;
use crate::{Request, access};

pub const MANAGED_IDENTITY_PATH: &str = "/msi/token";
const MAX_BODY: usize = 4 << 20;
const TICK: Duration = Duration::from_millis(20);

pub struct Shared {
    pub cloud: Mutex<Cloud>,
    pub entra: Mutex<Entra>,
    pub throttle: Mutex<Throttle>,
    pub rate_limits: bool,
    pub calls: CallLog,
    pub faults: Faults,
    pub requests: Mutex<Vec<Request>>,
}

/// Answers requests and lets time pass, until the task is aborted.
pub async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let router = Router::new()
        .fallback(answer)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(shared.clone());
    let tick = async {
        loop {
            tokio::time::sleep(TICK).await;
            shared.cloud.lock().advance();
        }
    };
    tokio::select! {
        _ = axum::serve(listener, router).into_future() => {}
        () = tick => {}
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (method, path, query) =
        (method.as_str(), decode(uri.path()), uri.query().unwrap_or_default());
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());

    let reply = if let ("POST", Some(tenant)) = (method, path.strip_suffix("/oauth2/v2.0/token")) {
        shared
            .call("login", &path, false, || {
                Ok(shared.entra.lock().token(tenant.trim_matches('/'), &body))
            })
            .await
    } else if path == MANAGED_IDENTITY_PATH {
        let login = || Ok(shared.entra.lock().managed_token(header("x-identity-header"), query));
        shared.call("login", &path, false, login).await
    } else {
        let write = method != "GET";
        let route = Route::find(method, &path);
        let action = route
            .as_ref()
            .map_or_else(|_| format!("{method} unknown"), |route| route.action.clone());
        let arm = || {
            let client = shared.entra.lock().authenticate(header("authorization"))?;
            let route = route?;
            let request = ArmRequest {
                if_match: header("if-match").map(Into::into),
                if_none_match: header("if-none-match").map(Into::into),
                ..ArmRequest::new(
                    method,
                    route.id.clone(),
                    query,
                    parse(header("content-type"), &body)?,
                )
            };
            shared.arm(&client, &route, &request)
        };
        shared.call(&action, &path, write, arm).await
    };
    respond(reply)
}

impl Shared {
    /// Does `work` unless a fault prevents it, and logs the call.
    async fn call(
        &self,
        action: &str,
        resource: &str,
        write: bool,
        work: impl FnOnce() -> Result,
    ) -> Reply {
        let result = match self.faults.take(action, resource) {
            None => work(),
            Some(Effect::Refuse { status, code, message }) => {
                Err(ArmError::new(status, &code, message))
            }
            Some(Effect::Throttle) => Err(self.throttle.lock().injected()),
            Some(Effect::LoseReply) => work().and(Err(ArmError::new(
                504,
                "GatewayTimeout",
                "The gateway did not receive a response in time.",
            ))),
            Some(Effect::Delay(delay)) => {
                tokio::time::sleep(delay).await;
                work()
            }
        };
        let reply = result.unwrap_or_else(Reply::from);
        let error = &reply.body["error"];
        let error = error["code"]
            .as_str()
            .or(error.as_str())
            .filter(|_| reply.status >= 400)
            .map(Into::into);
        self.calls.record(Call { action: action.into(), resource: resource.into(), write, error });
        reply
    }

    fn arm(&self, client: &str, route: &Route, request: &ArmRequest) -> Result {
        if request.method != "GET" {
            self.requests.lock().push(Request {
                method: request.method.clone(),
                path: request.id.to_string(),
                query: request.query.clone(),
                body: request.body.clone(),
            });
        }
        let remaining = match self.rate_limits {
            true => {
                self.throttle.lock().admit(client, &request.method, &request.id, route.policy)?
            }
            false => Vec::new(),
        };
        let mut cloud = self.cloud.lock();
        if let Some(permissions) = cloud.permissions.get(client) {
            access::check(permissions, &route.action, request)?;
        }
        let mut reply =
            match cloud.quirks.recorded.get(&(request.method.clone(), request.id.clone())) {
                Some((status, body)) => {
                    Reply { status: *status, headers: Vec::new(), body: body.clone() }
                }
                None => route.handle(&mut cloud, request)?,
            };
        reply.headers.extend(remaining);
        Ok(reply)
    }
}

fn decode(path: &str) -> String {
    // A form has three more special characters than a path.
    let escaped = path.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    form_urlencoded::parse(escaped.as_bytes()).map(|(text, _)| text).collect()
}

fn parse(content_type: Option<&str>, body: &[u8]) -> Result<Value> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    if !content_type.is_some_and(|content_type| content_type.starts_with("application/json")) {
        return Err(ArmError::new(
            415,
            "UnsupportedMediaType",
            "Only 'application/json' is supported.",
        ));
    }
    serde_json::from_slice(body).map_err(|error| {
        ArmError::new(
            400,
            "InvalidRequestContent",
            format!("The request content could not be deserialized: {error}."),
        )
    })
}

fn respond(reply: Reply) -> Response {
    let mut response =
        Response::builder().status(reply.status).header("x-ms-request-id", new_guid());
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    let built = match reply.body {
        Value::Null => response.body(Body::empty()),
        body => response
            .header("content-type", "application/json; charset=utf-8")
            .body(body.to_string().into()),
    };
    built.unwrap_or_else(|error| {
        respond(ArmError::new(500, "InternalServerError", error.to_string()).into())
    })
}
