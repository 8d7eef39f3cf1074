//! Reads a request's query, form and headers. What cannot be read gets an error page, like every
//! other failure.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, request::Parts},
};
use serde::de::DeserializeOwned;

use super::error_page::ErrorPage;
use crate::api::{Error, extract::Params};

/// A header's value. One that is not text is empty, so it still counts as present.
pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let value = headers.get(name)?;
    Some(value.to_str().unwrap_or_default())
}

/// The parameters in a page's address.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ErrorPage> {
        let Params(parameters) = Params::from_request_parts(parts, state).await?;
        Ok(Self(parameters))
    }
}

/// The fields of a form that was posted.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Form<T> {
    type Rejection = ErrorPage;

    async fn from_request(request: Request, state: &S) -> Result<Self, ErrorPage> {
        let form = axum::Form::from_request(request, state)
            .await
            .map_err(|error| Error::bad_request(error.body_text()))?;
        Ok(Self(form.0))
    }
}
