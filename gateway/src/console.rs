//! Serves the console's files. They hold no data, so they need neither a key nor the store.

use http::header::{
    ALLOW, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LOCATION, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, StatusCode};

use crate::problem::Problem;
use crate::reply::{self, Reply};

/// Only the console's own files run, no text can become markup, and no page can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => {
        &[$((concat!("/console/", $name), include_str!(concat!("../console/src/", $name)))),*]
    };
}

const PAGE: &str = include_str!("../console/src/index.html");
const FILES: &[(&str, &str)] = files!(
    "api.js",
    "audit.js",
    "base.css",
    "chart.js",
    "cluster.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "main.js",
    "regions.js",
    "tasks.js",
    "users.js",
    "views.css",
    "widgets.js"
);

pub fn answer(method: &Method, path: &str) -> Reply {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let detail = "the path does not take this method";
        let mut reply = Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail).into_reply();
        reply.headers_mut().insert(ALLOW, HeaderValue::from_static("GET,HEAD"));
        return reply;
    }
    let (text, kind) = match (path, FILES.iter().find(|(name, _)| *name == path)) {
        ("/console", _) => (PAGE, "text/html; charset=utf-8"),
        // The page's addresses are relative to the one without the slash.
        ("/console/", _) => {
            let mut reply = reply::empty(StatusCode::PERMANENT_REDIRECT);
            reply.headers_mut().insert(LOCATION, HeaderValue::from_static("../console"));
            return reply;
        }
        (_, Some(&(_, text))) if path.ends_with(".js") => (text, "text/javascript; charset=utf-8"),
        (_, Some(&(_, text))) if path.ends_with(".css") => (text, "text/css; charset=utf-8"),
        (_, Some(&(_, text))) => (text, "image/svg+xml"),
        (_, None) => return Problem::not_found("there is no such path").into_reply(),
    };
    let mut reply = reply::written_json(StatusCode::OK, text);
    for (name, value) in [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ] {
        reply.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    reply
}
