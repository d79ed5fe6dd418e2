//! Azure Resource Manager, as one identity sees one resource group.

mod budget;
mod compute;
pub mod error;
pub mod headroom;
mod plain;
mod transport;

use std::{sync::Arc, time::Duration};

use poolwright_proto::{Credentials, Reason};
use poolwright_provider_kit::{Error, Pacer, Result, SharedRead, cloud_call};

pub use self::compute::{Accepted, Operation, Precondition};
pub use self::plain::Attachment;
use self::{budget::Budgets, error::ArmError, transport::Transport};
use crate::{
    cloud::Cloud,
    credentials::Logins,
    id::{Group, Name},
    options::Options,
};

/// Opens an [`Arm`] for each call.
pub struct Connector {
    options: Arc<Options>,
    http: reqwest::Client,
    logins: Logins,
    pacers: SharedRead<(Cloud, String), Pacer>,
    /// By subscription and login.
    budgets: SharedRead<((Cloud, String), String), Budgets>,
}

impl Connector {
    pub fn new(options: Arc<Options>) -> reqwest::Result<Self> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("poolwright/", env!("CARGO_PKG_VERSION")))
            // A redirect would carry a login's secret to another host.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(45));
        if options.is_simulated() {
            http = http.no_proxy().tls_certs_only([]);
        }
        let http = http.build()?;
        let logins = Logins::new(options.clone(), http.clone());
        let (pacers, budgets) = (SharedRead::new(1024), SharedRead::new(1024));
        Ok(Self { options, http, logins, pacers, budgets })
    }

    /// Checks that the credentials may be used. They log in with the first request.
    pub async fn open(
        &self,
        cloud: Cloud,
        group: &Group,
        credentials: &Credentials,
    ) -> Result<Arm> {
        if !self.options.clouds.contains(&cloud) {
            let message =
                format!("this provider does not serve {}; add it to --cloud", cloud.name());
            return Err(Error::because(Reason::AccessDenied, message));
        }
        // Azure's limits differ by resource and by subscription, so only its answers set the pace.
        let unlimited = || async { Ok(Pacer::new(f64::INFINITY, 1)) };
        let subscription = (cloud, group.subscription.as_str().to_lowercase());
        let endpoint = self.options.resource_manager(cloud)?;
        let login = self.logins.get(cloud, credentials).await?;
        let spender = (subscription.clone(), login.fingerprint().to_owned());
        let unspent = || async { Ok(Budgets::new()) };
        let transport = Transport {
            http: self.http.clone(),
            endpoint,
            login,
            budgets: self.budgets.get(spender, Duration::MAX, unspent).await?,
            pacer: self.pacers.get(subscription, Duration::MAX, unlimited).await?,
            headroom: Default::default(),
        };
        Ok(Arm { transport, group: group.clone() })
    }
}

/// The calls that the provider makes. Each is sent once, and none waits for an operation.
#[derive(Clone)]
pub struct Arm {
    transport: Transport,
    group: Group,
}

/// Names a read that callers with the same login may share.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ReadKey {
    login: String,
    subscription: Name,
    subject: String,
}

impl Arm {
    pub fn group(&self) -> &Group {
        &self.group
    }

    pub fn login(&self) -> &crate::credentials::Login {
        &self.transport.login
    }

    pub fn key(&self, subject: &str) -> ReadKey {
        ReadKey {
            login: self.transport.login.fingerprint().to_owned(),
            subscription: self.group.subscription.clone(),
            subject: subject.to_lowercase(),
        }
    }

    /// The fewest reads that Azure has said are left.
    pub fn reads_left(&self) -> Option<u32> {
        self.transport.headroom.left()
    }
}

/// Makes a call, counted as `service`'s `operation`. Its error says that it cannot do `what`.
async fn call<T>(
    (service, operation): (&'static str, &'static str),
    what: String,
    request: impl Future<Output = Result<T, ArmError>>,
) -> Result<T> {
    cloud_call(service, operation, async { request.await.map_err(|error| error.cannot(what)) })
        .await
}

/// `None` where Azure says that the resource does not exist.
fn if_present<T>(answer: Result<T, impl Into<ArmError>>) -> Result<Option<T>, ArmError> {
    match answer.map_err(Into::into) {
        Err(error) if error.is_absent() => Ok(None),
        answer => answer.map(Some),
    }
}

/// A deletion has nothing to do if the resource is gone, or goes with its group.
fn deleted<T>(answer: Result<T, impl Into<ArmError>>) -> Result<(), ArmError> {
    match if_present(answer) {
        Err(error) if !error.has_code("ResourceGroupBeingDeleted") => Err(error),
        _ => Ok(()),
    }
}
