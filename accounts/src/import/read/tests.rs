use std::io::Cursor;

use serde_json::{Value, json};

use super::*;

pub(super) const HASH: &str = "{SHA}2jmj7l5rSw0yVb/vlWAYkK/YBwk=";

#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub users: Vec<Value>,
    pub rejected: Vec<Rejected>,
    pub notes: Vec<String>,
}

impl Outcome {
    #[track_caller]
    pub fn assert_rejects(&self, expected: &[(u64, &str)]) {
        assert_eq!(self.rejected.len(), expected.len(), "{self:?}");
        for (row, (line, words)) in self.rejected.iter().zip(expected) {
            assert!(
                row.line == *line && row.reason.contains(words),
                "{row:?} is not {line}: {words}"
            );
        }
    }
}

pub(super) fn read_with(file: impl AsRef<[u8]>, options: &Options) -> Result<Outcome, ReadError> {
    let mut reader = Reader::new(|| Ok(Box::new(Cursor::new(file.as_ref().to_vec()))), options)?;
    let mut outcome = Outcome::default();
    while let Some(batch) = reader.next_batch()? {
        let lines = str::from_utf8(&batch.body).unwrap().lines();
        assert_eq!(lines.clone().count(), batch.lines.len());
        outcome.users.extend(lines.map(|line| serde_json::from_str::<Value>(line).unwrap()));
        outcome.rejected.extend(batch.rejected);
    }
    outcome.notes = reader.notes().0.keys().cloned().collect();
    Ok(outcome)
}

pub(super) fn mapped(mappings: &[&str]) -> Options {
    Options {
        mappings: mappings.iter().map(|text| text.parse().unwrap()).collect(),
        ..Options::default()
    }
}

pub(super) fn read(file: impl AsRef<[u8]>) -> Outcome {
    read_with(file, &Options::default()).unwrap()
}

fn stop(file: impl AsRef<[u8]>) -> String {
    read_with(file, &Options::default()).unwrap_err().to_string()
}

