//! A pool's whole list of instances, checked before anything is decided from it.

use std::{collections::HashSet, fmt, sync::Arc};

use poolwright_engine::{
    meta,
    notice::{Notice, NoticeKind},
};
use poolwright_proto::{
    Error, Instance, InstanceState, ListInstancesRequest, ListInstancesResponse, MAX_MESSAGE_BYTES,
    MAX_POOL_SIZE, PoolState, RefreshState,
};
use prost::Message;
use tonic::Code;

use crate::client::Client;

const PAGE_SIZE: i32 = 1000;
const MOST_PAGES: usize = 1000;
/// A full pool, and as many again that are terminating.
const MOST_INSTANCES: usize = 2 * MAX_POOL_SIZE as usize;
const LARGEST_INSTANCE: usize = 16 << 10;
const LARGEST_POOL_FIELDS: usize = 64 << 10;
const LARGEST_LIST: usize = 8 * MAX_MESSAGE_BYTES;

/// The provider's id of an instance, which no other instance ever has.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct InstanceId(Arc<str>);

impl InstanceId {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for InstanceId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// All pages as one, with the instances in the order of their ids.
pub(crate) type Listing = ListInstancesResponse;

/// A time that a provider gives, if it is one.
pub(crate) fn time_of(time: &poolwright_proto::Timestamp) -> Option<jiff::Timestamp> {
    poolwright_proto::time::from_timestamp(time).try_into().ok()
}

/// What the cloud has announced about an instance.
pub(crate) fn notice_of(instance: &Instance) -> Option<Notice> {
    use poolwright_proto::NoticeKind::*;
    let listed = instance.notice.as_ref()?;
    Some(Notice {
        kind: match listed.kind() {
            Interruption => NoticeKind::Interruption,
            Rebalance => NoticeKind::Rebalance,
            Maintenance | Unspecified => NoticeKind::Maintenance,
            Retirement => NoticeKind::Retirement,
            Impaired => NoticeKind::Impaired,
        },
        deadline: listed.deadline.as_ref().and_then(time_of),
        message: meta::truncate(listed.message.clone(), 256),
    })
}

/// Lists a pool. `None` means that the cloud said that it is absent.
pub(crate) async fn fetch(
    client: &Client,
    request: ListInstancesRequest,
) -> Result<Option<Listing>, Error> {
    let mut request = ListInstancesRequest { page_size: PAGE_SIZE, ..request };
    let mut pages = Pages::default();
    let started = tokio::time::Instant::now();
    loop {
        let page = match client.call(request.clone()).await {
            Err(error) if error.code == Code::NotFound && request.page_token.is_empty() => {
                return Ok(None);
            }
            Err(error) if error.code == Code::NotFound => {
                return Err(Error::unavailable(error.message));
            }
            other => other?,
        };
        request.page_token = page.next_page_token.clone();
        pages.add(page).map_err(|how| client.misbehaved(how))?;
        if request.page_token.is_empty() {
            return pages.finish().map(Some).map_err(|how| client.misbehaved(how));
        }
        if started.elapsed() > client.deadline {
            return Err(client
                .misbehaved(format!("its pages did not end in {} s", client.deadline.as_secs())));
        }
    }
}

/// The list that one page is, if it is the only one and keeps to the protocol.
pub(crate) fn whole(page: ListInstancesResponse) -> Option<Listing> {
    let (mut pages, is_last) = (Pages::default(), page.next_page_token.is_empty());
    pages.add(page).and_then(|()| pages.finish()).ok().filter(|_| is_last)
}

#[derive(Default)]
struct Pages {
    whole: Option<Listing>,
    tokens: HashSet<String>,
    bytes: usize,
}

impl Pages {
    fn add(&mut self, mut page: ListInstancesResponse) -> Result<(), String> {
        self.bytes += page.encoded_len();
        if !self.tokens.insert(std::mem::take(&mut page.next_page_token))
            || self.tokens.len() > MOST_PAGES
        {
            return Err("its pages do not end".to_owned());
        }
        let instances = std::mem::take(&mut page.instances);
        if page.encoded_len() > LARGEST_POOL_FIELDS {
            return Err(format!(
                "a pool's own fields take more than {} KiB",
                LARGEST_POOL_FIELDS >> 10
            ));
        }
        let whole = self.whole.get_or_insert(page);
        whole.instances.extend(instances);
        if whole.instances.len() > MOST_INSTANCES || self.bytes > LARGEST_LIST {
            return Err(format!(
                "it lists more than {MOST_INSTANCES} instances or {} MiB",
                LARGEST_LIST >> 20
            ));
        }
        Ok(())
    }

