//! The sample providers, registered with a running core and checked by `poolwright conformance`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use poolwright_e2e::*;
use tokio::process::Command;

use crate::cluster_api::{Drainer, control_plane, under_upstream};

fn sample(language: &str) -> PathBuf {
    repository().join("examples/providers").join(language)
}

async fn succeeds(command: &mut Command) -> Result<()> {
    let shown = format!("{command:?}");
    let output = command.kill_on_drop(true).output().await?;
    let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{shown} failed:\n{out}{err}");
    Ok(())
}

/// A sample's process, and the folder that is its cloud.
struct Running {
    process: Arc<Process>,
    address: SocketAddr,
    cloud: PathBuf,
    language: &'static str,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill();
    }
}

impl Running {
    async fn start(
        t: &Test,
        language: &'static str,
        mut command: Command,
        cloud: PathBuf,
    ) -> Result<Self> {
        let address = free_address()?;
        command.arg(format!("--listen={address}"));
        let process = t.sandbox.spawn(&t.named(language), command.into_std())?;
        let running = Self { process, address, cloud, language };
        wait("the sample listens", async || {
            Ok(tokio::net::TcpStream::connect(address).await.is_ok())
        })
        .await?;
        Ok(running)
    }

    /// Runs conformance on the sample's own request, for one kind, and returns the summary.
    async fn conformance(&self, t: &Test, kind: &str) -> Result<String> {
        let request = fs::read(sample(self.language).join("create-pool.json"))?;
        let mut request: Value = serde_json::from_slice(&request)?;
        request["pool"]["kind"] = kind.into();
        let file = t.sandbox.folder().join(t.named("request.json"));
        fs::write(&file, request.to_string())?;
        let (address, file) = (self.address.to_string(), file.display().to_string());
        let args = [
            "conformance",
            &address,
            "-f",
            &file,
            "--change=image: b",
            "--settle=0s",
            "--timeout=1m",
            "-y",
        ];
        let printed = t.sandbox.output(&binary("poolwright")?, &args).await?;
        Ok(printed.lines().last().unwrap_or_default().to_owned())
    }

    /// Applies the sample's own Provider object, and then its manifest, named for this test.
    async fn apply(&self, t: &Test, manifest: &str, name: &str) -> Result<()> {
        let read = |file| fs::read_to_string(sample(self.language).join(file));
        let spec =
            json!({"endpoint": self.address.to_string(), "allowedNamespaces": [t.namespace()]});
        let provider =
            Manifest::parse(&read("provider.yaml")?)?.with("Provider", json!({"spec": spec}))?;
        let provider_name = provider.objects()[0].name().to_owned();
        t.apply(provider).await?;
        t.wait_condition("Provider", &provider_name, "Ready", "True").await?;
        t.apply_yaml(
            &read(manifest)?.replace(&format!(": {name}\n"), &format!(": {}\n", t.namespace())),
        )
        .await
    }

    /// Runs `work`, while each instance in the sample's folder runs a kubelet.
    async fn with_hosts(&self, t: &Test, work: impl Future<Output = Result<()>>) -> Result<()> {
        let hosts = async {
            let mut running = BTreeSet::<String>::new();
            loop {
                let mut found = BTreeMap::new();
                find_hosts(&self.cloud, &mut found);
                for gone in running.extract_if(.., |id| !found.contains_key(id)) {
                    t.sandbox.kubelets().ended(&gone, EndedBy::Request);
                }
                for (_, host) in found.into_iter().filter(|(id, _)| running.insert(id.clone())) {
                    t.sandbox.kubelets().started(host);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = hosts => never,
        }
    }
}

/// Both samples give an instance a folder with cloud-init's two files.
fn find_hosts(folder: &Path, found: &mut BTreeMap<String, Host>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        find_hosts(&entry.path(), found);
    }
    let meta = fs::read(folder.join("meta-data")).ok();
    let meta = meta.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let is_in_place = !folder.ends_with("draft") && !folder.ends_with("trash");
    if let (Some(meta), Ok(user_data), true) =
        (meta, fs::read(folder.join("user-data")), is_in_place)
    {
        let host = Host {
            provider_id: meta.text("/provider_id").to_owned(),
            hostname: meta.text("/instance-id").to_owned(),
            pool: meta.text("/pool").to_owned(),
            image: meta.text("/image").to_owned(),
            image_boots: true,
            user_data,
            ..Host::default()
        };
        found.insert(host.provider_id.clone(), host);
    }
}

/// Copies the Python sample to a new folder, generates its stubs and checks its source.
async fn prepare_python(python: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("inventory"))?;
    for file in ["provider.py", "mypy.ini", "ruff.toml", "inventory/hosts.txt"] {
        fs::copy(sample("python").join(file), folder.join(file))?;
    }
    assert!(fs::read_to_string(folder.join("provider.py"))?.lines().count() <= 200);
    let protos = format!("-I{}", repository().join("proto/poolwright/provider/v1").display());
    for args in [
        &[
            "grpc_tools.protoc",
            &protos,
            "--python_out=.",
            "--pyi_out=.",
            "--grpc_python_out=.",
            "provider.proto",
        ][..],
        &["ruff", "check"],
        &["ruff", "format", "--check"],
        &["mypy", "provider.py"],
    ] {
        succeeds(Command::new(python).arg("-m").args(args).current_dir(folder)).await?;
    }
    Ok(())
}

