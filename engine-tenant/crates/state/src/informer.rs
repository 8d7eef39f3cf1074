//! A watch on one of our own kinds, which provides its objects as typed values.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use parking_lot::Mutex;
use tandem_manifest::Object;
use tandem_sync::{
    Cluster, Error,
    watch::{Reflector, WatchQuery},
};

/// The objects that match a query, each as a `T`. Every reader gets the same `T` until its object
/// changes, so each part is parsed only once. Clones share the watch.
pub struct Informer<T> {
    reflector: Reflector,
    /// Locked before the reflector is read, so that an object that is gone is never put back.
    typed: Arc<Mutex<Cache<T>>>,
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self {
            reflector: self.reflector.clone(),
            typed: self.typed.clone(),
        }
    }
}

impl<T> Informer<T>
where
    T: From<Arc<Object>> + Deref<Target = Object> + Send + Sync + 'static,
{
    /// Starts watching. `changed` gets each object that has changed and, unless it is gone, its
    /// typed value; it must not block.
    pub fn start(
        cluster: &Cluster,
        query: WatchQuery,
        mut changed: impl FnMut(&Object, Option<Arc<T>>) + Send + 'static,
    ) -> Self {
        let typed = Arc::new(Mutex::new(Cache(HashMap::new())));
        let cache = typed.clone();
        let reflector = Reflector::start(cluster, query, move |before, after| {
            if let Some(object) = after {
                let value = cache.lock().get_or_insert(object);
                changed(object, Some(value));
            } else if let Some(object) = before {
                cache.lock().remove(object);
                changed(object, None);
            }
        });
        Self { reflector, typed }
    }

    /// Waits for the first list, and returns whether the objects are up to date now.
    pub async fn ready(&self) -> Result<(), Error> {
        self.reflector.ready().await
    }

    /// One object.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        let mut cache = self.typed.lock();
        Some(cache.get_or_insert(&self.reflector.get(namespace, name)?))
    }

    /// All objects, by namespace and name.
    pub fn all(&self) -> Vec<Arc<T>> {
        let mut cache = self.typed.lock();
        self.reflector
            .all()
            .iter()
            .map(|object| cache.get_or_insert(object))
            .collect()
    }
}

/// The latest typed value of each object, by namespace and name.
struct Cache<T>(HashMap<(String, String), Arc<T>>);

impl<T: From<Arc<Object>> + Deref<Target = Object>> Cache<T> {
    /// The typed value of exactly this allocation. A new list replaces even the objects that have
    /// not changed, and a value for the old allocation would keep both in memory.
    fn get_or_insert(&mut self, object: &Arc<Object>) -> Arc<T> {
        let key = key(object);
        if let Some(known) = self.0.get(&key)
            && std::ptr::eq::<Object>(&***known, &**object)
        {
            return known.clone();
        }
        let value = Arc::new(T::from(object.clone()));
        self.0.insert(key, value.clone());
        value
    }

    fn remove(&mut self, object: &Object) {
        self.0.remove(&key(object));
    }
}

fn key(object: &Object) -> (String, String) {
    (object.namespace().into(), object.name().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenant_model::application::Application;

    use super::*;

    #[test]
    fn readers_share_one_value_and_no_old_object_stays_in_memory() {
        let object = || Arc::new(Object(json!({"metadata": {"name": "web"}})));
        let mut cache = Cache::<Application>(HashMap::new());
        let first = object();
        assert!(Arc::ptr_eq(
            &cache.get_or_insert(&first),
            &cache.get_or_insert(&first)
        ));
        let listed_again = object();
        cache.get_or_insert(&listed_again);
        assert_eq!(Arc::strong_count(&first), 1);
        cache.remove(&listed_again);
        assert_eq!(Arc::strong_count(&listed_again), 1);
    }
}
