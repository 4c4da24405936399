//! HBase's protocol beside `/v1`: row gets, row puts and scans, on one store in one run.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use authbase_testbed::{Admin, Port, Standalone};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::{memchr_iter, memmem};
use serde::Serialize;
use serde_json::json;

use crate::load::{Load, Progress, Request, Workload};
use crate::systems::authbase::Authbase;
use crate::users::{Order, User};

const CELLS_A_ROW: u32 = 10;
const VALUE_BYTES: usize = 50;
const ROWS_A_PUT: u32 = 1000;
/// Laid out as `users` is.
pub const PREFIXED: &str = "prefixed";
pub const PLAIN: &str = "plain";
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
pub enum Call {
    V1Get,
    HbaseGet,
    V1Put,
    HbasePut,
}

pub struct Store {
    store: Authbase<Standalone>,
    port: Port,
    tables: Tables,
}

/// A client of the two tables.
pub struct Tables {
    address: SocketAddr,
    rows: u32,
    headers: String,
}

impl Store {
    /// With as many users as each of its two tables has rows.
    pub fn start(binary: &Path, flags: &[&str], rows: u32) -> Result<Self> {
        let port = Port::reserve()?;
        let listen = format!("--hbase-listen={}", port.address());
        let store = Authbase::standalone(binary, &[flags, &[&listen]].concat(), rows)?;
        let tables = Tables::new(&store.admin, port.address(), rows)?;
        [PLAIN, PREFIXED].into_iter().try_for_each(|table| tables.fill(table))?;
        Ok(Self { store, port, tables })
    }

    pub fn round(&self, connections: usize, duration: Duration) -> Result<Round> {
        let rate = |call, address: SocketAddr| {
            let mut calls = self.tables.calls(call, usize::MAX);
            let load = Load::new(vec![address], connections);
            Load { duration: duration / 5, ..load.clone() }.run(&mut calls)?;
            anyhow::Ok(Load { duration, ..load }.run(&mut calls)?.per_second())
        };
        let (v1, hbase) = (self.store.deployment.address(), self.port.address());
        let timed = |read: fn(&Tables, &str) -> Result<()>, table| {
            let began = Instant::now();
            read(&self.tables, table)?;
            anyhow::Ok(f64::from(self.tables.rows) / began.elapsed().as_secs_f64())
        };
        Ok(Round {
            v1_gets: rate(Call::V1Get, v1)?,
            hbase_gets: rate(Call::HbaseGet, hbase)?,
            v1_puts: rate(Call::V1Put, v1)?,
            hbase_puts: rate(Call::HbasePut, hbase)?,
            scan_plain: timed(Tables::scan, PLAIN)?,
            scan_prefixed: timed(Tables::scan, PREFIXED)?,
            scanner_plain: timed(Tables::scanner, PLAIN)?,
            scanner_prefixed: timed(Tables::scanner, PREFIXED)?,
        })
    }
}

impl Tables {
    pub fn new(admin: &Admin, address: SocketAddr, rows: u32) -> Result<Self> {
        let scopes = ["--scope=tables", "--scope=module", "--scope=write"];
        let created = admin.json(&[&["key", "create", "hbase"], &scopes[..]].concat())?;
        let key = created["key"].as_str().context("no key was printed")?;
        Ok(Self { address, rows, headers: format!("Authorization: Bearer {key}\r\n{JSON}") })
    }

    pub fn fill(&self, table: &str) -> Result<()> {
        let schema = json!({"HASH_PREFIX": table == PREFIXED, "ColumnSchema": [{"name": "f"}]});
        self.ask("PUT", &format!("/{table}/schema"), &schema.to_string())?;
        // Rows draw on cells made beforehand, or making them would take longer than the puts.
        let cell = |number| {
            let name = STANDARD.encode(format!("f:c{}", number % CELLS_A_ROW));
            json!({"column": name, "$": STANDARD.encode(value(rand::random()))}).to_string()
        };
        let cells: Vec<_> = (0..ROWS_A_PUT.min(self.rows) * CELLS_A_ROW).map(cell).collect();
        let cells: Vec<_> = cells.chunks(CELLS_A_ROW as usize).map(|row| row.join(",")).collect();
        for first in (0..self.rows).step_by(ROWS_A_PUT as usize) {
            let rows = (first..self.rows).zip(&cells).map(|(number, cells)| {
                let key = STANDARD.encode(User(number).to_string());
                format!(r#"{{"key":"{key}","Cell":[{cells}]}}"#)
            });
            let body = format!(r#"{{"Row":[{}]}}"#, rows.collect::<Vec<_>>().join(","));
            self.ask("PUT", &format!("/{table}/rows"), &body)?;
        }
        Ok(())
    }

    /// Of random rows.
    pub fn calls(&self, call: Call, count: usize) -> impl Workload {
        let users = Box::new(Order::Random.users(self.rows, rand::random()).take(count));
        Calls { call, users, headers: &self.headers }
    }

    pub fn scan(&self, table: &str) -> Result<()> {
        self.expect_all(self.ask("GET", &format!("/{table}/*"), "")?.rows)
    }

    pub fn scanner(&self, table: &str) -> Result<()> {
        let scanner = json!({"batch": 1000 * CELLS_A_ROW}).to_string();
        let head = self.ask("PUT", &format!("/{table}/scanner"), &scanner)?.head;
        let path = head.lines().find_map(|line| line.strip_prefix("location: http://store"));
        let path = path.context("the scanner has no location")?;
        let batches = std::iter::repeat_with(|| self.ask("GET", path, "").map(|reply| reply.rows));
        self.expect_all(batches.take_while(|rows| !matches!(rows, Ok(0))).sum::<Result<_>>()?)
    }

    fn expect_all(&self, rows: usize) -> Result<()> {
        ensure!(rows == self.rows as usize, "a scan gave {rows} of {} rows", self.rows);
        Ok(())
    }

    /// Reads a reply of any length, and keeps only its head and a count of its rows.
    pub fn ask(&self, method: &str, path: &str, body: &str) -> Result<Reply> {
        let mut stream = TcpStream::connect(self.address)?;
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

pub struct Reply {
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
