//! Lists that take little memory.

use std::fmt::Debug;

use kube::{Api, api::ListParams};
use serde::de::DeserializeOwned;

const PAGE_SIZE: u32 = 500;

/// Shows each listed object to `visit`, and holds no more than a page of them.
pub async fn visit<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    params: ListParams,
    mut visit: impl FnMut(K),
) -> kube::Result<()> {
    let mut params = params.limit(PAGE_SIZE);
    loop {
        let page = api.list(&params).await?;
        page.items.into_iter().for_each(&mut visit);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}
