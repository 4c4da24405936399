//! SeaweedFS, as an S3 server that checks signatures.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{Port, Process};

const BUCKET: &str = "authbase";
const KEY_ID: &str = "testbed-key-id";
const SECRET: &str = "testbed-secret-access-key";
/// Each listens on two ports: HTTP and gRPC.
const PARTS: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct S3Server {
    pub process: Process,
    ports: Vec<[Port; 2]>,
    _directory: TempDir,
}

impl S3Server {
    /// Returns once it has one empty bucket.
    pub fn start() -> Result<Self> {
        let directory = TempDir::with_prefix("seaweedfs-")?;
        let credentials = [json!({"accessKey": KEY_ID, "secretKey": SECRET})];
        let identity = json!({"name": "tests", "credentials": credentials, "actions": ["Admin"]});
        fs::write(directory.path().join("s3.json"), json!({"identities": [identity]}).to_string())?;

        let mut command = Command::new(program());
        command.current_dir(&directory).env_clear();
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=256"]);
        command.args(["-master.raftHashicorp", "-master.electionTimeout=200ms"]);
        command.args(["-volume.max=32", "-volume.minFreeSpace=0", "-filer.localSocket=filer.sock"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]);
        command.arg("-s3.localSocket=s3.sock");
        let mut ports = Vec::new();
        for part in PARTS {
            let [http, grpc] = [Port::reserve()?, Port::reserve()?];
            command.arg(format!("-{part}.port={}", http.number()));
            command.arg(format!("-{part}.port.grpc={}", grpc.number()));
            ports.push([http, grpc]);
        }
        let mut process = Process::spawn(command, directory.path().join("weed.log"))
            .context("SeaweedFS is not installed: run scripts/setup test")?;
        let [filer, s3] = [&ports[2][0], &ports[3][0]];
        process.wait_until("SeaweedFS serves", || s3.get("/healthz").is_some())?;
        // A bucket is a folder of the filer, which asks for no signature.
        let make_bucket =
            format!("POST /buckets/{BUCKET}/ HTTP/1.1\r\nHost: filer\r\nConnection: close\r\n\r\n");
        process.wait_until("the bucket is made", || {
            filer.ask(&make_bucket).is_some_and(|reply| reply.starts_with("HTTP/1.1 201"))
        })?;
        Ok(Self { process, ports, _directory: directory })
    }

    /// `s3://BUCKET/PREFIX`.
    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{BUCKET}/{prefix}")
    }

    /// The environment that takes a client here.
    pub fn variables(&self) -> [(String, String); 3] {
        [
            ("AWS_ENDPOINT_URL".into(), format!("http://{}", self.ports[3][0].address())),
            ("AWS_ACCESS_KEY_ID".into(), KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY".into(), SECRET.into()),
        ]
    }
}

/// Where `scripts/setup` puts it, or else on the `PATH`.
fn program() -> PathBuf {
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let cache = env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [cache.join("authbase/seaweedfs/bin")].into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join("weed")).find(|weed| weed.exists()).unwrap_or("weed".into())
}
