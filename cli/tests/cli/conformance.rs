use std::fs;
use std::process::{Output, Stdio};

use futures::StreamExt;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use poolwright_provider_kit as kit;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::flawed::{self, FLAWS, Flaw};
use crate::rust_sample::Toy;
use crate::{poolwright, stderr, stdout};

/// `#cloud-config` and a line with a token.
const BOOTSTRAP: &str = "I2Nsb3VkLWNvbmZpZwp0b2tlbjogYWJjZGVmLjAxMjM0NTY3ODlhYmNkZWYK";

fn patient(address: &str, kind: &str, folder: &TempDir) -> Command {
    let sample = json!({
        "pool": {"name": "toy", "kind": kind},
        "spec": {
            "config": {"image": "old"},
            "failureDomains": ["a"],
            "bootstrap": {"data": BOOTSTRAP, "revision": "one"},
        },
    });
    fs::write(folder.path().join("sample.json"), sample.to_string()).unwrap();
    let mut command = poolwright(&["conformance", address, "-f", "sample.json"]);
    command.current_dir(folder.path());
    command
}

fn conformance(address: &str, kind: &str, folder: &TempDir) -> Command {
    let mut command = patient(address, kind, folder);
    // The provider does everything at once, so the first look decides and no wait is needed.
    command.args(["--change", "image: new", "--timeout", "20ms", "--poll", "1ms"]);
    command
}

async fn run(flaw: Flaw, kind: &str, more: &[&str]) -> (Output, Vec<Value>) {
    let (provider, address) = flawed::serve(flaw).await;
    let folder = TempDir::new().unwrap();
    let mut command = conformance(&address, kind, &folder);
    let output = command.args(["-o", "json"]).args(more).output().await.unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", stderr(&output)));
    assert!(provider.pool_count() == 0 || flaw.leaves_pools(), "{flaw:?}: pools were left behind");
    (output, report["rules"].as_array().unwrap().clone())
}

