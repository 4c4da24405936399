//! HBase's protocol beside `/v1`: row gets, row puts and scans, on one store in one run.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Port, Standalone};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::{memchr_iter, memmem};
use serde::Serialize;
use serde_json::{Value, json};

use crate::load::{Load, Progress, Request, Workload};
use crate::systems::authbase::Authbase;
use crate::users::{Order, User};

const CELLS_A_ROW: u32 = 10;
const VALUE_BYTES: usize = 50;
const ROWS_A_PUT: u32 = 1000;
/// Laid out as `users` is.
const PREFIXED: &str = "prefixed";
const PLAIN: &str = "plain";
const JSON: &str = "Content-Type: application/json\r\nAccept: application/json\r\n";

/// Requests a second, or for scans, rows a second.
#[derive(Serialize)]
pub struct Round {
    pub v1_gets: f64,
    pub hbase_gets: f64,
    pub v1_puts: f64,
    pub hbase_puts: f64,
    pub scan_plain: f64,
    pub scan_prefixed: f64,
    pub scanner_plain: f64,
    pub scanner_prefixed: f64,
}

#[derive(Clone, Copy)]
enum Call {
    V1Get,
    HbaseGet,
    V1Put,
    HbasePut,
}

pub struct Store {
    store: Authbase<Standalone>,
    port: Port,
    rows: u32,
    headers: String,
}

impl Store {
    /// With as many users as each of its two tables has rows.
    pub fn start(binary: &Path, flags: &[&str], rows: u32) -> Result<Self> {
        let port = Port::reserve()?;
        let listen = format!("--hbase-listen={}", port.address());
        let store = Authbase::standalone(binary, &[flags, &[&listen]].concat(), rows)?;
        let scopes = ["--scope=tables", "--scope=module", "--scope=write"];
        let created = store.admin.json(&[&["key", "create", "hbase"], &scopes[..]].concat())?;
        let key = created["key"].as_str().context("no key was printed")?;
        let headers = format!("Authorization: Bearer {key}\r\n{JSON}");
        let store = Self { store, port, rows, headers };
        [PLAIN, PREFIXED].into_iter().try_for_each(|table| store.fill(table))?;
        Ok(store)
    }

    fn fill(&self, table: &str) -> Result<()> {
        let schema = json!({"HASH_PREFIX": table == PREFIXED, "ColumnSchema": [{"name": "f"}]});
        self.ask("PUT", &format!("/{table}/schema"), &schema.to_string())?;
        let row = |number| {
            let cells = (0..CELLS_A_ROW).map(|column| {
                let name = STANDARD.encode(format!("f:c{column}"));
                json!({"column": name, "$": STANDARD.encode(value(rand::random()))})
            });
            json!({"key": STANDARD.encode(User(number).to_string()), "Cell": cells.collect::<Value>()})
        };
        for first in (0..self.rows).step_by(ROWS_A_PUT as usize) {
            let rows: Value = (first..self.rows.min(first + ROWS_A_PUT)).map(row).collect();
            self.ask("PUT", &format!("/{table}/rows"), &json!({"Row": rows}).to_string())?;
        }
        Ok(())
    }

    pub fn round(&self, connections: usize, duration: Duration) -> Result<Round> {
        let rate = |call, address: SocketAddr| {
            let users = Order::Random.users(self.rows, rand::random());
            let mut calls = Calls { call, users, headers: &self.headers };
            let load = Load::new(vec![address], connections);
            Load { duration: duration / 5, ..load.clone() }.run(&mut calls)?;
            let outcome = Load { duration, ..load }.run(&mut calls)?;
            anyhow::Ok(outcome.latency_us.len() as f64 / outcome.elapsed.as_secs_f64())
        };
        let (v1, hbase) = (self.store.deployment.address(), self.port.address());
        let scan = |table| self.timed(|| Ok(self.ask("GET", &format!("/{table}/*"), "")?.rows));
        Ok(Round {
            v1_gets: rate(Call::V1Get, v1)?,
            hbase_gets: rate(Call::HbaseGet, hbase)?,
            v1_puts: rate(Call::V1Put, v1)?,
            hbase_puts: rate(Call::HbasePut, hbase)?,
            scan_plain: scan(PLAIN)?,
            scan_prefixed: scan(PREFIXED)?,
            scanner_plain: self.scanner(PLAIN)?,
            scanner_prefixed: self.scanner(PREFIXED)?,
        })
    }

