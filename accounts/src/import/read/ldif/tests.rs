use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::import::read::tests::{HASH, mapped, read, read_with};
use crate::import::{Format, Options};

#[derive(Clone, Debug)]
struct Person {
    attributes: BTreeMap<&'static str, Vec<String>>,
    locked: bool,
    in_group: bool,
}

/// The freedoms that RFC 2849 gives a writer.
#[derive(Clone, Debug)]
struct Style {
    width: usize,
    ending: &'static str,
    always_base64: bool,
    comments: bool,
    group_first: bool,
}

fn people() -> impl Strategy<Value = Vec<Person>> {
    let name = prop::sample::select(vec!["cn", "description", "sn;lang-ja"]);
    let values = prop::collection::vec("[a-z:<#é月\"]([a-z :#\r\né月\\\\]{0,40}[a-z月])?", 1..3);
    let person = (prop::collection::btree_map(name, values, 1..3), any::<bool>(), any::<bool>())
        .prop_map(|(attributes, locked, in_group)| Person { attributes, locked, in_group });
    prop::collection::vec(person, 1..5)
}

fn style() -> impl Strategy<Value = Style> {
    (1..90usize, prop::sample::select(vec!["\n", "\r\n"]), any::<[bool; 3]>()).prop_map(
        |(width, ending, [always_base64, comments, group_first])| Style {
            width,
            ending,
            always_base64,
            comments,
            group_first,
        },
    )
}

fn write_entry(attributes: &[(&str, String)], style: &Style) -> Vec<u8> {
    let mut lines = Vec::new();
    for (name, value) in attributes {
        if style.comments {
            lines.push("# uid: not an attribute".into());
        }
        let is_plain =
            !style.always_base64 && !value.contains(['\r', '\n']) && !value.starts_with([':', '<']);
        lines.push(if is_plain {
            format!("{name}: {value}")
        } else {
            format!("{name}:: {}", STANDARD.encode(value))
        });
    }
    let fold = [style.ending.as_bytes(), b" "].concat();
    let folded = lines
        .iter()
        .map(|line| line.as_bytes().chunks(style.width).collect::<Vec<_>>().join(&fold[..]));
    folded.chain([Vec::new()]).flat_map(|line| [line, style.ending.into()].concat()).collect()
}

fn write(people: &[Person], style: &Style) -> Vec<u8> {
    let mut group = vec![("dn", "cn=staff,dc=test".to_owned())];
    let mut entries = Vec::new();
    for (index, person) in people.iter().enumerate() {
        let mut entry = vec![("dn", format!("uid=u{index},dc=test")), ("uid", format!("u{index}"))];
        entry.extend(person.locked.then(|| ("pwdAccountLockedTime", "000001010000Z".into())));
        entry.push(("userPassword", HASH.into()));
        for (name, values) in &person.attributes {
            entry.extend(values.iter().map(|value| (*name, value.clone())));
        }
        entries.push(write_entry(&entry, style));
        group.extend(person.in_group.then(|| ("member", format!("UID=U{index}, DC=test"))));
    }
    entries.insert(if style.group_first { 0 } else { entries.len() }, write_entry(&group, style));
    entries.concat()
}

fn account((index, person): (usize, &Person)) -> Value {
    let mut user = json!({"id": format!("u{index}"), "password_hash": HASH});
    for (name, values) in &person.attributes {
        user["attributes"]["profile"][name] =
            if values.len() == 1 { json!(values[0]) } else { json!(values) };
    }
    if person.locked {
        user["disabled"] = json!(true);
    }
    if person.in_group {
        user["groups"] = json!(["staff"]);
    }
    user
}

fn as_ldif() -> Options {
    Options { format: Some(Format::Ldif), ..Options::default() }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_spelling_of_a_directory_gives_its_accounts(people in people(), style in style()) {
        let outcome = read_with(write(&people, &style), &as_ldif()).unwrap();
        outcome.assert_rejects(&[]);
        prop_assert_eq!(outcome.users, people.iter().enumerate().map(account).collect::<Vec<_>>());
    }

    #[test]
    fn a_stray_line_break_never_unlocks_an_account(people in people(), style in style(), at: prop::sample::Index) {
        let people: Vec<_> = people.into_iter().map(|person| Person { locked: true, ..person }).collect();
        let mut file = write(&people, &Style { width: 200, ..style });
        let breaks: Vec<_> = (0..file.len()).filter(|&at| file[at] == b'\n').collect();
        file.insert(*at.get(&breaks), b'\n');
        for user in read_with(file, &as_ldif()).unwrap().users {
            prop_assert_eq!(&user["disabled"], true);
        }
    }

    #[test]
    fn damage_never_puts_a_hash_in_a_report(
        people in people(),
        style in style(),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let mut file = write(&people, &style);
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        let report = format!("{:?}", read_with(file, &as_ldif()).map(|outcome| (outcome.rejected, outcome.notes)));
        prop_assert!(!report.contains(&HASH[5..15]), "{report}");
    }
}

#[test]
fn each_directorys_way_to_shut_an_account_is_kept() {
    let person = |lines| read(format!("dn: uid=a\nuid: a\n{lines}\n")).users.remove(0);
    let locks = [
        "nsAccountLock: TRUE",
        "pwdAccountLockedTime: 20200101000000Z",
        "userAccountControl: 514",
        "sambaAcctFlags: [DU ]",
        "userPassword: {CRYPT}!",
        "userPassword: *",
        "pwdStartTime: 29990101000000Z",
    ];
    for lock in locks {
        assert_eq!(person(lock)["disabled"], true, "{lock}");
    }
    for expiry in [
        "shadowExpire: 1",
        "pwdEndTime: 19700102000000Z",
        "krbPrincipalExpiration: 197001020100+0100",
        "accountExpires: 116445600000000000",
    ] {
        assert_eq!(person(expiry)["expires_at"], "1970-01-02T00:00:00Z", "{expiry}");
    }
    let open = "nsAccountLock: false\nshadowExpire: -1\nuserAccountControl: 512\naccountExpires: 9223372036854775807";
    assert_eq!(person(open), json!({"id": "a"}));
}

