//! What a module's author sees: the C example far from the store, and the cost of `/v1/authorize`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use authbase_client::{Client, Config};
use authbase_testbed::{Proxy, Standalone};
use serde::Serialize;
use serde_json::{Value, json};

use crate::load::{Load, Progress, Request, Workload};
use crate::measure::median;
use crate::passwords::{PASSWORD, PasswordLogins};
use crate::report::table;
use crate::systems::ceiling::nginx_on_every_core;
use crate::users::{GROUPS, User};

/// Of `PASSWORD`. With a default hash, the example would measure Argon2 and not the connections.
pub const QUICK_HASH: &str = "{SSHA}46BnfOtjjVkV2IM1YrlQPStNxk5zYWx0c2FsdA==";
const USERS: u32 = 100;
const DELAY: Duration = Duration::from_millis(20);
const CONNECTIONS: usize = 100;
const FIXED_RATE: f64 = 5000.0;

pub struct Modules<'a> {
    pub authbase: &'a Path,
    pub example: &'a Path,
    pub rounds: u32,
    pub duration: Duration,
}

#[derive(Serialize)]
pub struct Round {
    example_logins_per_second_on_1: f64,
    example_logins_per_second_on_100: f64,
    authorize_per_second: f64,
    nginx_per_second: f64,
    flooded_authorize_p99_ms: f64,
    flood_logins_per_second: f64,
    /// 5xx replies to `/v1/authorize`, and requests without a reply.
    authorize_errors: u64,
}

impl Modules<'_> {
    pub fn run(&self) -> Result<Vec<Round>> {
        ensure!(self.example.is_file(), "{} is missing: run make modules", self.example.display());
        let store = Standalone::start(self.authbase, &[])?;
        let Callers { key, mut authorize } = Callers::create(&store)?;
        let mut flood =
            PasswordLogins { key: key.clone(), users: (USERS..2 * USERS).map(User).cycle() };
        let distant = delaying_proxy(store.address())?;
        let nginx = nginx_on_every_core("return 200;")?;

        let load = |servers| Load { duration: self.duration, ..Load::new(servers, CONNECTIONS) };
        let (gateway, nginx) =
            (load(vec![store.address()]), load(nginx.iter().map(Proxy::address).collect()));
        let round = |number| {
            eprintln!("modules: round {number} of {}", self.rounds);
            let (ours, theirs) = (gateway.run(&mut authorize)?, nginx.run(&mut authorize)?);
            let (flooded, flood) = thread::scope(|scope| {
                let flood = scope.spawn(|| gateway.run(&mut flood));
                let flooded =
                    Load { rate: Some(FIXED_RATE), ..gateway.clone() }.run(&mut authorize);
                anyhow::Ok((flooded?, flood.join().expect("the load does not panic")?))
            })?;
            Ok(Round {
                example_logins_per_second_on_1: self.example(distant, &key, 1)?,
                example_logins_per_second_on_100: self.example(distant, &key, CONNECTIONS)?,
                authorize_per_second: ours.per_second(),
                nginx_per_second: theirs.per_second(),
                flooded_authorize_p99_ms: flooded.latency_us.value_at_quantile(0.99) as f64 / 1e3,
                flood_logins_per_second: flood.per_second(),
                authorize_errors: [ours, flooded].iter().map(|it| it.errors + it.unanswered).sum(),
            })
        };
        (1..=self.rounds).map(round).collect()
    }

    /// Logins a second. It fails unless every one was allowed.
    fn example(&self, gateway: SocketAddr, key: &str, threads: usize) -> Result<f64> {
        let (url, seconds) = (format!("http://{gateway}"), self.duration.as_secs_f64());
        let ids = (0..USERS).map(|number| User(number).to_string());
        let mut example = example(self.example, &url, key, threads, seconds, ids)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        example.stdin.take().context("no pipe")?.write_all(PASSWORD.as_bytes())?;
        let output = example.wait_with_output()?;
        let printed = String::from_utf8(output.stdout)?;
        ensure!(output.status.success(), "the example failed: {printed}");
        Ok(printed.split(' ').next().unwrap_or_default().parse()?)
    }
}

