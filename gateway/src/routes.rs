//! Which handler answers a request, and the scopes that it needs.

use std::sync::Arc;

use authbase_accounts::Scope;
use axum::Router;
use axum::extract::State;
use axum::handler::Handler;
use axum::routing::{delete, get, post};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use tower::ServiceExt;

use crate::app::App;
use crate::backup;
use crate::call::{Call, dispatch};
use crate::exchange;
use crate::import;
use crate::listener::ReplyBody;
use crate::problem::Problem;
use crate::reply::Reply;
use crate::v1::{cluster, events, keys, logins, sessions, tables, totp, users};

const ADMIN: &[Scope] = &[Scope::Admin];
const LOGIN: &[Scope] = &[Scope::Login];
const METRICS: &[Scope] = &[Scope::Metrics];
const MODULE: &[Scope] = &[Scope::Module];
const MODULE_OR_READ: &[Scope] = &[Scope::Module, Scope::Read];
const READ: &[Scope] = &[Scope::Read];
const WRITE: &[Scope] = &[Scope::Write];

pub struct Routes {
    pub app: Arc<App>,
    table: Router,
}

impl Routes {
    pub fn new(app: Arc<App>) -> Self {
        Self { table: table().with_state(app.clone()), app }
    }

    /// The three requests that carry the load skip the table, which allocates for each one.
    pub async fn answer(&self, request: Request<Incoming>) -> Response<ReplyBody> {
        let path = request.uri().path();
        let user = path.strip_prefix("/v1/users/").filter(|rest| !rest.is_empty());
        let below_user = user.map(|rest| rest.split_once('/').map(|(_, below)| below));
        let reply = match (request.method(), below_user) {
            (&Method::GET, Some(None)) => {
                dispatch(&self.app, request.map(Either::Left), MODULE_OR_READ, users::get).await
            }
            (&Method::POST, Some(Some("logins"))) => {
                dispatch(&self.app, request.map(Either::Left), MODULE, logins::record).await
            }
            (&Method::GET, None) if path == "/v1/authorize" => {
                sessions::authorize(&self.app, &request.into_parts().0)
            }
            _ => {
                let Ok(reply) = Box::pin(self.table.clone().oneshot(request)).await;
                return reply.map(Either::Right);
            }
        };
        reply.map(Either::Left)
    }
}

