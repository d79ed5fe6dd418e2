//! The protocol's rules, each with its check.

mod absent;
mod capacity;
mod create;
mod delete;
mod errors;
mod fields;
mod images;
mod machine;
mod notices;
mod optional;
mod ownership;
mod replace;
mod settings;
mod size;

use futures::future::LocalBoxFuture;

use super::bench::Bench;
use super::verdict::{Checked, skip};

pub struct Rule {
    pub id: &'static str,
    /// What the protocol demands.
    pub text: &'static str,
    /// What a provider that fails most likely has to do.
    pub remedy: &'static str,
    scope: Scope,
    check: for<'a> fn(&'a mut Bench) -> LocalBoxFuture<'a, Checked>,
}

/// The kinds that a rule is about.
enum Scope {
    All,
    Pools,
    Machines,
}

/// In the order of a run. Those that need a running pool are together, so that they share one.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    [
        optional::INFO,
        absent::RULES,
        errors::RULES,
        create::RULES,
        capacity::FALLBACK,
        size::RULES,
        settings::RULES,
        replace::RULES,
        settings::AFTER_REFRESH,
        images::RULES,
        machine::RULES,
        ownership::RULES,
        optional::RULES,
        fields::RULES,
        capacity::RULES,
        notices::RULES,
        optional::BATCH,
        delete::RULES,
        machine::ONCE,
        errors::SECRETS,
    ]
    .into_iter()
    .flatten()
}

impl Rule {
    pub async fn check(&self, bench: &mut Bench) -> Checked {
        match (&self.scope, bench.is_machine) {
            (Scope::Pools, true) => skip("not for machine kinds"),
            (Scope::Machines, false) => skip("for machine kinds only"),
            _ => (self.check)(bench).await,
        }
    }
}

/// A table of rules: `id (scope) => check, text, remedy;`.
macro_rules! rules {
    ($($id:literal ($scope:ident) => $check:ident, $text:literal, $remedy:literal;)+) => {
        &[$(super::Rule {
            id: $id,
            text: $text,
            remedy: $remedy,
            scope: super::Scope::$scope,
            check: |bench| Box::pin($check(bench)),
        }),+]
    };
}
use rules;
