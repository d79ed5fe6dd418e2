//! What an autoscaler reads in order to grow an empty group.

use poolwright_e2e::*;

#[test]
fn empty_pools_and_machine_templates_say_what_a_node_would_hold() -> Result<()> {
    let gpu = |cpu, memory| json!({"cpu": cpu, "memory": memory, "nvidia.com/gpu": "1"});
    let cases = [
        (Cloud::Aws, "g4dn.xlarge", gpu("4", "16384Mi"), "amd64"),
        (Cloud::Aws, "m6g.large", json!({"cpu": "2", "memory": "8192Mi"}), "arm64"),
        (Cloud::Eks, "g4dn.xlarge", gpu("4", "16384Mi"), "amd64"),
        (Cloud::Azure, "Standard_NC6s_v3", gpu("6", "112Gi"), "amd64"),
    ];
    shared(async |t| {
        for (number, (cloud, size, capacity, architecture)) in cases.into_iter().enumerate() {
            let (pool, set) = (t.named(&format!("mp{number}")), t.named(&format!("ms{number}")));
            let machine = match cloud {
                Cloud::Aws | Cloud::Eks => json!({"instanceType": size}),
                Cloud::Azure => json!({"vmSize": size}),
            };
            let spec = match cloud {
                Cloud::Aws => json!({"awsLaunchTemplate": machine}),
                Cloud::Eks => machine.clone(),
                Cloud::Azure => json!({"template": machine}),
            };
            let template = format!("{}Template", cloud.machine_kind());
            let in_template = json!({"spec": {"template": {"spec": machine}}});
            t.apply(t.cluster(cloud)?).await?;
            t.apply(t.pool(cloud, &pool, 0)?.with(cloud.pool_kind(), json!({"spec": spec}))?)
                .await?;
            t.apply(t.set(cloud, &set, 0)?.with(&template, in_template)?).await?;

            for (kind, name) in [(cloud.pool_kind(), &pool), (&template, &set)] {
                let has_it = |object: &Value| object["status"]["capacity"].is_object();
                let status =
                    t.wait_for(kind, name, "has a capacity", has_it).await?["status"].take();
                assert_eq!(status["capacity"], capacity, "{kind} of {size}");
                assert_eq!(status["nodeInfo"]["architecture"], architecture, "{kind} of {size}");
            }
        }
        Ok(())
    })
}