fn table() -> Router<Arc<App>> {
    let authorize = async |State(app): State<Arc<App>>, parts| sessions::authorize(&app, &parts);
    Router::new()
        .route("/v1/users", get(keyed(READ, users::list)))
        .route("/v1/users/{id}", get(keyed(MODULE_OR_READ, users::get)))
        .route("/v1/users/{id}", post(keyed(WRITE, users::edit)))
        .route("/v1/users/{id}", delete(keyed(WRITE, users::delete)))
        .route("/v1/users/{id}/unlock", post(keyed(WRITE, users::unlock)))
        .route("/v1/users/{id}/explain", get(keyed(READ, users::explain)))
        .route("/v1/users/{id}/status", get(keyed(LOGIN, users::status)))
        .route("/v1/users/{id}/logins", post(keyed(MODULE, logins::record)))
        .route("/v1/users/{id}/logins", get(keyed(READ, events::history)))
        .route("/v1/users/{id}/password", post(keyed(LOGIN, logins::change_password)))
        .route("/v1/users/{id}/totp", post(keyed(WRITE, totp::enrol)))
        .route("/v1/users/{id}/totp", delete(keyed(WRITE, totp::remove)))
        .route("/v1/users/{id}/totp/confirm", post(keyed(WRITE, totp::confirm)))
        .route("/v1/events/{id}", get(keyed(READ, events::get)))
        .route("/v1/login", post(keyed(LOGIN, logins::log_in)))
        .route("/v1/authorize", get(authorize))
        .route("/v1/logout", post(sessions::log_out))
        .route("/v1/import", post(keyed(ADMIN, import::import)))
        .route("/v1/export", get(keyed(ADMIN, import::export)))
        .route("/v1/census", get(keyed(ADMIN, import::census)))
        .route("/v1/backup", get(keyed(ADMIN, backup::plan)))
        .route("/v1/backup/pages", post(keyed(ADMIN, backup::read_page)))
        .route("/v1/restore", post(keyed(ADMIN, backup::begin_restore)))
        .route("/v1/restore/pages", post(keyed(ADMIN, backup::restore_page)))
        .route("/v1/restore/finish", post(keyed(ADMIN, backup::finish_restore)))
        .route("/v1/tasks", get(keyed(ADMIN, exchange::list)))
        .route("/v1/tasks", post(keyed(ADMIN, exchange::add)))
        .route("/v1/tasks/{name}", delete(keyed(ADMIN, exchange::remove)))
        .route("/v1/tasks/{name}/pause", post(keyed(ADMIN, exchange::pause)))
        .route("/v1/tasks/{name}/resume", post(keyed(ADMIN, exchange::resume)))
        .route("/v1/tasks/{name}/jobs", post(keyed(ADMIN, exchange::ask)))
        .route("/v1/tasks/{name}/jobs/{id}", get(keyed(ADMIN, exchange::answer)))
        .route("/v1/tasks/{name}/contract", get(keyed(ADMIN, exchange::contract)))
        .route("/v1/tasks/{name}/contract", post(keyed(ADMIN, exchange::accept_contract)))
        .route("/v1/tasks/{name}/contract/check", post(keyed(ADMIN, exchange::check_contract)))
        .route("/v1/events/{id}/exports", get(keyed(ADMIN, exchange::deliveries)))
        .route("/metrics", get(keyed(METRICS, exchange::metrics)))
        .route("/v1/keys", get(keyed(ADMIN, keys::list)))
        .route("/v1/keys", post(keyed(ADMIN, keys::create)))
        .route("/v1/keys/{name}", delete(keyed(ADMIN, keys::revoke)))
        .route("/v1/cluster", get(keyed(ADMIN, cluster::status)))
        .route("/v1/cluster/balance", post(keyed(ADMIN, cluster::balance)))
        .route("/v1/cluster/check", post(keyed(ADMIN, cluster::check)))
        .route("/v1/regions", get(keyed(ADMIN, cluster::regions)))
        .route("/v1/regions/{id}/split", post(keyed(ADMIN, cluster::split)))
        .route("/v1/regions/{id}/merge", post(keyed(ADMIN, cluster::merge)))
        .route("/v1/regions/{id}/move", post(keyed(ADMIN, cluster::move_replica)))
        .route("/v1/servers/{name}/drain", post(keyed(ADMIN, cluster::drain)))
        .route("/v1/servers/{name}/undrain", post(keyed(ADMIN, cluster::undrain)))
        .route("/v1/tables", get(keyed(ADMIN, tables::list)))
        .route("/v1/tables", post(keyed(ADMIN, tables::create)))
        .route("/v1/tables/{name}", post(keyed(ADMIN, tables::alter)))
        .route("/v1/tables/{name}", delete(keyed(ADMIN, tables::remove)))
        .fallback(async || Problem::not_found("there is no such path").into_reply())
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the path does not take this method")
                .into_reply()
        })
}

/// What axum makes of the arguments in [`keyed`].
type Arguments<M> = (M, State<Arc<App>>, axum::extract::Request);

/// A handler for keys with any one of the scopes.
fn keyed<F, M>(
    scopes: &'static [Scope],
    handler: impl Fn(Call) -> F + Copy + Send + Sync + 'static,
) -> impl Handler<Arguments<M>, Arc<App>>
where
    F: Future<Output = Result<Reply, Problem>> + Send,
    axum::extract::Request: axum::extract::FromRequest<Arc<App>, M>,
{
    move |State(app): State<Arc<App>>, request: axum::extract::Request| async move {
        dispatch(&app, request.map(Either::Right), scopes, handler).await
    }
}
