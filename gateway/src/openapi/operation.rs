//! What a route says of itself.

use authbase_accounts::Scope;
use http::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::shapes::Resendable;

/// Called only when the document is asked for.
pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub(super) enum Content {
    Json(Describe),
    /// A media type.
    Raw(&'static str),
}

#[derive(Clone, Copy)]
pub enum Access {
    Open,
    Session,
    /// A key with any one of the scopes.
    Key(&'static [Scope]),
}

pub struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    pub(super) summary: &'static str,
    pub(super) query: Option<Describe>,
    pub(super) headers: Vec<Describe>,
    pub(super) body: Option<Content>,
    pub(super) replies: Vec<(u16, Option<Content>)>,
    pub(super) reply_headers: &'static [&'static str],
    pub(super) refusals: &'static [u16],
}

pub fn get(path: &'static str, summary: &'static str) -> Operation {
    Operation {
        method: Method::GET,
        path,
        access: Access::Open,
        summary,
        query: None,
        headers: Vec::new(),
        body: None,
        replies: Vec::new(),
        reply_headers: &[],
        refusals: &[],
    }
}

pub fn post(path: &'static str, summary: &'static str) -> Operation {
    Operation { method: Method::POST, ..get(path, summary) }.headers::<Resendable>()
}

pub fn delete(path: &'static str, summary: &'static str) -> Operation {
    Operation { method: Method::DELETE, ..post(path, summary) }.empty(204)
}

impl Operation {
    /// The fields of `T` are the query's parameters.
    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    /// The fields of `T` are request headers.
    pub fn headers<T: JsonSchema>(mut self) -> Self {
        self.headers.push(T::json_schema);
        self
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(Content::Json(T::json_schema)), ..self }
    }

    pub fn takes_raw(self, media_type: &'static str) -> Self {
        Self { body: Some(Content::Raw(media_type)), ..self }
    }

    pub fn gives<T: JsonSchema>(mut self, status: u16) -> Self {
        self.replies.push((status, Some(Content::Json(SchemaGenerator::subschema_for::<T>))));
        self
    }

    pub fn gives_raw(mut self, media_type: &'static str) -> Self {
        self.replies.push((200, Some(Content::Raw(media_type))));
        self
    }

    pub fn empty(mut self, status: u16) -> Self {
        self.replies.push((status, None));
        self
    }

    /// Headers of every successful reply.
    pub fn sets(self, reply_headers: &'static [&'static str]) -> Self {
        Self { reply_headers, ..self }
    }

    /// Statuses beyond those that any request can get.
    pub fn refuses(self, refusals: &'static [u16]) -> Self {
        Self { refusals, ..self }
    }

    pub(super) fn path_parameters(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Such as `get_users_id_logins`.
    pub(super) fn id(&self) -> String {
        let words = self.path.split(|letter: char| !letter.is_ascii_alphanumeric());
        let words: Vec<_> = words.filter(|word| !matches!(*word, "" | "v1")).collect();
        format!("{}_{}", self.method.as_str().to_lowercase(), words.join("_"))
    }
}
