//! Aliases: other names for one account.

use anyhow::Result;
use serde_json::{Value, json};

use crate::calls::{assert_problem, count_of, race};
use crate::support::{PASSWORD, store, user_path};

#[test]
fn an_alias_reads_and_logs_in_but_does_not_edit() -> Result<()> {
    let (_store, api) = store(&["--lockout-failures", "2"])?;
    api.add_user("ada", json!({"aliases": ["Ada@Example.org"]}))?;
    let alias = "ADA@example.org";
    assert_eq!(api.user(alias)?, api.user("ada")?);
    assert_eq!(api.login(alias, PASSWORD)?.json::<Value>()?["user"], "ada");
    assert!(api.record_success(alias, 1)?);
    assert_problem(&api.submit(&user_path(alias), json!({"disabled": true}))?, 409, "alias");
    assert_eq!(api.status_of("DELETE", &user_path(alias))?, 404);

    api.record_failure("ada")?;
    api.record_failure(alias)?;
    assert!(!api.record_success("ada", 1)? && !api.record_success(alias, 1)?);
    Ok(())
}

#[test]
fn a_name_is_taken_only_while_an_account_has_it() -> Result<()> {
    let (_store, api) = store(&[])?;
    api.add_user("ada", json!({"aliases": ["first", "second"]}))?;
    let claim = |id, aliases: &[&str]| api.submit(&user_path(id), json!({"aliases": aliases}));
    assert_problem(&claim("bo", &["ada"])?, 409, "a user's ID");
    assert_problem(&claim("bo", &["bo"])?, 409, "a user's ID");
    // These leave claims on "spare" and "other" that no account lists.
    assert_problem(&claim("bo", &["spare", "other", "first"])?, 409, "another user's alias");
    for name in ["bo", "spare"] {
        assert_eq!(api.status_of("GET", &user_path(name))?, 404);
    }
    assert_eq!((claim("cy", &["spare"])?.status, claim("other", &[])?.status), (201, 201));

    claim("ada", &["second"])?.success()?;
    assert_eq!(api.login("first", PASSWORD)?.status, 401);
    api.delete("/v1/users/ada").send()?.success()?;
    assert_eq!(claim("bo", &["first", "second", "ada"])?.json::<Value>()?["version"], 1);
    assert_eq!(api.user("ada")?["id"], "bo");
    Ok(())
}

#[test]
fn of_racers_for_one_name_exactly_one_gets_it() -> Result<()> {
    let (_store, api) = store(&[])?;
    for round in 0..12 {
        let name = format!("prize{round}");
        let statuses = race(6, |n| {
            let (id, aliases) = match n {
                0 if round % 2 == 0 => (name.clone(), json!([])),
                _ => (format!("racer{round}-{n}"), json!([name])),
            };
            Ok(api.submit(&user_path(&id), json!({"aliases": aliases}))?.status)
        })?;
        assert_eq!((count_of(&statuses, 201), count_of(&statuses, 409)), (1, 5), "{statuses:?}");
        api.user(&name)?;
    }
    Ok(())
}

#[test]
fn a_resent_login_does_not_follow_its_alias_to_another_account() -> Result<()> {
    // One region, so that both accounts' answers are kept together.
    let (_store, api) = store(&["--hash-prefix", "false"])?;
    api.add_user("ada", json!({"aliases": ["desk"]}))?;
    let log_in =
        || api.submit_as("once", "/v1/login", json!({"user": "desk", "password": PASSWORD}));
    assert_eq!(log_in()?.status, 200);

    api.put_user("ada", json!({"aliases": []}))?;
    api.put_user("bo", json!({"aliases": ["desk"], "password": crate::calls::NEW_PASSWORD}))?;
    assert_eq!(log_in()?.status, 401);
    Ok(())
}
