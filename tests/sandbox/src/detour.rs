//! Proxies of a test's own between the parts.

use std::fmt::Debug;
use std::net::SocketAddr;

use anyhow::Result;

use crate::credentials::{Credentials, User};

/// Each method starts a proxy of a server, and returns the address that callers use in its place.
pub trait Detour: Debug + Send + Sync {
    /// For core. The proxy speaks plain HTTP, and `authority` vouches for the server.
    fn api_server(&self, server: SocketAddr, authority: &str) -> Result<SocketAddr>;

    /// For core.
    fn provider(&self, provider: SocketAddr) -> Result<SocketAddr>;

    /// For a provider.
    fn cloud(&self, cloud: SocketAddr) -> Result<SocketAddr>;
}

/// The ways between the parts: through a detour if there is one.
pub(crate) struct Routes<'a>(pub(crate) Option<&'a dyn Detour>);

impl Routes<'_> {
    pub(crate) fn core_kubeconfig(&self, credentials: &Credentials) -> Result<String> {
        let Some(detour) = self.0 else { return Ok(credentials.kubeconfig(User::Core)) };
        let proxy = detour.api_server(credentials.server, &credentials.authority)?;
        Ok(credentials.kubeconfig_for(User::Core, &format!("http://{proxy}")))
    }

    pub(crate) fn to_provider(&self, provider: SocketAddr) -> Result<SocketAddr> {
        self.0.map_or(Ok(provider), |detour| detour.provider(provider))
    }

    pub(crate) fn to_cloud(&self, endpoint: &str) -> Result<String> {
        let cloud = endpoint.trim_start_matches("http://").parse()?;
        Ok(format!("http://{}", self.0.map_or(Ok(cloud), |detour| detour.cloud(cloud))?))
    }
}