fn ids<'a>(rules: &'a [Value], result: &str) -> Vec<&'a str> {
    rules
        .iter()
        .filter(|rule| rule["result"] == result)
        .map(|r| r["id"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn a_sound_provider_passes_every_rule() {
    let (output, pool) = run(Flaw::Sound, "ToyPool", &[]).await;
    assert_eq!(output.status.code(), Some(0), "{}", stdout(&output));
    assert!(stderr(&output).starts_with("This makes real instances"));
    assert_eq!(ids(&pool, "skip"), ["machine-size", "machine-kept", "machine-once"]);

    let (output, machine) = run(Flaw::Sound, "ToyMachine", &[]).await;
    assert_eq!(output.status.code(), Some(0), "{}", stdout(&output));
    assert!(ids(&pool, "skip").iter().all(|id| ids(&machine, "pass").contains(id)));
}

#[tokio::test]
async fn the_rust_sample_passes_with_nothing_optional() {
    let server = kit::Server::loopback().await.unwrap();
    let (address, folder) = (server.address().to_string(), TempDir::new().unwrap());
    tokio::spawn(server.run(Toy::default(), kit::CancellationToken::new()));
    let output =
        conformance(&address, "ToyPool", &folder).args(["--settle", "0s"]).output().await.unwrap();
    assert!(stdout(&output).ends_with("47 passed, 0 failed, 18 skipped\n"), "{}", stdout(&output));
}

#[tokio::test]
async fn each_flaw_fails_first_on_the_rule_that_it_breaks() {
    let (_, sound) = run(Flaw::Sound, "ToyPool", &[]).await;
    let order = Vec::from_iter(sound.iter().map(|rule| rule["id"].as_str().unwrap()));
    for id in &order {
        assert!(FLAWS.iter().any(|(_, rule)| rule == id), "no flaw breaks the rule {id}");
    }
    let first_failure = async |&(flaw, expected): &(Flaw, &str)| {
        let kind = if expected.starts_with("machine-") { "ToyMachine" } else { "ToyPool" };
        // The rules after it cannot change which fails first.
        let until = order.iter().position(|id| *id == expected).unwrap();
        let (output, rules) = run(flaw, kind, &["--only", &order[..=until].join(",")]).await;
        let first = rules.iter().find(|rule| rule["result"] == "fail").unwrap_or(&Value::Null);
        let is_right = first["id"] == expected && output.status.code() == Some(1);
        (!is_right).then(|| format!("{flaw:?} should fail {expected} first, and failed {first}"))
    };
    let outcomes = futures::stream::iter(FLAWS).map(first_failure).buffer_unordered(6);
    let wrong = Vec::from_iter(outcomes.collect::<Vec<_>>().await.into_iter().flatten());
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_failure_is_explained_in_text_and_in_junit() {
    let (_provider, address) = flawed::serve(Flaw::IgnoresUnknownConfig).await;
    let folder = TempDir::new().unwrap();
    let only = ["--only", "create,unknown-config,machine-size", "--junit", "out.xml"];
    let output = conformance(&address, "ToyPool", &folder).args(only).output().await.unwrap();
    let text = stdout(&output);
    let seen = "CreatePool with spec.config.noSuchField succeeded; expected INVALID_ARGUMENT";
    for part in ["FAIL  unknown-config", seen, "mend: Parse", "1 passed, 1 failed, 1 skipped"] {
        assert!(text.contains(part), "{text}");
    }
    let junit = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(junit.contains(r#"tests="3" failures="1" errors="0" skipped="1""#), "{junit}");
    assert!(junit.contains(&format!(r#"<failure message="{seen}">"#)), "{junit}");
}

#[tokio::test]
async fn an_interrupted_run_cleans_up() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let (provider, address) = flawed::serve(Flaw::Sound).await;
        let folder = TempDir::new().unwrap();
        let mut child = patient(&address, "ToyPool", &folder);
        // The second rule watches for ten minutes, so the run is sure to be under way.
        child.args(["--only", "create,create-repeat", "--settle", "10m"]);
        let mut child = child.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let first = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        assert!(first.unwrap().starts_with("pass  create"));
        assert_eq!(provider.pool_count(), 1);

        kill(Pid::from_raw(child.id().unwrap().cast_signed()), signal).unwrap();
        assert_eq!(child.wait().await.unwrap().code(), Some(130));
        assert_eq!(provider.pool_count(), 0);
    }
}

#[tokio::test]
async fn a_pool_that_cannot_be_deleted_is_named() {
    let (_provider, address) = flawed::serve(Flaw::CannotDelete).await;
    let folder = TempDir::new().unwrap();
    let output = conformance(&address, "ToyPool", &folder)
        .args(["--only", "create"])
        .output()
        .await
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        stderr(&output)
            .contains("may be left: DeletePool answered PERMISSION_DENIED: it is locked")
    );
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_made() {
    let (provider, address) = flawed::serve(Flaw::Sound).await;
    let folder = TempDir::new().unwrap();
    for (sample, more, expected) in [
        ("{}", &[][..], "has no spec"),
        ("", &[], "exactly one CreatePool request"),
        ("spec: {bootstrap: {revison: a}}", &[], "spec.bootstrap"),
        ("spec: {}", &["--change", "newer"], "--change must be an object"),
        ("spec: {}", &["--only", "growth"], "a similar value exists: 'grow'"),
        ("spec: {}", &["--junit", "no/such/folder.xml"], "cannot write no/such/folder.xml"),
    ] {
        fs::write(folder.path().join("sample"), sample).unwrap();
        let mut command = poolwright(&["conformance", &address, "-f", "sample"]);
        let output = command.args(more).current_dir(folder.path()).output().await.unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(stderr(&output).contains(expected), "{}", stderr(&output));
        assert_eq!(provider.pool_count(), 0);
    }
}