    fn scanner(&self, table: &str) -> Result<f64> {
        let scanner = json!({"batch": 1000 * CELLS_A_ROW}).to_string();
        let head = self.ask("PUT", &format!("/{table}/scanner"), &scanner)?.head;
        let path = head.lines().find_map(|line| line.strip_prefix("location: http://store"));
        let path = path.context("the scanner has no location")?;
        let batches = std::iter::repeat_with(|| self.ask("GET", path, "").map(|reply| reply.rows));
        self.timed(|| batches.take_while(|rows| !matches!(rows, Ok(0))).sum())
    }

    fn timed(&self, scan: impl FnOnce() -> Result<usize>) -> Result<f64> {
        let began = Instant::now();
        let rows = scan()?;
        ensure!(rows == self.rows as usize, "a scan gave {rows} of {} rows", self.rows);
        Ok(rows as f64 / began.elapsed().as_secs_f64())
    }

    /// Reads a reply of any length, and keeps only its head and a count of its rows.
    fn ask(&self, method: &str, path: &str, body: &str) -> Result<Reply> {
        let mut stream = TcpStream::connect(self.port.address())?;
        let (headers, length) = (&self.headers, body.len());
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: store\r\nConnection: close\r\n\
             {headers}Content-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes())?;
        let (mut buffer, mut head, mut lists) = (vec![0; 256 << 10], Vec::new(), 0_usize);
        while let length @ 1.. = stream.read(&mut buffer)? {
            head.extend(buffer[..length].iter().take(512 - head.len()));
            lists += memchr_iter(b'[', &buffer[..length]).count();
        }
        let head = String::from_utf8_lossy(&head).into_owned();
        ensure!(head.starts_with("HTTP/1.1 2"), "{method} {path} failed: {head}");
        // One list holds the rows, and each row has one of cells.
        Ok(Reply { head, rows: lists.saturating_sub(1) })
    }
}

struct Reply {
    head: String,
    rows: usize,
}

fn value(number: u128) -> String {
    format!("{number:0VALUE_BYTES$}")
}

struct Calls<'a> {
    call: Call,
    users: Box<dyn Iterator<Item = User> + Send>,
    headers: &'a str,
}

impl Workload for Calls<'_> {
    /// Whose row, and what a put writes.
    type Job = (User, u64);

    fn next_job(&mut self) -> Option<Self::Job> {
        self.users.next().map(|user| (user, rand::random()))
    }

    fn write(&self, &(user, number): &Self::Job, request: &mut Request) {
        let headers = self.headers;
        match self.call {
            Call::V1Get => request.get(format_args!("/v1/users/{user}"), headers),
            Call::HbaseGet => request.get(format_args!("/{PREFIXED}/{user}"), headers),
            Call::V1Put => request.post(
                format_args!("/v1/users/{user}"),
                format_args!("{headers}"),
                format_args!(
                    r#"{{"attributes":{{"profile":{{"phone":"{}"}}}}}}"#,
                    value(number.into())
                ),
            ),
            Call::HbasePut => request.post(
                format_args!("/{PREFIXED}/{user}"),
                format_args!("{headers}"),
                format_args!(
                    r#"{{"Row":[{{"key":"{}","Cell":[{{"column":"ZjpjMA==","$":"{}"}}]}}]}}"#,
                    STANDARD.encode(user.to_string()),
                    STANDARD.encode(value(number.into())),
                ),
            ),
        }
    }

    fn check(&mut self, (user, _): &mut Self::Job, body: &[u8]) -> Result<Progress> {
        let has = |text: String| memmem::find(body, text.as_bytes()).is_some();
        let is_right = match self.call {
            Call::V1Get | Call::V1Put => has(user.to_string()),
            Call::HbaseGet => has(STANDARD.encode(user.to_string())),
            Call::HbasePut => body.is_empty(),
        };
        ensure!(is_right, "it is not the reply for {user}");
        Ok(Progress::Done)
    }
}
