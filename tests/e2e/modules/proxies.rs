//! The shipped nginx and Caddy configurations, with only their addresses changed.

use std::net::SocketAddr;

use anyhow::Result;
use authbase_client::{Client, Config, Response};
use authbase_testbed::{Act, Cluster, Ensemble, Mock, Proxy, wait_until};
use serde_json::json;

use crate::support::{Api, BINARY, PASSWORD, store};

const NGINX: &str = include_str!("../../../auth-module/proxies/nginx.conf");
const CADDY: &str = include_str!("../../../auth-module/proxies/Caddyfile");

/// An application that answers with the request it got, behind a proxy.
struct Site {
    browser: Client,
    _proxy: Proxy,
    _application: Mock,
}

impl Site {
    fn start(configuration: &str, gateway: SocketAddr) -> Result<Self> {
        let application = Mock::start(|request| Act::reply(200, &request.to_lowercase()))?;
        let site = |address: SocketAddr| {
            configuration
                .replace(":8080", &format!(":{}", address.port()))
                .replace("127.0.0.1:7878 ", &format!("{gateway} "))
                .replace("127.0.0.1:7878;", &format!("{gateway};"))
                .replace("127.0.0.1:3000;", &format!("{};", application.address()))
                .replace("127.0.0.1:3000\n", &format!("{}\n", application.address()))
        };
        let proxy = if configuration == NGINX { Proxy::nginx(site) } else { Proxy::caddy(site) }?;
        let browser = Client::new(Config::new([format!("http://{}", proxy.address())]))?;
        Ok(Self { browser, _proxy: proxy, _application: application })
    }

    /// Every visit also claims to be an administrator.
    fn visit(&self, path: &str, session: &str) -> Result<Response> {
        let cookie = format!("theme=dark; authbase_session={session}");
        let request = self.browser.post(path).body("text/plain", "form").header("Cookie", &cookie);
        Ok(request.header("X-Auth-User", "root").header("X-Auth-Groups", "root").once().send()?)
    }
}

fn guards_a_page(configuration: &str) -> Result<()> {
    let (store, api) = store(&[])?;
    api.put_user("ada", json!({"password": PASSWORD, "groups": ["admins"]}))?;
    api.put_user("bob", json!({"password": PASSWORD}))?;
    let (ada, bob) = (api.session("ada", PASSWORD)?, api.session("bob", PASSWORD)?);
    let site = Site::start(configuration, store.address())?;

    let page = site.visit("/admin/users", &ada)?.success()?.text().into_owned();
    assert!(page.contains("x-auth-user: ada\r\n") && page.contains("x-auth-groups: admins\r\n"));
    let page = site.visit("/page?group=x&y=1", &bob)?.success()?.text().into_owned();
    assert!(page.contains("x-auth-user: bob\r\n") && page.ends_with("form"), "{page}");
    assert!(!page.contains(": root") && !page.contains('{'), "{page}");
    assert_eq!(site.browser.get("/").bearer(&bob).send()?.status, 200);

    for path in ["/admin", "/admin/x?group=", "/ADMIN", "//admin", "/%61dmin"] {
        assert_eq!(site.visit(path, &bob)?.status, 403, "{path}");
    }
    for path in ["/page/../admin", "/admin/..%2Fpage", "/admin/%2e%2e/page"] {
        assert_eq!(site.visit(path, &bob)?.status, 400, "{path}");
    }
    for session in ["", "\"", &bob[..bob.len() - 1], &store.admin_key()?] {
        assert_eq!(site.visit("/", session)?.status, 401);
    }
    api.post("/v1/logout").bearer(&bob).send()?.success()?;
    wait_until("the session has ended", || Ok(site.visit("/", &bob)?.status == 401))?;

    drop(store);
    assert!(site.visit("/", &ada)?.status >= 500);
    Ok(())
}

#[test]
fn nginx_guards_a_page() -> Result<()> {
    guards_a_page(NGINX)
}

#[test]
fn caddy_guards_a_page() -> Result<()> {
    guards_a_page(CADDY)
}

#[test]
fn neither_takes_another_server_for_a_gateway() -> Result<()> {
    for configuration in [NGINX, CADDY] {
        for act in [Act::reply(200, "It works!"), Act::SendAndClose("220 ESMTP\r\n".into())] {
            let gateway = Mock::always(act)?;
            let status = Site::start(configuration, gateway.address())?.visit("/", "x")?.status;
            assert!(status >= 400, "{status}");
        }
    }
    Ok(())
}

#[test]
fn nginx_keeps_serving_logged_in_users_with_every_region_server_dead() -> Result<()> {
    let mut cluster = Cluster::empty(BINARY, Ensemble::start(1)?)?;
    cluster.spawn_member(&["--roles", "master,region-server"])?;
    cluster.init()?;
    let gateway = cluster.add_member(&["--roles", "gateway"])?;
    let (api, site) = (Api::root(gateway)?, Site::start(NGINX, gateway.address())?);
    api.put_user("ada", json!({"password": PASSWORD}))?;
    let session = api.session("ada", PASSWORD)?;

    cluster.members[0].kill()?;
    assert_eq!(api.get("/v1/users/ada").once().send()?.status, 503);
    assert_eq!(site.visit("/", &session)?.status, 200);
    assert_eq!(site.visit("/", "forged")?.status, 401);
    Ok(())
}