#[test]
fn csv_as_people_save_it_gives_the_clean_files_accounts() {
    let clean =
        format!("id,password_hash,name,disabled\n007,{HASH},\"Inés, Jr.\",true\nkim,,Kim,false\n");
    let expected = [
        json!({"id": "007", "password_hash": HASH, "disabled": true, "attributes": {"profile": {"name": "Inés, Jr."}}}),
        json!({"id": "kim", "attributes": {"profile": {"name": "Kim"}}}),
    ];
    let texts = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r").trim_end().into(),
        clean.replace('\n', ",\n"),
        format!("User,,,\nExported today,,,\n,,,\n{}", clean.replace("\nkim", "\n,,,\n\nkim")),
        format!(
            "sep=;\nUser Name;Password-Hash;NAME;Disabled \n\"=\"\"007\"\"\";{HASH};Inés, Jr.;YES\nkim;;Kim;\n"
        ),
        format!(
            "login\tpasswordHash\tName\tdisabled\n007\t{HASH}\tInés, Jr.\tt\nkim\t\\N\tKim\tf\n"
        ),
        format!(
            " uid | password_hash | name | disabled\n---+--+--+--\n 007 | {HASH} | Inés, Jr. | t\n kim | | Kim | f\n(2 rows)\n"
        ),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let outcome = read(&file);
        outcome.assert_rejects(&[]);
        assert_eq!(outcome.users, expected, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_column_that_may_be_a_secret_or_a_status_stops_the_import_until_mapped() {
    for name in [
        "passwd",
        "PWD",
        "pw_hash",
        "hash",
        "userPass",
        "profile:password",
        "Active",
        "is_locked",
        "deleted_at",
        "expiry",
    ] {
        let message = stop(format!("id,{name}\nkim,1\n"));
        assert!(message.contains(name) && message.contains("--map"), "{message}");
    }
    assert_eq!(
        read("id,passport,hashtag,secretary,clock,state\nkim,1,2,3,4,Ohio\n").users.len(),
        1
    );

    let file = format!(
        "id,username,pwd,active,deleted_at\n1,a,{HASH},t,\n2,b,,f,\n3,c,,t,2020-01-01\n4,d,,,\n"
    );
    let options = mapped(&[
        "username=id",
        "id=ignore",
        "pwd=password_hash",
        "active=enabled",
        "deleted_at=disabled_if_set",
    ]);
    let outcome = read_with(&file, &options).unwrap();
    let expected = [
        json!({"id": "a", "password_hash": HASH}),
        json!({"id": "b", "disabled": true}),
        json!({"id": "c", "disabled": true}),
    ];
    assert_eq!(outcome.users, expected);
    outcome.assert_rejects(&[(5, "true or false")]);
    assert!(read_with("id\nkim\n", &mapped(&["actve=enabled"])).is_err());
}

#[test]
fn files_that_cannot_be_read_without_guessing_say_why() {
    let cases: [(&[u8], _); 7] = [
        (b"kim,hunter2\n", "no header"),
        (b"id,username\n1,kim\n", "both be the user ID"),
        (b"id,name\nkim,\"Kim\nlee,Lee\n", "line 2: a quote"),
        (b"[\n{\"id\":\"kim\"}\n]", "JSON array"),
        (b"PK\x03\x04", "workbook"),
        (b"i\0d\0\n\0", "UTF-16"),
        (b"\n\n", "empty"),
    ];
    for (file, words) in cases {
        let message = stop(file);
        assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn shifted_and_damaged_rows_are_rejected_by_line_without_their_values() {
    let mut file = format!(
        "id,role,disabled\r\n\r\nkim,\"two\r\nlines\",no\r\nKIM,,\r\nＫＩＭ,,\r\na,hunter2,Jr,\r\nb,true\r\nc,,hunter2\r\n\
         d,{HASH},\r\ne,\"E,\r\nf,hunter2,\",\r\n1.2E+11,,\r\ng,suspended,\r\nh,{},\r\n",
        "x".repeat(2 * ROW_BYTES_MAX)
    )
    .into_bytes();
    file.extend(b"i,Jos\xe9,\r\nlast,,\r\n");
    let outcome = read(file);
    outcome.assert_rejects(&[
        (5, "line 3"),
        (6, "line 3"),
        (7, "4 fields"),
        (8, "2 fields"),
        (9, "true or false"),
        (10, "password hash"),
        (11, "other rows"),
        (13, "rounded"),
        (14, "status"),
        (15, "longer than"),
        (16, "UTF-8"),
    ]);
    assert_eq!(
        outcome.users,
        [
            json!({"id": "kim", "attributes": {"profile": {"role": "two\nlines"}}}),
            json!({"id": "last"})
        ]
    );
    assert!(!format!("{:?}", outcome.rejected).contains("hunter2"));
}

#[test]
fn a_hash_in_the_password_column_is_never_taken_for_plain_text() {
    let file = format!(
        "id,password\na,{HASH}\nb,$P$BabcdefghijklmnopqrstuvwxyzABC/\nc,{}\nd, spaces count \ne,!\n",
        "0f".repeat(16)
    );
    let outcome = read(file);
    outcome.assert_rejects(&[(4, "unknown scheme")]);
    assert_eq!(outcome.users[3], json!({"id": "e", "disabled": true}));
    assert_eq!(outcome.users[0]["password_hash"], HASH);
    assert_eq!(outcome.users[1]["password"], Value::Null);
    assert_eq!(outcome.users[2]["password"], " spaces count ");
}

#[test]
fn dates_are_read_in_any_clear_spelling_and_never_guessed() {
    let expiry =
        |text, order| values::expiry(text, order).map(|time| time.map(|time| time.to_string()));
    let days = [
        "2099-03-25",
        "2099/3/25",
        "25.03.2099",
        "3/25/2099",
        "25-Mar-2099",
        "March 25, 2099",
        "Wed, 25 Mar 2099",
        "20990325",
        "2099年3月25日",
    ];
    for text in days {
        assert_eq!(expiry(text, None), Ok(Some("2099-03-25T00:00:00Z".into())), "{text}");
    }
    let times = [
        "2099-03-25 18:30:00+01",
        "2099-03-25T17:30",
        "3/25/2099 5:30 PM",
        "2099-03-25 17:30:00.000 UTC",
        "25.03.2099 12:30:00 -05:00",
        "4078143000",
    ];
    for text in times {
        assert_eq!(expiry(text, None), Ok(Some("2099-03-25T17:30:00Z".into())), "{text}");
    }
    for text in ["infinity", "9999-12-31", "9999-12-31T23:59:59Z"] {
        assert_eq!(expiry(text, None), Ok(None), "{text}");
    }
    for text in [
        "03/04/2099",
        "3/25/99",
        "45000",
        "2099-02-30",
        "0000-00-00",
        "2099-03-25 17:30 EST",
        "soon",
    ] {
        assert!(expiry(text, None).is_err(), "{text}");
    }
    assert_eq!(
        expiry("03/04/2099", Some(DateOrder::DayFirst)),
        Ok(Some("2099-04-03T00:00:00Z".into()))
    );
    assert_eq!(
        expiry("03/04/2099", Some(DateOrder::MonthFirst)),
        Ok(Some("2099-03-04T00:00:00Z".into()))
    );
}

#[test]
fn lists_are_read_from_spreadsheets_and_databases() {
    for text in [
        "ops;night shift",
        "ops, night shift",
        r#"{ops,"night shift"}"#,
        r#"["ops","night shift"]"#,
    ] {
        assert_eq!(values::list(text), ["ops", "night shift"]);
    }
}

#[test]
fn json_lines_pass_as_they_are_and_share_no_names() {
    let outcome = read(
        "\u{feff}{\"id\":\"a\",\"aliases\":[\"x\"]}\r\n\r\n{\"id\":\"X\"}\n{\"id\":7}\n{\"id\":\"b\",\"password\":hunter2}\n{\"id\":\"c\"",
    );
    assert_eq!(outcome.users, [json!({"id": "a", "aliases": ["x"]})]);
    outcome.assert_rejects(&[
        (3, "line 1"),
        (4, "a string"),
        (5, "not valid JSON"),
        (6, "does not end"),
    ]);
}

#[test]
fn unix_locks_and_expiry_carry_over() {
    let outcome = read(format!(
        "a:*:19000:0:99999:7:::\nb:!{HASH}:19000:0:99999:7:::\nc:{HASH}:19000:0:99999:7::1:\n\
         d:{HASH}:1:0:2:7:3::\ne::0:0:2:7:3::\nf:x:1000:1000::/home/f:/bin/sh\n"
    ));
    let expected = [
        json!({"id": "a", "disabled": true}),
        json!({"id": "b", "password_hash": HASH, "disabled": true}),
        json!({"id": "c", "password_hash": HASH, "expires_at": "1970-01-02T00:00:00Z"}),
        json!({"id": "d", "password_hash": HASH, "expires_at": "1970-01-07T00:00:00Z"}),
        json!({"id": "e"}),
    ];
    assert_eq!(outcome.users, expected);
    outcome.assert_rejects(&[(6, "9 fields")]);

    let outcome = read(format!("# web\na:{HASH}:a comment\nb\n"));
    assert_eq!(outcome.users, [json!({"id": "a", "password_hash": HASH})]);
    outcome.assert_rejects(&[(3, "name:hash")]);
}

#[test]
fn a_row_is_never_taken_for_the_header() {
    let rows = "ann,hunter2-a,admin,\nbob,hunter2-b,user,disabled\ncat,hunter2-c,editor,\n";
    let file = format!("login,pwd,role,locked\n{rows}");
    assert!(stop(&file).contains(r#""pwd", "locked""#));
    let options = mapped(&["pwd=password", "locked=disabled_if_set"]);
    for title in ["", "User,,,\n", "User,admin,,\n", "User,admin\n"] {
        let users = read_with(format!("{title}{file}"), &options).unwrap().users;
        assert_eq!(users.iter().map(|user| &user["id"]).collect::<Vec<_>>(), ["ann", "bob", "cat"]);
    }
    for file in [
        format!("login,pwd,role,\n{rows}"),
        format!("email,pwd,role,locked\n{rows}"),
        "User,admin\nid,password\nann,hunter2\n".into(),
    ] {
        let message = stop(file);
        assert!(
            message.contains("both be the header") && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn secrets_and_statuses_are_noticed_in_other_spellings() {
    for name in ["userpw", "isbanned", "isapproved", "nthash", "LMHASH", "banflag", "isuseractive"]
    {
        assert!(stop(format!("id,{name}\nkim,1\n")).contains(name));
    }
    for value in ["ldap_blocked", "closed", "Terminated", "accessRevoked", "{MD4}c2VjcmV0"] {
        read(format!("id,state\nkim,{value}\n")).assert_rejects(&[(2, "--map")]);
    }
    for value in ["CA", "unlocked", "Locked Bag 5", "closed@example.org", "{staff}"] {
        let outcome = read(format!("username,name,island,state\nkim,Kim,Skye,{value}\n"));
        assert_eq!(outcome.users[0]["attributes"]["profile"]["state"], value);
    }
    read("id,password\nkim,5d2e19393cc5ef67\n").assert_rejects(&[(2, "unknown scheme")]);
}
