//! What the provider costs Azure, and how it takes being throttled.

use std::time::Duration;

use poolwright_azure_sim::Options;
use poolwright_proto::*;
use poolwright_sim_kit::{Clock, Effect};
use serde_json::json;

use crate::harness::*;

fn calls(azure: &Azure) -> usize {
    azure.sim.calls().all().len()
}

#[tokio::test]
async fn a_pool_of_500_costs_one_write_for_each_size_and_is_read_by_the_page() {
    let azure = Azure::start().await;
    let mut pool = azure.pool("web", json!({}));
    pool.create(1).await;
    pool.apply(Some(500)).await.unwrap();
    let list = pool.at_rest().await;

    let before = calls(&azure);
    pool.list().await.unwrap();
    pool.list_aged(Duration::from_secs(600)).await.unwrap();
    assert_eq!((list.instances.len(), calls(&azure) - before), (500, 1 + 5));

    pool.remove(&ids(&list)[..450], Some(50)).await.unwrap();
    assert_eq!((azure.sim.capacity("web"), azure.writes()), (Some(50), 3));
}

#[tokio::test]
async fn machines_at_rest_share_three_lists() {
    let azure = Azure::start().await;
    let mut machines: Vec<_> =
        (0..20).map(|number| azure.machine(&format!("m{number}"), json!({}))).collect();
    futures::future::join_all(machines.iter_mut().map(|machine| machine.create(1))).await;

    let before = calls(&azure);
    let lists =
        futures::future::join_all(machines.iter().map(|it| it.list_aged(Duration::from_secs(600))))
            .await;
    assert!(lists.into_iter().all(|list| states(&list.unwrap()) == [InstanceState::Running]));
    assert_eq!(calls(&azure) - before, 3);
}

#[tokio::test]
async fn a_batch_of_250_machines_is_answered_from_three_lists() {
    let azure = Azure::start().await;
    let mut machines: Vec<_> =
        (0..250).map(|number| azure.machine(&format!("m{number}"), json!({}))).collect();
    for some in machines.chunks_mut(25) {
        futures::future::join_all(some.iter_mut().map(|machine| machine.create(1))).await;
    }

    let before = calls(&azure);
    let pools = machines.iter().map(|machine| machine.pool.clone()).collect();
    let max_age = Some(time::to_duration(Duration::from_secs(7)));
    let request = BatchListInstancesRequest { pools, max_age, ..Default::default() };
    let batch = azure.client.clone().batch_list_instances(request).await.unwrap().into_inner();
    let pages = batch.answers.iter().filter_map(|answer| answer.page.as_ref());
    assert_eq!(pages.filter(|page| states(page) == [InstanceState::Running]).count(), 250);
    assert_eq!(calls(&azure) - before, 3 * 3, "each list has three pages");
}

#[tokio::test]
async fn a_burst_of_reads_slows_down_before_azure_has_to_throttle_it() {
    let azure = Azure::in_real_time().await;
    let read = async |reader| {
        for number in 0..20 {
            let absent = azure.machine(&format!("m{reader}-{number}"), json!({}));
            assert_eq!(
                absent.list().await.unwrap_err().code,
                poolwright_provider_kit::Code::NotFound
            );
        }
    };
    // Its answers tell the provider how many reads are left.
    azure.pool("web", json!({})).plan().await.unwrap();
    futures::future::join_all((0..16).map(read)).await;
}

#[tokio::test]
async fn polls_of_a_large_pool_leave_reads_for_a_write_and_hold_back_no_other_pool() {
    let azure = Azure::in_real_time().await;
    let [mut large, mut other] = ["large", "other"].map(|name| azure.pool(name, json!({})));
    large.try_create(500, false).await.unwrap();
    let throttled = until("a list to be refused", async || large.list().await.err()).await;
    assert_eq!(throttled.reason, Reason::Throttled);

    other.try_create(0, false).await.unwrap();
    large.try_update(UpdatePoolRequest::default()).await.unwrap();
}

#[tokio::test]
async fn retry_after_holds_back_every_pool_of_the_subscription() {
    let azure = Azure::in_real_time().await;
    let [mut greedy, other] = ["greedy", "other"].map(|name| azure.pool(name, json!({})));
    greedy.try_create(0, false).await.unwrap();
    // Azure's own limit on writes, with a wait long enough for the rest of the test.
    let mut size = 0;
    let throttled = until("a write to be throttled", async || {
        size += 1;
        let request = UpdatePoolRequest { size: Some(size), ..Default::default() };
        greedy
            .try_update(request)
            .await
            .err()
            .filter(|error| error.retry_after > Some(Duration::from_secs(8)))
    })
    .await;
    assert_eq!(throttled.reason, Reason::Throttled);

    let before = calls(&azure);
    for held in [
        other.list().await.unwrap_err(),
        azure.machine("one", json!({})).try_delete().await.unwrap_err(),
    ] {
        assert!(
            held.reason == Reason::Throttled && held.retry_after <= throttled.retry_after,
            "{held:?}"
        );
    }
    assert_eq!(calls(&azure), before);
}

#[tokio::test]
async fn a_throttled_write_is_sent_once_and_goes_through_later() {
    let azure = Azure::start().await;
    let mut pool = azure.pool("web", json!({}));
    azure.fail_once("virtualMachineScaleSets/write", Effect::Throttle);
    let error = pool.try_create(1, false).await.unwrap_err();
    assert_eq!(
        (error.reason, error.retry_after),
        (Reason::Throttled, Some(Duration::from_secs(1)))
    );
    assert_eq!(azure.sim.calls().writes_to("web").len(), 1);
    assert_eq!(pool.create(1).await.size, 1);
}

#[tokio::test]
async fn polling_slows_down_before_azure_has_to_throttle_it() {
    let azure = Azure::with(Options { clock: Clock::with_speed(1), ..Options::default() }).await;
    let mut pool = azure.pool("web", json!({}));
    pool.try_create(1, false).await.unwrap();
    let mut waits = Vec::new();
    for _ in 0..20 {
        waits.push(pool.list().await.unwrap().poll_after.unwrap().seconds);
    }
    waits.dedup();
    assert_eq!((waits.first(), waits.last()), (Some(&1), Some(&10)));
}

#[tokio::test]
async fn a_pool_whose_tags_leave_no_room_for_the_providers_is_refused() {
    let azure = Azure::start().await;
    let image = json!({"publisher": "Canonical", "offer": "ubuntu-24_04-lts", "sku": "server", "version": "latest"});
    let latest = json!({"template": {"image": {"marketplace": image}}});
    let fallback = json!({"fallback": {"vmSizes": ["Standard_D4s_v3"]}});
    for (count, config, fits) in [
        (36, with_role(READER), true),
        (36, merged(fallback.clone(), latest.clone()), true),
        (35, merged(with_role(READER), fallback.clone()), true),
        (36, merged(with_role(READER), fallback), false),
        (36, merged(with_role(READER), latest), false),
    ] {
        let tags = serde_json::Map::from_iter((0..count).map(|n| (format!("t{n}"), json!("x"))));
        let pool = azure.pool("web", merged(config, json!({"additionalTags": tags})));
        let field = pool.plan().await.err().map(|error| error.field.unwrap());
        let expected = (!fits).then_some("spec.config.additionalTags");
        assert_eq!(field.as_deref(), expected, "{}", pool.config);
    }
}
