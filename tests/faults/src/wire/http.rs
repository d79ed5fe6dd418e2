//! What the proxies of the API server and of the clouds share: passing on requests and answers.

use std::io;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use tokio::net::TcpListener;

use super::fault::Failure;

pub(super) fn serve(listener: TcpListener, router: Router) {
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
}

/// A request that can be sent more than once.
#[derive(Clone)]
pub(super) struct Outbound {
    pub(super) client: reqwest::Client,
    pub(super) method: Method,
    pub(super) url: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

/// A whole answer.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Outbound {
    pub(super) async fn open(self) -> reqwest::Result<reqwest::Response> {
        let request = self.client.request(self.method, self.url);
        request.headers(end_to_end(self.headers)).body(self.body).send().await
    }

    pub(super) async fn send(self) -> reqwest::Result<Answer> {
        let response = self.open().await?;
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Answer { status, headers, body: response.bytes().await? })
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    use header::{ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
    for name in [ACCEPT_ENCODING, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}

pub(super) fn respond(
    outcome: Result<reqwest::Result<Answer>, Failure<reqwest::Result<Answer>>>,
) -> Response {
    match outcome {
        Ok(Ok(Answer { status, headers, body })) => {
            (status, end_to_end(headers), Body::from(body)).into_response()
        }
        Err(Failure::Cut(Ok(Answer { status, headers, body }))) => {
            // The pause lets the first half out before the connection breaks.
            let end = stream::once(async {
                tokio::task::yield_now().await;
                Err(io::Error::other("cut"))
            });
            let half = stream::iter([Ok(body.slice(..body.len() / 2))]).chain(end);
            (status, end_to_end(headers), Body::from_stream(half)).into_response()
        }
        Ok(Err(_)) | Err(Failure::Cut(Err(_))) => StatusCode::BAD_GATEWAY.into_response(),
        Err(Failure::Refused) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Err(Failure::Throttled) => {
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")]).into_response()
        }
        Err(Failure::Lost) => StatusCode::GATEWAY_TIMEOUT.into_response(),
    }
}
