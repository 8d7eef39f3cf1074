//! What the types of Application, ApplicationSet and AppProject have in common.
//!
//! Each holds one version of its object, which never changes, and parses a part of it on first use.
//! Creating one therefore never fails, and a part that nobody reads takes no memory. Each
//! dereferences to its object for names, labels, annotations and other [metadata](crate::metadata),
//! and serialises as that object.

/// Implements the above for a struct with the fields `object: Arc<Object>` and `parsed`.
macro_rules! impl_resource {
    ($name:ident) => {
        impl $name {
            /// Wraps an object of this kind, valid or not.
            pub fn new(object: tandem_manifest::Object) -> Self {
                std::sync::Arc::new(object).into()
            }

            /// The object as it is stored.
            pub fn object(&self) -> &tandem_manifest::Object {
                &self.object
            }
        }

        impl From<std::sync::Arc<tandem_manifest::Object>> for $name {
            fn from(object: std::sync::Arc<tandem_manifest::Object>) -> Self {
                Self {
                    object,
                    parsed: Default::default(),
                }
            }
        }

        impl std::ops::Deref for $name {
            type Target = tandem_manifest::Object;

            fn deref(&self) -> &Self::Target {
                &self.object
            }
        }

        /// Shows the identity alone, because a spec may hold credentials.
        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.object, f)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(self.object(), serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                serde::Deserialize::deserialize(deserializer).map(Self::new)
            }
        }
    };
}

pub(crate) use impl_resource;