    fn finish(self) -> Result<Listing, String> {
        let mut whole = self.whole.unwrap_or_default();
        if !(0..=MOST_INSTANCES as i32).contains(&whole.size) {
            return Err(format!("it reports a size of {}", whole.size));
        }
        whole.instances.sort_by(|one, other| one.id.cmp(&other.id));
        whole.instances.iter().try_for_each(check_instance)?;
        if let Some(pair) = whole.instances.windows(2).find(|pair| pair[0].id == pair[1].id) {
            return Err(format!("it lists instance {} twice", pair[0].id));
        }
        let mut named = HashSet::new();
        let live = whole
            .instances
            .iter()
            .filter(|instance| instance.is_live() && !instance.provider_id.is_empty());
        if let Some(twin) = live.into_iter().find(|instance| !named.insert(&instance.provider_id)) {
            return Err(format!("two live instances have the providerID {}", twin.provider_id));
        }
        for instance in &mut whole.instances {
            instance.addresses.sort_by(|one, other| {
                (&one.r#type, &one.address).cmp(&(&other.r#type, &other.address))
            });
        }
        Ok(whole)
    }
}

fn check_instance(instance: &Instance) -> Result<(), String> {
    if instance.id.is_empty() || instance.id.len() > 256 || instance.provider_id.len() > 512 {
        return Err("an instance's id is empty, or its id or providerID is too long".to_owned());
    }
    if instance.encoded_len() > LARGEST_INSTANCE {
        return Err(format!(
            "instance {} takes more than {} KiB",
            instance.id,
            LARGEST_INSTANCE >> 10
        ));
    }
    match InstanceState::try_from(instance.state) {
        Ok(_) => Ok(()),
        Err(_) => Err(format!("instance {} has the unknown state {}", instance.id, instance.state)),
    }
}

/// Whether the cloud is in the middle of something, so that the list will soon be out of date.
pub(crate) fn is_moving(listing: &Listing) -> bool {
    use InstanceState::{Pending, Terminating, Unspecified};
    let refreshing = |state| matches!(state, RefreshState::Running | RefreshState::Cancelling);
    !matches!(listing.state(), PoolState::Ready | PoolState::Unspecified)
        || listing.refresh.as_ref().is_some_and(|refresh| refreshing(refresh.state()))
        || listing.instances.len() != listing.size as usize
        || listing
            .instances
            .iter()
            .any(|instance| matches!(instance.state(), Unspecified | Pending | Terminating))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instance(id: &str, provider_id: &str) -> Instance {
        Instance { id: id.into(), provider_id: provider_id.into(), ..Default::default() }
    }

    fn page(token: &str, instances: Vec<Instance>) -> ListInstancesResponse {
        ListInstancesResponse { instances, next_page_token: token.into(), ..Default::default() }
    }

    fn join(pages: Vec<ListInstancesResponse>) -> Result<Listing, String> {
        let mut all = Pages::default();
        pages.into_iter().try_for_each(|page| all.add(page))?;
        all.finish()
    }

    #[test]
    fn the_order_of_a_list_makes_no_difference() {
        let (a, b) = (instance("a", "x://a"), instance("b", "x://b"));
        let paged = join(vec![page("next", vec![b.clone()]), page("", vec![a.clone()])]).unwrap();
        assert_eq!(paged, join(vec![page("", vec![a, b])]).unwrap());
    }

    #[test]
    fn a_list_that_breaks_the_protocol_is_refused_whole() {
        let one = |instance| vec![page("", vec![instance])];
        for (pages, expected) in [
            (vec![page("1", vec![instance("a", "")]), page("", vec![instance("a", "")])], "twice"),
            (
                vec![page("", vec![instance("a", "x://1"), instance("b", "x://1")])],
                "two live instances",
            ),
            (vec![page("1", vec![]), page("1", vec![])], "do not end"),
            ((0..2000).map(|n| page(&n.to_string(), vec![])).collect(), "do not end"),
            (
                vec![page("", (0..20_001).map(|n| instance(&n.to_string(), "")).collect())],
                "more than 20000",
            ),
            (one(instance("", "")), "id is empty"),
            (one(Instance { zone: "z".repeat(20_000), ..instance("a", "") }), "more than 16 KiB"),
            (one(Instance { state: 99, ..instance("a", "") }), "unknown state 99"),
            (vec![ListInstancesResponse { size: -1, ..Default::default() }], "size of -1"),
        ] {
            let error = join(pages).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