#[test]
fn secrets_and_binary_values_are_dropped_and_reported() {
    let outcome = read(format!(
        "version: 1\ndn: uid=a\nuid: a\npwdHistory: x\nsambaNTPassword: x\nkrbPrincipalKey:: /w==\nlegacy: {HASH}\n\
         jpegPhoto:: /9j/\naudio:< file:///a.au\nmail: a@example.org\n"
    ));
    assert_eq!(
        outcome.users,
        [json!({"id": "a", "attributes": {"profile": {"mail": "a@example.org"}}})]
    );
    assert_eq!(outcome.notes.len(), 6, "{:?}", outcome.notes);
}

#[test]
fn spaces_left_by_an_editor_change_nothing() {
    let outcome = read("dn: uid=a \nuid: a \ncn:: 5ZC \n N5YmN \n \ndn: uid=b \nuid: b \n");
    assert_eq!(
        outcome.users,
        [json!({"id": "a", "attributes": {"profile": {"cn": "名前"}}}), json!({"id": "b"})]
    );
}

#[test]
fn mail_and_plain_text_are_taken_only_on_request() {
    let file =
        "dn: uid=a\nuid: a\nmail: a@example.org\nuserPassword: hunter2\naccountStatus: TRUE\n";
    read(file).assert_rejects(&[(1, "--map userPassword=password")]);
    read_with(file, &mapped(&["userPassword=password"]))
        .unwrap()
        .assert_rejects(&[(1, "--map accountStatus=")]);
    let options = mapped(&["mail=aliases", "userPassword=password", "accountstatus=enabled"]);
    let user = read_with(file, &options).unwrap().users.remove(0);
    assert_eq!(
        (&user["aliases"], &user["password"]),
        (&json!(["a@example.org"]), &json!("hunter2"))
    );
    assert!(read_with(file, &mapped(&["mial=aliases"])).is_err());
}

#[test]
fn groups_come_from_every_kind_of_membership_and_are_never_merged() {
    let outcome = read(
        "dn: cn=admins,ou=a\nuniqueMember: cn=Lee\\2C Kim,dc=test#'01'B\n\n\
         dn: cn=admins,ou=b\nmember: uid=b\n\n\
         dn: cn=Lee\\, Kim,dc=test\nuid: a\ngidNumber: 7\nmemberOf: cn=elsewhere,dc=test\n\n\
         dn: uid=b\nuid: other\nuid: b\nmemberOf: cn=admins,ou=b\n\n\
         dn: cn=unix\nobjectClass: posixGroup\ngidNumber: 7\nmemberUid: b\n",
    );
    outcome.assert_rejects(&[(4, "line 1 has the same name")]);
    assert_eq!(outcome.users[0]["groups"], json!(["admins", "elsewhere", "unix"]));
    assert_eq!(
        (&outcome.users[1]["id"], &outcome.users[1]["groups"]),
        (&json!("b"), &json!(["unix"]))
    );
}

#[test]
fn what_is_not_a_whole_entry_is_rejected() {
    let outcome = read(
        "dn: uid=a\nchangetype: delete\n\ndn: cn=b\nobjectClass: person\n\ndn: uid=c\nuid: c\nnsAccountLock:: !\n\n\
         dn: uid=d\nuid: d\n\nsearch: 2\nresult: 4 Size limit exceeded\n",
    );
    outcome.assert_rejects(&[(1, "a change"), (4, "no uid"), (7, "Base64"), (15, "missing")]);
    assert_eq!(outcome.users, [json!({"id": "d"})]);
}

#[test]
fn a_locked_role_disables_those_who_have_it() {
    let nested = "objectClass: nsNestedRoleDefinition\nnsRoleDN";
    let mut file = String::new();
    for role in ["nsManagedDisabledRole", "nsdisabledrole", "Interns", "staff"] {
        file += &format!("dn: uid={role}\nuid: {role}\nnsRoleDN: cn={role}, dc=test\n\n");
    }
    file += &format!(
        "dn: cn=temps,dc=test\n{nested}: cn=interns,dc=test\n\n\
         dn: cn=nsDisabledRole,dc=test\n{nested}: cn=Temps,dc=test\n"
    );
    let disabled: Vec<_> = read(file).users.iter().map(|user| user["disabled"] == true).collect();
    assert_eq!(disabled, [true, true, true, false]);
}

#[test]
fn overwriting_removes_the_last_group_if_the_file_speaks_of_groups() {
    let options = Options { overwrite: true, ..Options::default() };
    for (rest, groups) in [
        ("", Value::Null),
        ("dn: cn=staff\nmember: uid=b\n", json!([])),
        ("dn: cn=staff\nobjectClass: groupOfNames\n", json!([])),
        ("dn: uid=b\nuid: b\nmemberOf: cn=staff\n", json!([])),
    ] {
        let outcome = read_with(format!("dn: uid=a\nuid: a\n\n{rest}"), &options).unwrap();
        assert_eq!(outcome.users[0]["groups"], groups, "{rest}");
    }
}
