//! The proxy of a simulated cloud.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, header};
use axum::response::Response;

use super::http::{self, Answer, Outbound};
use super::{Link, Switchboard, listen};

struct Proxy {
    board: Arc<Switchboard>,
    client: reqwest::Client,
    cloud: SocketAddr,
    address: SocketAddr,
}

pub(super) fn serve(board: Arc<Switchboard>, cloud: SocketAddr) -> Result<SocketAddr> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
    let (listener, address) = listen()?;
    let proxy = Arc::new(Proxy { board, client, cloud, address });
    http::serve(listener, Router::new().fallback(relay).with_state(proxy));
    Ok(address)
}

async fn relay(State(proxy): State<Arc<Proxy>>, request: Parts, body: Bytes) -> Response {
    let Proxy { board, client, cloud, address } = &*proxy;
    // Azure's paths name the run's resource group, and AWS's signatures its region.
    let signature = request.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let line = board.line(request.uri.path()).or_else(|| board.line(signature?));
    let is_write = is_write(&request, &body);
    // The audience of an Azure token is the address by which the cloud is called.
    let encoded = |address: &SocketAddr| address.to_string().replace(':', "%3A");
    let outbound = Outbound {
        client: client.clone(),
        method: request.method,
        url: format!("http://{cloud}{}", request.uri),
        headers: request.headers,
        body: replace(&body, &encoded(address), &encoded(cloud)),
    };
    let (from, to) = (cloud.to_string(), address.to_string());
    let send = || {
        let (outbound, from, to) = (outbound.clone(), from.clone(), to.clone());
        async move { Ok(redirect(outbound.send().await?, &from, &to)) }
    };
    http::respond(board.carry(line.as_deref(), Link::Cloud, is_write, send).await)
}

/// Most of AWS's reads are POSTs too.
fn is_write(request: &Parts, body: &[u8]) -> bool {
    let reads = ["Action=Describe", "Action=Get", "Action=List"];
    request.method != Method::GET
        && !request.headers.contains_key("x-amz-target")
        && !reads.iter().any(|read| body.starts_with(read.as_bytes()))
}

/// Has the links to next pages and to operations lead through the proxy.
fn redirect(mut answer: Answer, from: &str, to: &str) -> Answer {
    for value in answer.headers.values_mut() {
        if let Some(new) = value.to_str().ok().and_then(|it| it.replace(from, to).parse().ok()) {
            *value = new;
        }
    }
    Answer { body: replace(&answer.body, from, to), ..answer }
}

fn replace(body: &Bytes, from: &str, to: &str) -> Bytes {
    str::from_utf8(body).map_or_else(|_| body.clone(), |text| text.replace(from, to).into())
}
