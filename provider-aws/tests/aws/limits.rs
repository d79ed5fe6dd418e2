//! What many machines cost AWS.

use std::time::{Duration, SystemTime};

use poolwright_aws_sim as sim;
use poolwright_proto::{BatchListInstancesRequest, CreatePoolRequest, Error, Reason, time};
use poolwright_provider_aws::Options;

use crate::world::*;

/// Runs them all at once, and keeps their order.
async fn join_all<T: Send + 'static>(
    all: impl Iterator<Item = impl Future<Output = T> + Send + 'static>,
) -> Vec<T> {
    let mut outcomes = Vec::new();
    for task in Vec::from_iter(all.map(tokio::spawn)) {
        outcomes.push(task.await.unwrap());
    }
    outcomes
}

async fn for_each<F>(machines: Vec<Subject>, act: impl Fn(Subject) -> F) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    join_all(machines.into_iter().map(act)).await
}

fn machines(world: &World, count: usize) -> Vec<Subject> {
    (0..count).map(|number| world.machine(&format!("m{number}"))).collect()
}

#[tokio::test]
async fn a_batch_of_250_machines_is_answered_from_one_list() {
    let world = World::new().await;
    let machines = machines(&world, 250);
    for some in machines.chunks(25) {
        for_each(some.to_vec(), async |mut it| it.create(1).await.unwrap()).await;
    }
    world.sim.advance(Duration::from_secs(600));

    let before = world.count("ec2:DescribeInstances");
    let pools = machines.iter().map(|machine| machine.pool.clone()).collect();
    let max_age = Some(time::to_duration(Duration::from_secs(7)));
    let request = BatchListInstancesRequest { pools, max_age, ..Default::default() };
    let batch = world.restart().await.batch_list_instances(request).await.unwrap().into_inner();
    let pages = batch.answers.iter().filter_map(|answer| answer.page.as_ref());
    assert_eq!(pages.filter(|page| page.instances.len() == 1).count(), 250);
    assert_eq!(world.count("ec2:DescribeInstances") - before, 1);
}

#[tokio::test]
async fn machines_that_ask_together_each_find_their_own_instance() {
    for page_cap in [None, Some(2)] {
        let world = World::with(sim::Options { page_cap, ..Default::default() }, OPTIONS).await;
        let machines = machines(&world, 20);
        for_each(machines.clone(), async |mut it| it.create(1).await.unwrap()).await;
        world.sim.advance(Duration::from_secs(600));
        let before = world.count("ec2:DescribeInstances");
        let lists = for_each(machines.clone(), async |it| it.list().await).await;
        for (machine, list) in machines.iter().zip(lists) {
            assert_eq!(ids(&list), [world.sim.instances(&machine.pool.name).remove(0).id]);
        }
        assert!(page_cap.is_some() || world.count("ec2:DescribeInstances") - before < 20);
    }
}

#[tokio::test]
async fn launches_that_cannot_start_in_time_are_told_when_to_return() {
    let world = World::with(sim::Options::default(), Options { rate_factor: 1, ..OPTIONS }).await;
    let not_after = Some(time::to_timestamp(SystemTime::now() + Duration::from_secs(9)));
    let create = |machine: Subject| async move {
        let (pool, spec) = (Some(machine.pool.clone()), machine.spec());
        let request = CreatePoolRequest { pool, spec, not_after, ..Default::default() };
        machine.client.clone().create_pool(request).await.err().map(Error::from)
    };
    let outcomes = join_all(machines(&world, 40).into_iter().map(create)).await;
    let refusals = Vec::from_iter(outcomes.into_iter().flatten());
    assert!(refusals.iter().all(|error| error.reason == Reason::Throttled), "{refusals:?}");
    assert!(refusals.iter().any(|error| error.retry_after > Some(Duration::from_secs(10))));
    assert_eq!(world.count("ec2:RunInstances") + refusals.len(), 40);
}
