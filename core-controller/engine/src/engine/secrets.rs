//! Secrets. Only their metadata is watched; the data is fetched for those that a pass asks for.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, core::PartialObjectMeta};
use parking_lot::Mutex;

use crate::{Cache, Cached, Engine, Error, Key, Pass, room::make_room};

type SecretCache = Arc<Cache<PartialObjectMeta<Secret>>>;

/// The resourceVersion that the watch showed, and the data that was then fetched.
type Fetched = (Option<String>, Arc<SecretData>);

impl Cached for PartialObjectMeta<Secret> {}

/// The keys and values of a Secret. It has no `Debug`, so that it cannot be logged.
#[derive(PartialEq)]
pub struct SecretData(pub BTreeMap<String, Vec<u8>>);

#[derive(Default)]
pub(crate) struct Secrets {
    caches: Mutex<HashMap<Option<String>, SecretCache>>,
    fetched: Mutex<HashMap<Key, Fetched>>,
}

impl Engine {
    /// The metadata of Secrets. The cache covers at least `namespace`.
    pub async fn secrets(&self, namespace: &str) -> Result<SecretCache, Error> {
        let scope = self.settings.namespace.is_some().then(|| namespace.to_owned());
        let cache = (self.secrets.caches.lock().entry(scope))
            .or_insert_with_key(|scope| {
                let cache = Cache::start(self.client.clone(), (), scope.as_deref());
                self.rely_on(&cache);
                cache
            })
            .clone();
        cache.synced().await?;
        Ok(cache)
    }

    /// The data of a Secret. The pass is woken when it appears, changes or goes.
    pub async fn secret(&self, pass: &Pass, key: &Key) -> Result<Option<Arc<SecretData>>, Error> {
        let cache = self.secrets(&key.namespace).await?;
        let Some(watched) = cache.get(pass, key) else { return Ok(None) };
        let version = &watched.metadata.resource_version;
        if let Some((_, data)) =
            self.secrets.fetched.lock().get(key).filter(|(fetched, _)| fetched == version)
        {
            return Ok(Some(data.clone()));
        }

        let api = Api::<Secret>::namespaced(self.client.clone(), &key.namespace);
        let secret = api
            .get_opt(&key.name)
            .await
            .map_err(|error| Error::request("read", "Secret", key.clone(), error))?;
        let Some(secret) = secret else { return Ok(None) };
        let data = secret.data.into_iter().flatten().map(|(name, value)| (name, value.0));
        let data = Arc::new(SecretData(data.collect()));

        let mut fetched = self.secrets.fetched.lock();
        make_room(&mut fetched, |key, _| cache.peek(key).is_some());
        fetched.insert(key.clone(), (version.clone(), data.clone()));
        Ok(Some(data))
    }
}
