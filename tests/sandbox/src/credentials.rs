//! The API server's certificate, and a token for each of its users.

use std::net::SocketAddr;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
};
use serde_json::json;
use sha2::{Digest, Sha256};

/// Who calls the API server.
#[derive(Clone, Copy, Debug)]
pub(crate) enum User {
    /// People, tests, stand-ins and Kubernetes' own controllers.
    Admin,
    /// Core, with no more rights than the chart gives it.
    Core,
    /// Whoever holds a `<cluster>-kubeconfig` Secret.
    Workload,
    /// Upstream Cluster API's managers, with the rights of their own roles.
    Upstream,
}

impl User {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Core => "system:serviceaccount:poolwright-system:poolwright-core",
            Self::Workload => "workload-admin",
            Self::Upstream => "system:serviceaccount:capi-system:capi-manager",
        }
    }

    fn group(self) -> &'static str {
        match self {
            Self::Admin | Self::Workload => "system:masters",
            Self::Core | Self::Upstream => "system:serviceaccounts",
        }
    }
}

pub(crate) struct Credentials {
    pub(crate) server: SocketAddr,
    tokens: [u128; 4],
    pub(crate) authority: String,
    pub(crate) authority_key: String,
    /// The hash by which kubeadm knows the authority.
    pub(crate) pin: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Credentials {
    pub(crate) fn generate(server: SocketAddr) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Poolwright sandbox");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let key = KeyPair::generate()?;
        // The last is the address of the Service `kubernetes`.
        let names = [server.ip().to_string(), "localhost".to_owned(), "10.96.0.1".to_owned()];
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        Ok(Self {
            server,
            tokens: rand::random(),
            authority: authority.pem(),
            authority_key: authority.key().serialize_pem(),
            pin: format!("sha256:{:x}", Sha256::digest(authority.key().subject_public_key_info())),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The content of the API server's `--token-auth-file`.
    pub(crate) fn token_file(&self) -> String {
        let line =
            |user: User| format!("{},{1},{1},{2}\n", self.token(user), user.name(), user.group());
        [User::Admin, User::Core, User::Workload, User::Upstream].map(line).concat()
    }

    pub(crate) fn kubeconfig(&self, user: User) -> String {
        self.kubeconfig_for(user, &format!("https://{}", self.server))
    }

    pub(crate) fn kubeconfig_for(&self, user: User, server: &str) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": {
                "server": server,
                "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
            }}],
            "users": [{"name": "sandbox", "user": {"token": self.token(user)}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "current-context": "sandbox",
        });
        format!("{config:#}\n")
    }

    fn token(&self, user: User) -> String {
        format!("{:032x}", self.tokens[user as usize])
    }
}
