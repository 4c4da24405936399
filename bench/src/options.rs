//! The command line.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use authbase_bench::measure::throughput::Sweep;
use authbase_bench::users::Order;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};

const USERS: RangeInclusive<i64> = 1..=1_000_000_000;

/// Measures authbase, alone or beside its peers.
#[derive(Parser)]
#[command(name = "authbase-bench", version)]
pub enum Command {
    /// Logins on one server: against connections, skewed, overloaded, at scale and for long
    Login(Login),
    /// The same load on Valkey behind webdis, PostgreSQL, OpenLDAP and etcd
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
    /// Every other interface and command, on a store and on one ten times its size
    Scale(crate::scale_command::Scale),
}

#[derive(Args)]
pub struct Login {
    /// The parts to run. With --url, it is the sweep
    #[arg(long, value_delimiter = ',', conflicts_with = "url")]
    #[arg(default_value = "sweep,spread,skew,one-step,overload")]
    pub only: Vec<LoginPart>,
    /// Connections of `overload`
    #[arg(long, default_value_t = 5_000, value_parser = value_parser!(u16).range(1..))]
    pub overload_connections: u16,
    /// Accounts in the large store of `large`
    #[arg(long, default_value_t = 10_000_000, value_parser = value_parser!(u32).range(USERS))]
    pub large_users: u32,
    /// Keep the large store in this directory, or use the one that is there
    #[arg(long, value_name = "DIR")]
    pub keep: Option<PathBuf>,
    /// The length of `soak`
    #[arg(long, default_value_t = 30.0, value_parser = positive)]
    pub minutes: f64,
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
    #[arg(long, value_delimiter = ',', default_value = "standalone,cluster,failover,regions,idle")]
    pub only: Vec<PeersPart>,
    /// The systems to run them on
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "authbase,valkey,postgresql,openldap,ceiling,etcd")]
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
    /// Uniform, Zipf-distributed and one busy account
    Skew,
    /// One-step logins beside the argon2 crate alone
    OneStep,
    /// Goodput on thousands of connections, and at twice the peak
    Overload,
    /// Millions of users: rate, memory, disk, and the return from a kill
    Large,
    /// A long run at 70% of the peak, through splits and merges
    Soak,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PeersPart {
    /// One authbase server, Valkey, PostgreSQL, OpenLDAP and the ceiling
    Standalone,
    /// Three authbase members and three etcd nodes
    Cluster,
    /// The longest stall of both, with a server killed or paused
    Failover,
    /// Three members with 8 regions, and with 64
    Regions,
    /// CPU time of idle members with 256 regions
    Idle,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SystemName {
    Authbase,
    Valkey,
    Postgresql,
    Openldap,
    /// nginx, answering with constants
    Ceiling,
    Etcd,
}

#[derive(Args)]
pub struct Common {
    /// Accounts in each store, of about 500 bytes
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(USERS))]
    users: u32,
    /// Which accounts log in
    #[arg(long, default_value = "random")]
    ids: Order,
    /// The numbers of connections to try [default: 1,10,100,512 in a sweep, and otherwise 100]
    #[arg(long, value_delimiter = ',')]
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
    /// Start this many logins a second, in place of 70% of the peak, and skip full speed
    #[arg(long, value_parser = positive)]
    rate: Option<f64>,
    /// Skip the rounds at a fixed rate, from which latency is taken
    #[arg(long, conflicts_with = "rate")]
    no_latency: bool,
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
    pub fn sweep(&self, default_connections: &[usize]) -> Sweep {
        let given = Some(&self.connections[..]).filter(|it| !it.is_empty());
        Sweep {
            users: self.users,
            order: self.ids,
            connections: given.unwrap_or(default_connections).to_vec(),
            rounds: self.rounds,
            seconds: self.seconds,
            warm_up_seconds: self.warm_up,
            rate: self.rate,
            takes_latency: !self.no_latency,
        }
    }
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.01..=1e7).contains(number));
    number.ok_or("expected a number from 0.01 to 10000000")
}