/// The C example, which reads the password from its standard input.
pub fn example(
    program: &Path,
    url: &str,
    key: &str,
    threads: usize,
    seconds: f64,
    ids: impl Iterator<Item = String>,
) -> Command {
    let mut command = Command::new(program);
    command.args([threads.to_string(), seconds.to_string()]).args(ids);
    command.envs([("AUTHBASE_URL", url), ("AUTHBASE_KEY", key)]);
    command
}

/// The medians of the rounds.
pub fn summary(rounds: &[Round]) -> String {
    type Figure = fn(&Round) -> f64;
    let figures: [(&str, Figure); 9] = [
        ("C example 20 ms away, 1 connection: logins/s", |it| it.example_logins_per_second_on_1),
        ("The same, 100 connections", |it| it.example_logins_per_second_on_100),
        ("Their ratio", |it| {
            it.example_logins_per_second_on_100 / it.example_logins_per_second_on_1
        }),
        ("/v1/authorize: requests/s", |it| it.authorize_per_second),
        ("nginx returning a constant: requests/s", |it| it.nginx_per_second),
        ("/v1/authorize as % of nginx", |it| 100.0 * it.authorize_per_second / it.nginx_per_second),
        ("/v1/authorize at 5,000/s in a flood: p99 ms", |it| it.flooded_authorize_p99_ms),
        ("The flood: password logins/s", |it| it.flood_logins_per_second),
        ("/v1/authorize errors", |it| it.authorize_errors as f64),
    ];
    table(figures.into_iter().map(|(name, figure)| {
        let value = format!("{:.1}", median(rounds.iter().map(figure)));
        vec![("Figure", name.to_owned()), ("Median", value)]
    }))
}

struct Callers {
    key: String,
    authorize: Authorize,
}

impl Callers {
    /// Adds users for the example, and as many with default hashes, each with a session.
    fn create(store: &Standalone) -> Result<Self> {
        let client =
            Client::new(Config { key: Some(store.admin_key()?), ..Config::new([store.url()]) })?;
        let post = |path: &str, body: Value| -> Result<Value> {
            Ok(client.post(path).json(&body).send()?.success()?.json()?)
        };
        let text = |value: &Value| value.as_str().map(str::to_owned).context("a field is missing");
        let mut headers = Vec::new();
        for (quick, costly) in (0..USERS).map(|number| (User(number), User(USERS + number))) {
            post(&format!("/v1/users/{quick}"), json!({"password_hash": QUICK_HASH}))?;
            post(&format!("/v1/users/{costly}"), json!({"password": PASSWORD, "groups": GROUPS}))?;
            let login =
                post("/v1/login", json!({"user": costly.to_string(), "password": PASSWORD}))?;
            headers.push(format!("Cookie: authbase_session={}\r\n", text(&login["session"])?));
        }
        let key = post("/v1/keys", json!({"name": "bench", "scopes": ["login", "module"]}))?;
        let key = text(&key["key"])?;
        Ok(Self { key, authorize: Authorize { headers, turn: 0 } })
    }
}

/// Every session in turn. Any status but 200 is counted or ends the run.
struct Authorize {
    headers: Vec<String>,
    turn: usize,
}

impl Workload for Authorize {
    type Job = usize;

    fn next_job(&mut self) -> Option<usize> {
        self.turn = (self.turn + 1) % self.headers.len();
        Some(self.turn)
    }

    fn write(&self, session: &usize, request: &mut Request) {
        request.get(format_args!("/v1/authorize"), &self.headers[*session]);
    }

    fn check(&mut self, _: &mut usize, _: &[u8]) -> Result<Progress> {
        Ok(Progress::Done)
    }
}

/// Holds back each request, and no reply. It lasts as long as this process.
fn delaying_proxy(server: SocketAddr) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                let server = TcpStream::connect(server)?;
                thread::scope(|scope| {
                    scope.spawn(|| relay(&server, &client, Duration::ZERO));
                    let relayed = relay(&client, &server, DELAY);
                    server.shutdown(Shutdown::Both).and(relayed)
                })
            });
        }
    });
    Ok(address)
}

fn relay(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return to.shutdown(Shutdown::Write);
        }
        thread::sleep(delay);
        to.write_all(&buffer[..length])?;
    }
}
