//! The command line.

use std::path::PathBuf;

use authbase_bench::measure::throughput::Sweep;
use authbase_bench::users::Order;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};

/// Measures authbase, alone or beside its peers.
#[derive(Parser)]
#[command(name = "authbase-bench", version)]
pub enum Command {
    /// Two-step logins against connections, and their spread over regions
    Login(Login),
    /// The same load on Valkey or Redis behind webdis, and on etcd
    Peers(Peers),
    /// Put a local cluster through faults, and check what its clients saw
    Drill(crate::drill_command::DrillCommand),
    /// One LDIF file loaded by authbase import and by OpenLDAP's slapadd
    Import(crate::import_command::Import),
    /// Backup and restore times, and the rate of logins during a backup
    Backup(crate::backup_command::Backup),
    /// Login exports, slow sources side by side, and the takeover of a task
    Exchange(crate::exchange_command::Exchange),
    /// Gets and puts by HBase's protocol beside /v1, and its scans
    Hbase(crate::hbase_command::Hbase),
    /// The C example behind a slow link, and /v1/authorize beside nginx
    Modules(crate::modules_command::ModulesCommand),
}

#[derive(Args)]
pub struct Login {
    /// The parts to run [default: sweep,spread; with --url: sweep]
    #[arg(long, value_delimiter = ',', conflicts_with = "url")]
    pub only: Vec<LoginPart>,
    /// Load a running store, at http://HOST:PORT. The users bench0000000000 and up are imported
    /// into it, and stay. AUTHBASE_KEY holds an admin key
    #[arg(long)]
    pub url: Option<String>,
    /// The store at --url already has the users; a module key is then enough
    #[arg(long, requires = "url")]
    pub skip_import: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Peers {
    /// The parts to run
    #[arg(long, value_delimiter = ',', default_value = "standalone,cluster,failover,idle")]
    pub only: Vec<PeersPart>,
    /// The systems to run them on
    #[arg(long, value_delimiter = ',', default_value = "authbase,valkey,etcd")]
    pub systems: Vec<SystemName>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LoginPart {
    /// Logins a second against connections
    Sweep,
    /// Sequential IDs over regions, with and without the hash prefix
    Spread,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PeersPart {
    /// One authbase server and Valkey
    Standalone,
    /// Three authbase members and three etcd nodes
    Cluster,
    /// The longest stall of both, with a server killed or paused
    Failover,
    /// CPU time of idle members with 256 regions
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SystemName {
    Authbase,
    Valkey,
    Etcd,
}

#[derive(Args)]
pub struct Common {
    /// Accounts in each store, of about 500 bytes
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1..=1_000_000_000))]
    users: u32,
    /// Which accounts log in
    #[arg(long, default_value = "random")]
    ids: Order,
    /// The numbers of connections to try
    #[arg(long, value_delimiter = ',', default_value = "1,10,100,512")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=60_000))]
    connections: Vec<usize>,
    /// Runs of each kind, of which the median is reported
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Seconds in each run
    #[arg(long, default_value_t = 5.0, value_parser = positive)]
    seconds: f64,
    /// Unmeasured seconds before each run
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    warm_up: f64,
    /// Start this many logins a second, and time each from when it was due
    #[arg(long, value_parser = positive)]
    rate: Option<f64>,
    /// The authbase binary [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    pub authbase: Option<PathBuf>,
    /// A flag to add to `authbase serve`, such as --serve-flag=--name=one
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub serve_flag: Vec<String>,
    /// Where the JSON and the chart go, and the stores' data while they run. Syncs are free on tmpfs
    #[arg(long, value_name = "DIR", default_value = "target/bench")]
    pub output: PathBuf,
    /// Print the JSON instead of tables
    #[arg(long)]
    pub json: bool,
}

impl Common {
    pub fn sweep(&self) -> Sweep {
        Sweep {
            users: self.users,
            order: self.ids,
            connections: self.connections.clone(),
            rounds: self.rounds,
            seconds: self.seconds,
            warm_up_seconds: self.warm_up,
            rate: self.rate,
        }
    }
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.01..=1e7).contains(number));
    number.ok_or("expected a number from 0.01 to 10000000")
}
