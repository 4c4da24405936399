//! The HTTP port of a process without the gateway role: health and metrics, and nothing else.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use authbase_accounts::{Keys, Scope};
use authbase_router::Router;
use http::{Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::{Observed, Route, of_roles, reply_with};
use crate::app::check_key;
use crate::call::bearer;
use crate::listener::{Listener, ReplyBody, Service};
use crate::problem::Problem;
use crate::reply::{self, Reply};
use crate::{Settings, StartError};

const WELL: &str = r#"{"status":"ok","gateway":false}"#;

pub struct MonitorPort {
    listener: Listener,
    stale_bound: Duration,
}

#[derive(Default)]
struct Front {
    router: OnceLock<Router>,
    keys: OnceLock<Keys>,
}

impl MonitorPort {
    /// Under a gateway's rules for TLS.
    pub fn bind(settings: &Settings) -> Result<Self, StartError> {
        let listener =
            Listener::bind(settings.listen, settings.tls.as_ref(), settings.behind_tls_proxy)?;
        tracing::info!(address = %listener.local_addr(), "serving health and metrics");
        Ok(Self { listener, stale_bound: settings.policy.stale_bound })
    }

    /// As [`crate::Gateway::run`].
    pub async fn run(
        self,
        store: impl Future<Output = (Router, Vec<String>)>,
        shutdown: CancellationToken,
    ) {
        let front = Arc::new(Front::default());
        let stay_current = async {
            let (router, root_keys) = store.await;
            let router = front.router.get_or_init(|| router);
            let keys = Keys::once_made(router, &root_keys, self.stale_bound).await;
            front.keys.get_or_init(|| keys).follow().await;
        };
        tokio::select! {
            () = self.listener.serve(front.clone(), shutdown.cancelled()) => {}
            () = stay_current => {}
        }
    }
}

impl Front {
    async fn route(&self, request: &Request<Incoming>) -> Result<Reply, Problem> {
        let router = || self.router.get().ok_or(Problem::unavailable("the server has not joined"));
        let well = || reply::written_json(StatusCode::OK, WELL);
        match request.uri().path() {
            "/healthz" => Ok(well()),
            "/readyz" => router().map(|_| well()),
            "/metrics" if request.method().is_safe() => {
                let no_keys = || Problem::unavailable("the server has not yet read the API keys");
                let keys = self.keys.get().ok_or_else(no_keys)?;
                check_key(keys, bearer(request.headers()), &[Scope::Metrics]).await?;
                of_roles(router()?).await.map(reply_with)
            }
            // Not 404, which a caller sent here by mistake would take for "no such user".
            _ => Err(Problem::unavailable(
                "this server is not a gateway: it serves only /healthz, /readyz and /metrics",
            )),
        }
    }
}

impl Service for Front {
    async fn answer(&self, mut request: Request<Incoming>) -> Response<ReplyBody> {
        let observed = Observed::begin(Route::Health, &mut request);
        let mut reply = self.route(&request).await.unwrap_or_else(Problem::into_reply);
        observed.end(&mut reply);
        reply.map(Either::Left)
    }
}
