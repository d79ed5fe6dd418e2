//! BatchListInstances, which every provider gets from its ListInstances.

use std::time::Duration;

use futures::{StreamExt, stream};
use poolwright_proto::{
    BatchAnswer, BatchListInstancesRequest, BatchListInstancesResponse, ListInstancesRequest,
    MAX_MESSAGE_BYTES,
};
use prost::Message;

use crate::Provider;

const LISTS_AT_ONCE: usize = 32;
/// What a slow cloud has not answered by then is left out, so that the rest is not lost with it.
const PATIENCE: Duration = Duration::from_secs(5);
/// Leaves room for the message's own bytes.
const ROOM: usize = MAX_MESSAGE_BYTES - (64 << 10);

pub(super) async fn list(
    provider: &dyn Provider,
    request: BatchListInstancesRequest,
) -> BatchListInstancesResponse {
    let BatchListInstancesRequest { pools, credentials, max_age, notices_only } = request;
    let common = ListInstancesRequest { credentials, max_age, notices_only, ..Default::default() };
    let (mut answers, mut room) = (vec![BatchAnswer::default(); pools.len()], ROOM);
    let lists = stream::iter(pools).enumerate().map(|(place, pool)| {
        let list =
            provider.list_instances(ListInstancesRequest { pool: Some(pool), ..common.clone() });
        async move { (place, list.await) }
    });
    let lists = lists.buffer_unordered(LISTS_AT_ONCE).take_until(tokio::time::sleep(PATIENCE));
    let mut lists = std::pin::pin!(lists);
    while let Some((place, page)) = lists.next().await {
        if let Ok(page) = page
            && let Some(left) = room.checked_sub(page.encoded_len())
        {
            (answers[place].page, room) = (Some(page), left);
        }
    }
    BatchListInstancesResponse { answers }
}
