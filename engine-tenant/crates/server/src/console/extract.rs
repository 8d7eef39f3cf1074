//! A page's query and a form's fields. What cannot be read is answered with a page, like every
//! other failure.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::layout::Failure;
use crate::api::{Error, routes::Params};

/// The parameters in a page's address.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Params(parameters) = Params::from_request_parts(parts, state).await?;
        Ok(Self(parameters))
    }
}

/// The fields of a form that was posted.
pub struct Form<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Form<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let form = axum::Form::from_request(request, state)
            .await
            .map_err(|error| Error::bad(error.body_text()))?;
        Ok(Self(form.0))
    }
}
