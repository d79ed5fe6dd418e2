//! Pools' lives, in which any config and any request may be spoilt.

use std::{collections::BTreeSet, ops::Range};

use poolwright_e2e::*;

use super::{
    dice::Dice,
    provider::Provider,
    requests::{self, RPCS, SECRET, Subject},
    verdict,
};

const USUAL_SEEDS: Range<u64> = 0..60;
/// A provider and its cloud serve this many, so that the cloud stays small.
const SEEDS_FOR_A_PROCESS: u64 = 100;

/// The usual ones, unless `POOLWRIGHT_INPUT_SEEDS` is a range such as `100..5000`.
fn seeds() -> Result<Range<u64>> {
    let Ok(range) = std::env::var("POOLWRIGHT_INPUT_SEEDS") else { return Ok(USUAL_SEEDS) };
    let (first, end) = range.split_once("..").context("the seeds must be like 100..5000")?;
    Ok(first.parse()?..end.parse()?)
}

struct Trial<'a> {
    provider: &'a Provider,
    dice: Dice,
    subject: Subject,
}

impl<'a> Trial<'a> {
    fn new(provider: &'a Provider, kind: &str, seed: u64) -> Self {
        Self { provider, dice: Dice::new(seed), subject: Subject::new(kind, &format!("p{seed}")) }
    }

    /// The subject with a few fields of its config, cluster or identity set anew.
    fn edited(&mut self) -> Subject {
        let (dice, schemas, mut subject) =
            (&mut self.dice, &self.provider.schemas, self.subject.clone());
        while dice.chance(0.65) {
            dice.edit(&mut subject.config, &schemas[subject.pool.text("/kind")]);
        }
        while dice.chance(0.2) {
            let schema = &schemas[subject.cluster.text("/kind")];
            dice.edit(&mut subject.cluster["spec"], schema);
        }
        if dice.chance(0.1) {
            let kinds: Vec<_> = schemas.keys().filter(|kind| kind.ends_with("Identity")).collect();
            let kind = *dice.pick(&kinds);
            let identity = subject.identity.insert(requests::identity(kind));
            dice.edit(&mut identity["spec"], &schemas[kind]);
        }
        subject
    }

    /// Makes one call, and says whether it was answered or refused.
    async fn call(&mut self, rpc: &str, spoilt: bool) -> Result<bool> {
        let subject = if spoilt { self.edited() } else { self.subject.clone() };
        let mut request = subject.request(rpc);
        let whole = request.clone();
        // A request with a config has mostly been spoilt already.
        while spoilt && self.dice.chance(if whole["spec"].is_null() { 0.6 } else { 0.3 }) {
            self.dice.garble(&mut request);
        }
        let writes = self.provider.writes();
        let Ok(outcome) = self.provider.call(rpc, &request).await else {
            ensure!(spoilt, "{request} is no request of {rpc}");
            return Box::pin(self.call(rpc, spoilt)).await;
        };
        // Only a refusal needs it, and it takes long to make.
        let shape = if outcome.is_err() { self.shape(&whole) } else { Value::Null };
        verdict::judge(rpc, &request, &shape, &outcome, self.provider.writes() > writes)
            .with_context(|| {
                format!(
                    "{rpc} gave {:.500} for {:.3000}",
                    format!("{outcome:?}"),
                    request.to_string()
                )
            })?;

        match (rpc, &outcome) {
            ("CreatePool", Ok(answer)) => {
                self.subject = subject;
                self.subject.pool["place"] = answer["resolved"]["place"].clone();
            }
            ("ListInstances", Ok(answer)) if self.dice.chance(0.5) => {
                let ids = answer.items("/instances").iter().map(|it| it.text("/id").to_owned());
                self.subject.instance_ids = ids.collect();
            }
            _ => {}
        }
        Ok(outcome.is_ok())
    }

    /// The schema of a request: the fields that this one has, and those of the kinds in it.
    fn shape(&self, part: &Value) -> Value {
        let fields = part.as_object().into_iter().flatten();
        let of_kind = |object: &Value| self.provider.schemas.get(object.text("/kind")).cloned();
        let field = |(name, field): (&String, &Value)| {
            let known = match name.as_str() {
                "config" => of_kind(&self.subject.pool),
                "spec" => of_kind(part),
                "place" => Some(json!({"x-any-key": true})),
                _ => None,
            };
            (name.clone(), known.unwrap_or_else(|| self.shape(field)))
        };
        let items = part.get(0).map(|item| self.shape(item));
        json!({"properties": Value::from_iter(fields.map(field)), "items": items})
    }
}

async fn try_seeds(cloud: Cloud, kinds: &[&str]) -> Result<()> {
    let (seeds, mut seen, mut faults) = (seeds()?, BTreeSet::new(), Vec::new());
    for first in seeds.clone().step_by(SEEDS_FOR_A_PROCESS.try_into()?) {
        let mut provider = Provider::start(cloud).await?;
        for seed in first..seeds.end.min(first + SEEDS_FOR_A_PROCESS) {
            let kind = kinds[usize::try_from(seed)? % kinds.len()];
            let mut trial = Trial::new(&provider, kind, seed);
            let life = async {
                for rpc in RPCS {
                    let answered = trial.call(rpc, true).await?;
                    seen.insert((kind, rpc, answered));
                    // The later calls need a pool, and the later seeds its room.
                    if !answered && ["CreatePool", "DeletePool"].contains(&rpc) {
                        trial.call(rpc, false).await?;
                    }
                }
                Ok::<_, anyhow::Error>(())
            };
            if let Err(fault) = life.await {
                faults.push(format!("seed {seed}: {}: {fault}", fault.root_cause()));
            }
        }
        faults.extend(provider.check_unharmed(SECRET).err().map(|fault| fault.to_string()));
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));

    for (kind, rpc) in kinds.iter().flat_map(|kind| RPCS.map(|rpc| (*kind, rpc))) {
        let can_answer = kind.ends_with("Pool") || rpc != "RefreshInstances";
        let both = seen.contains(&(kind, rpc, can_answer)) && seen.contains(&(kind, rpc, false));
        ensure!(
            both || seeds != USUAL_SEEDS,
            "{rpc} of {kind} was never answered, or never refused"
        );
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_aws_provider_answers_or_refuses_precisely() -> Result<()> {
    try_seeds(Cloud::Aws, &["AWSMachinePool", "AWSManagedMachinePool", "AWSMachine"]).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_azure_provider_answers_or_refuses_precisely() -> Result<()> {
    try_seeds(Cloud::Azure, &["AzureMachinePool", "AzureMachine"]).await
}
