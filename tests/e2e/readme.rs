//! The README's first login works as it is printed.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::support::{BINARY, run, store};

#[test]
fn the_first_login_works_as_printed() -> Result<()> {
    let (store, api) = store(&[])?;
    let blocks = include_str!("../../README.md").split("```sh\n");
    let mut scripts = blocks.filter_map(|block| Some(block.split_once("```")?.0));
    let script =
        scripts.find(|script| script.contains("authbase user add")).context("no example")?;
    let folder = Path::new(BINARY).parent().context("no folder")?.display();

    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).env("PATH", format!("{folder}:{}", std::env::var("PATH")?));
    shell.env("AUTHBASE_URL", store.url()).env("AUTHBASE_KEY", store.admin_key()?);
    let printed = run(shell.env("no_proxy", "*"), "")?.succeeds();

    assert!(printed.contains("\"session\":"), "{printed}");
    assert_eq!(api.user("ada")?["login"]["count"], 1);
    Ok(())
}
