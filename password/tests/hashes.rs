use authbase_password::{
    DECOY_HASH, DEFAULT_MEMORY_BYTES, HashError, MEMORY_BYTES_MAX, PasswordHash, PolicyError,
    Scratch, check_new_password, hash_password,
};

/// The vectors' password, with a decomposed é.
const PASSWORD: &str = "cafe\u{301} under the 月 at nine";
const COMPOSED: &str = "caf\u{e9} under the 月 at nine";

fn vectors() -> impl Iterator<Item = (&'static str, &'static str)> {
    include_str!("vectors.tsv").lines().skip(1).map(|line| {
        let fields: Vec<_> = line.split('\t').collect();
        (fields[0], fields[2])
    })
}

fn passes(hash: &str, password: &str) -> bool {
    PasswordHash::parse(hash).unwrap().verify(password, false, &mut Scratch::default())
}

#[test]
fn other_tools_hashes_accept_the_raw_password_and_no_other() {
    let mut scratch = Scratch::default();
    for (scheme, text) in vectors() {
        let hash = PasswordHash::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(hash.scheme().name(), scheme, "{text}");
        assert!(hash.verify(PASSWORD, false, &mut scratch), "{text}");
        assert!(!hash.verify(COMPOSED, false, &mut scratch), "{text}");
    }
    assert!(vectors().count() > 50);
}

#[test]
fn damaged_hashes_are_refused_or_stay_within_the_caps() {
    let mut refused = 0;
    for (_, text) in vectors() {
        for at in 0..text.len() {
            let (head, tail) = (&text[..at], &text[at + 1..]);
            let swaps =
                ["", "$", "0", "z", "é", "4294967295"].map(|new| format!("{head}{new}{tail}"));
            for damaged in swaps.iter().map(String::as_str).chain([head]) {
                match PasswordHash::parse(damaged) {
                    Ok(hash) => assert!(hash.memory_bytes() <= MEMORY_BYTES_MAX, "{damaged}"),
                    Err(_) => refused += 1,
                }
            }
        }
    }
    assert!(refused > 10_000);
}

#[test]
fn a_new_hash_accepts_either_spelling_and_needs_no_upgrade() {
    let mut scratch = Scratch::default();
    let text = hash_password(PASSWORD, &mut scratch).unwrap();
    let hash = PasswordHash::parse(&text).unwrap();
    assert!(hash.verify(PASSWORD, true, &mut scratch) && hash.verify(COMPOSED, true, &mut scratch));
    assert!(!hash.verify("cafe under the 月 at nine", true, &mut scratch));
    assert!(!hash.can_upgrade(PASSWORD));
    assert_eq!(hash.memory_bytes(), DEFAULT_MEMORY_BYTES);
    assert_eq!(format!("{hash:?}"), "PasswordHash(argon2id)");
    assert_ne!(text, hash_password(PASSWORD, &mut scratch).unwrap());
    assert_eq!((&text[..31], text.len()), (&DECOY_HASH[..31], DECOY_HASH.len()));
    assert!(!passes(DECOY_HASH, PASSWORD));
}

#[test]
fn all_but_default_strength_argon2id_is_upgraded() {
    for (_, text) in vectors() {
        let upgraded = PasswordHash::parse(text).unwrap().can_upgrade(PASSWORD);
        assert_eq!(upgraded, !text.contains("m=19456,t=2"), "{text}");
    }
}

#[test]
fn bcrypt_is_kept_when_it_may_not_have_read_the_whole_password() {
    let text = "$2b$04$fnLr4UiUJFOMChQvC/KZduXgeB5NlAGq0oaQWDiuMSafET97bb.8e";
    let hash = PasswordHash::parse(text).unwrap();
    assert!(passes(text, &"x".repeat(72)) && passes(text, &"x".repeat(90)));
    assert!(!passes(text, &"x".repeat(71)) && !passes(text, &"x".repeat(1025)));
    assert!(hash.can_upgrade(&"x".repeat(71)) && !hash.can_upgrade(&"x".repeat(72)));
}

#[test]
fn empty_and_nul_padded_passwords_never_pass() {
    let of_nothing = "{SHA}2jmj7l5rSw0yVb/vlWAYkK/YBwk=";
    assert!(!passes(of_nothing, ""));
    let bcrypt = "$2b$04$eR6bLfwGP90m58ipQW8bHONCnVqZkIl5t3SI8S0/WgZuSuQ1IdjIi";
    assert!(passes(bcrypt, "abc") && !passes(bcrypt, "abc\0abc"));
    let pbkdf2 =
        "$pbkdf2-sha256$10$X9zc7sYXMTgS1oZq97qDmQ$nroxPh/aRKdgTQnADrE3HdbSCBWb7uS7/n3C57cT888";
    assert!(passes(pbkdf2, "abc") && !passes(pbkdf2, "abc\0"));
}

#[test]
fn every_tunable_scheme_has_a_cost_cap() {
    let raises = [
        ("m=19456,", "m=262145,"),
        ("m=19456,t=2", "m=19456,t=200"),
        ("$2b$04$", "$2b$16$"),
        ("rounds=1200", "rounds=1000001"),
        ("$y$j9T$", "$y$jFT$"),
        ("ln=8,", "ln=19,"),
        ("r=8,p=2", "r=8,p=17"),
        ("$500$", "$5000001$"),
        ("i=500,l=40", "i=2500001,l=40"),
    ];
    for (cheap, costly) in raises {
        let (_, text) = vectors().find(|(_, text)| text.contains(cheap)).unwrap();
        let error = PasswordHash::parse(&text.replace(cheap, costly)).unwrap_err();
        assert!(matches!(error, HashError::TooCostly { .. }), "{costly}: {error}");
    }
}

#[test]
fn unknown_schemes_are_never_plain_text_and_never_quoted() {
    for text in [
        "",
        "hunter2",
        "{CLEARTEXT}hunter2",
        "{hunter2}x",
        "$hunter2$x",
        "{CRYPT}hunter2",
        "{SSHA}hunter2",
    ] {
        let error = PasswordHash::parse(text).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}

#[test]
fn an_md5_crypt_salt_that_could_never_pass_is_refused() {
    assert!(PasswordHash::parse("$1$a_b$3jGdq8KEQu8N2PZdeWRNe0").is_err());
}

#[test]
fn the_policy_counts_composed_characters_and_raw_bytes() {
    assert_eq!(check_new_password(&"月".repeat(15)), Ok(()));
    assert_eq!(check_new_password(&"e\u{301}".repeat(14)), Err(PolicyError::TooShort));
    assert_eq!(check_new_password(&"x".repeat(1024)), Ok(()));
    assert_eq!(check_new_password(&"x".repeat(1025)), Err(PolicyError::TooLong));
    assert_eq!(check_new_password("long enough but\0cut"), Err(PolicyError::HoldsNul));
}
