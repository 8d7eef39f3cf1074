//! Reading and listing objects.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tandem_manifest::{Object, ObjectId};

use super::{Cluster, Kind, parse, parse_object, transport::Call, with_query};
use crate::Error;

const PAGE_SIZE: &str = "250";

/// An aggregated API that cannot send metadata alone sends whole objects.
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

impl Cluster {
    /// Reads any path, such as `/version`.
    pub async fn get_path(&self, path: &str) -> Result<Value, Error> {
        parse(&self.send(Call::get(path.into())).await?)
    }

    /// Reads one object.
    pub async fn get(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Object>, Error> {
        match self
            .send(Call::get(kind.object_path(namespace, name)?))
            .await
        {
            Ok(response) => parse(&response).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads the objects that match a label selector. An empty namespace or selector means all.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        self.list_each(kind, namespace, &[("labelSelector", labels)], |object| {
            objects.push(object)
        })
        .await?;
        Ok(objects)
    }

    /// Which objects match a label selector, or `None` if they fill more than a page. The response
    /// is from the server's cache, and so may be a moment out of date.
    pub(crate) async fn list_ids_if_few(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Option<Vec<ObjectId>>, Error> {
        // With the usual version 0, the server would ignore the limit.
        let cached = [
            ("resourceVersion", "1"),
            ("resourceVersionMatch", "NotOlderThan"),
        ];
        let path = with_query(
            kind.path(namespace)?,
            &[
                &cached[..],
                &[("labelSelector", labels), ("limit", PAGE_SIZE)],
            ]
            .concat(),
        );
        let response = self
            .send(Call {
                accept: ONLY_METADATA,
                ..Call::get(path)
            })
            .await?;
        let page: Page = parse(&response)?;
        if !page.metadata.r#continue.is_empty() {
            return Ok(None);
        }
        let mut ids = Vec::new();
        for item in page.items.unwrap_or_default() {
            ids.push(list_item(kind, item)?.id());
        }
        Ok(Some(ids))
    }

    /// Lists page by page without keeping the objects, and returns the list's resource version.
    pub async fn list_each(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        each: impl FnMut(Object),
    ) -> Result<String, Error> {
        self.list_pages(kind, namespace, selectors, "", each).await
    }

    /// The same, with only the metadata of each object.
    pub async fn list_metadata(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        each: impl FnMut(Object),
    ) -> Result<String, Error> {
        self.list_pages(kind, namespace, selectors, ONLY_METADATA, each)
            .await
    }

    /// The resource version at which a list would be read now.
    pub(crate) async fn list_version(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
    ) -> Result<String, Error> {
        let path = with_query(
            kind.path(namespace)?,
            &[selectors, &[("limit", "1")]].concat(),
        );
        let response = self
            .send(Call {
                accept: ONLY_METADATA,
                ..Call::get(path)
            })
            .await?;
        Ok(parse::<Page>(&response)?.metadata.resource_version)
    }

    async fn list_pages(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        accept: &'static str,
        mut each: impl FnMut(Object),
    ) -> Result<String, Error> {
        let mut next = String::new();
        loop {
            let query = [selectors, &[("limit", PAGE_SIZE), ("continue", &next)]].concat();
            let response = self
                .send(Call {
                    accept,
                    ..Call::get(with_query(kind.path(namespace)?, &query))
                })
                .await?;
            let page: Page = parse(&response)?;
            for item in page.items.unwrap_or_default() {
                each(list_item(kind, item)?);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            next = page.metadata.r#continue;
        }
    }
}

/// The items of a built-in kind's list have no `apiVersion` or `kind`.
fn list_item(kind: &Kind, item: &RawValue) -> Result<Object, Error> {
    let mut fields = parse_object(item)?;
    fields.insert("apiVersion".into(), kind.api_version.clone().into());
    fields.insert("kind".into(), kind.kind.clone().into());
    Ok(Object(fields.into()))
}