async fn start_python(t: &Test, python: &Path) -> Result<Running> {
    let folder = t.sandbox.folder().join(t.named("python"));
    prepare_python(python, &folder).await?;
    let mut command = Command::new(python);
    command.arg(folder.join("provider.py")).arg("--inventory").arg(folder.join("inventory"));
    Running::start(t, "python", command, folder.join("inventory/seeds")).await
}

async fn life_of_an_inventory_pool(t: &Test, provider: &Running) -> Result<()> {
    let name = t.namespace();
    provider.apply(t, "pool.yaml", "metal").await?;
    t.scale("MachinePool", name, 3).await?;
    t.wait_running("MachinePool", name, 3).await?;
    let web = t.workload("web", 3, 2).await?;

    t.scale("MachinePool", name, 2).await?;
    let machines = t.wait_running("MachinePool", name, 2).await?;
    t.patch("InventoryPool", name, json!({"spec": {"image": "ubuntu-26.04"}})).await?;
    t.wait_replaced("MachinePool", name, &machines).await?;
    web.check_budget()?;
    assert!(web.disruptions() >= 3, "the drains evicted {} Pods", web.disruptions());
    assert_eq!(t.sandbox.kubelets().launched(name).len(), 5);

    web.remove().await?;
    t.delete("MachinePool", name).await?;
    t.wait_gone("MachinePool", name).await?;
    wait("every host is free", async || Ok(t.sandbox.kubelets().running(name).is_empty())).await
}

#[needs(POOLWRIGHT_PYTHON)]
#[test]
fn the_python_sample_conforms_and_its_pool_scales_in_and_rolls_with_drains() -> Result<()> {
    let python = from_env("POOLWRIGHT_PYTHON")?;
    shared(async |t| {
        let provider = start_python(t, &python).await?;
        assert_eq!(
            provider.conformance(t, "InventoryPool").await?,
            "44 passed, 0 failed, 21 skipped"
        );
        provider.with_hosts(t, life_of_an_inventory_pool(t, &provider)).await
    })
}

#[needs(POOLWRIGHT_CAPI_CORE, POOLWRIGHT_PYTHON)]
#[test]
fn the_python_samples_pool_does_the_same_under_upstreams_core() -> Result<()> {
    let python = from_env("POOLWRIGHT_PYTHON")?;
    under_upstream(Options { aws: false, azure: false, ..Options::default() }, async |t| {
        let provider = start_python(t, &python).await?;
        control_plane(t, t.namespace(), Drainer::Upstream).await?;
        provider.with_hosts(t, life_of_an_inventory_pool(t, &provider)).await
    })
}

#[needs(POOLWRIGHT_GO)]
#[test]
fn the_go_sample_conforms_and_serves_a_machine_set() -> Result<()> {
    let go = from_env("POOLWRIGHT_GO")?;
    shared(async |t| {
        let (name, folder) = (t.namespace(), t.sandbox.folder().join(t.named("go")));
        let program = folder.join("vmdir");
        let tools = [go.clone(), tool("buf")?].map(|tool| tool.with_file_name(""));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths(tools.into_iter().chain(std::env::split_paths(&inherited)))?;
        for args in [
            &["generate"][..],
            &["vet"],
            &["build", "-buildvcs=false", "-o", &program.display().to_string()],
        ] {
            succeeds(Command::new(&go).args(args).env("PATH", &path).current_dir(sample("go")))
                .await?;
        }
        let mut command = Command::new(program);
        command.arg("--cloud").arg(folder.join("cloud"));
        let provider = Running::start(t, "go", command, folder.join("cloud")).await?;
        assert_eq!(provider.conformance(t, "VMDirPool").await?, "51 passed, 0 failed, 14 skipped");
        assert_eq!(
            provider.conformance(t, "VMDirMachine").await?,
            "34 passed, 0 failed, 31 skipped"
        );

        let life = async {
            provider.apply(t, "set.yaml", "vms").await?;
            t.wait_running("MachineSet", name, 2).await?;
            let typo = json!({"spec": {"template": {"spec": {"cpus": 0}}}});
            let refusal = t
                .patch("VMDirMachineTemplate", name, typo)
                .await
                .err()
                .context("0 CPUs were accepted")?;
            assert!(format!("{refusal:#}").contains("spec.template.spec.cpus"), "{refusal:#}");

            let web = t.workload("web", 2, 1).await?;
            t.scale("MachineSet", name, 1).await?;
            t.wait_running("MachineSet", name, 1).await?;
            web.check_budget()?;
            web.remove().await?;
            t.delete("MachineSet", name).await?;
            wait("every VM is gone", async || Ok(t.sandbox.kubelets().running(name).is_empty()))
                .await?;
            assert_eq!(t.sandbox.kubelets().launched(name).len(), 2);
            Ok(())
        };
        provider.with_hosts(t, life).await
    })
}
