//! `authbase user`.

use anyhow::{Context, Result, bail, ensure};
use authbase_client::{Error, escape};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::admin::Admin;
use super::user_fields::{Fields, Password, Removals};
use super::{prompt, user_view};
use crate::exit::usage;
use crate::output::cell;

#[derive(Subcommand)]
pub enum UserCommand {
    /// Add a user. The password is asked for, or read from standard input
    #[command(after_help = "Examples:\n  \
        authbase user add ada --group staff --alias ada@example.org --attribute name=Ada\n  \
        authbase user add ada < password.txt")]
    Add {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        password: Password,
    },
    /// Show a user. Only --json shows the hash
    Show(User),
    /// Change a user's groups, aliases, attributes or expiry
    #[command(after_help = "Examples:\n  \
        authbase user set ada --group admins --remove-group interns\n  \
        authbase user set ada --attribute hr:office=B12 --expires-at 2030-01-01T00:00:00Z")]
    Set {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        removals: Removals,
    },
    /// Set a password, asked for or read from standard input, and end the user's sessions
    #[command(after_help = "Examples:\n  authbase user passwd ada\n  \
        authbase user passwd ada --hash < hash.txt")]
    Passwd {
        #[command(flatten)]
        user: User,
        #[command(flatten)]
        password: Password,
    },
    /// Lift the lock that failed logins put on a user
    Unlock(User),
    /// Refuse a user's logins, and end their sessions
    Disable(User),
    /// Allow a disabled user's logins again
    Enable(User),
    /// Delete a user
    Delete {
        #[command(flatten)]
        user: User,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
    /// List users in ID order
    #[command(after_help = "Example:\n  authbase user list --prefix a --limit 20")]
    List {
        /// Only IDs that start with this
        #[arg(long)]
        prefix: Option<String>,
        /// At most this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// List a user's logins, newest first
    History {
        #[command(flatten)]
        user: User,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: usize,
    },
    /// Say why a user's logins are refused
    Explain(User),
    /// Count users by the scheme of their password hash
    Census,
    /// Enrol, confirm or remove a second factor
    #[command(subcommand)]
    #[command(after_help = "Example:\n  authbase user totp enrol ada\n  \
        authbase user totp confirm ada")]
    Totp(TotpCommand),
}

#[derive(Subcommand)]
pub enum TotpCommand {
    /// Print a new seed for an authenticator app. Logins need no code until it is confirmed
    #[command(alias = "enroll")]
    Enrol(User),
    /// Finish enrolling with the app's current code, asked for or read from standard input
    Confirm(User),
    /// Stop asking this user for codes
    Remove(User),
}

#[derive(Args)]
pub struct User {
    /// The user's ID
    id: String,
}

impl User {
    fn path(&self, rest: &str) -> String {
        format!("/v1/users/{}{rest}", escape(&self.id))
    }

    /// Posts an edit on a condition, and gives `otherwise` as the error if that does not hold.
    fn edit_if(
        &self,
        admin: &Admin,
        (header, value): (&str, &str),
        edit: &Value,
        otherwise: &str,
    ) -> Result<Value> {
        let request = admin.client.post(self.path("")).header(header, value).json(edit);
        match admin.call(request) {
            Err(error)
                if matches!(error.downcast_ref(), Some(Error::Refused { status: 412, .. })) =>
            {
                bail!("user {:?} {otherwise}", self.id)
            }
            result => result,
        }
    }

    /// A mistyped ID must not create a user.
    fn edit(&self, admin: &Admin, edit: &Value) -> Result<Value> {
        let missing = "does not exist; `authbase user list` shows who does";
        self.edit_if(admin, ("If-Match", "*"), edit, missing)
    }

    fn add(&self, admin: &Admin, edit: &Value) -> Result<Value> {
        let taken = "exists already; `authbase user set` and `user passwd` change a user";
        self.edit_if(admin, ("If-None-Match", "*"), edit, taken)
    }

    fn set(&self, admin: &Admin, fields: Fields, removals: Removals) -> Result<Value> {
        let current = admin.client.get(self.path("")).send()?.success()?;
        let edit = fields.edit(removals, &current.json()?)?;
        if edit == json!({}) {
            return usage("say what to change; `authbase user set --help` lists the flags");
        }
        let version = current.header("etag").context("the gateway sent no ETag")?;
        let raced = "was changed meanwhile, or that name is an alias; nothing was changed";
        self.edit_if(admin, ("If-Match", version), &edit, raced)
    }

    fn report(&self, admin: &Admin, done: &str, reply: Value) {
        let reply = if reply.is_null() { json!({"id": self.id}) } else { reply };
        admin.report(&reply, |reply| format!("{done} {}.", cell(&reply["id"])));
    }
}

impl UserCommand {
    pub fn run(self, admin: &Admin) -> Result<()> {
        let client = &admin.client;
        match self {
            Self::Add { user, fields, password } => {
                let edit = password.add_to(fields.edit(Removals::default(), &Value::Null)?)?;
                user.report(admin, "Added", user.add(admin, &edit)?);
            }
            Self::Show(user) => {
                admin.report(&admin.call(client.get(user.path("")))?, user_view::details);
            }
            Self::Set { user, fields, removals } => {
                user.report(admin, "Changed", user.set(admin, fields, removals)?);
            }
            Self::Passwd { user, password } => {
                let edit = password.add_to(json!({}))?;
                user.report(admin, "Changed the password of", user.edit(admin, &edit)?);
            }
            Self::Unlock(user) => {
                user.report(admin, "Unlocked", admin.call(client.post(user.path("/unlock")))?);
            }
            Self::Disable(user) => {
                user.report(admin, "Disabled", user.edit(admin, &json!({"disabled": true}))?);
            }
            Self::Enable(user) => {
                user.report(admin, "Enabled", user.edit(admin, &json!({"disabled": false}))?);
            }
            Self::Delete { user, yes } => {
                prompt::confirm(&format!("Delete user {:?}?", user.id), yes)?;
                user.report(admin, "Deleted", admin.call(client.delete(user.path("")))?);
            }
            Self::List { prefix, limit } => {
                let prefix = prefix.map(|prefix| format!("prefix={}&", escape(&prefix)));
                let path = format!("/v1/users?{}", prefix.unwrap_or_default());
                let headers = &user_view::LIST_HEADERS;
                admin.report_pages((&path, "users"), limit, headers, user_view::list_row)?;
            }
            Self::History { user, limit } => {
                let (path, headers) = (user.path("/logins?"), &user_view::EVENT_HEADERS);
                admin.report_pages(
                    (&path, "events"),
                    Some(limit),
                    headers,
                    user_view::event_row,
                )?;
            }
            Self::Census => super::census::run(admin)?,
            Self::Explain(user) => {
                let explanation = admin.call(client.get(user.path("/explain")))?;
                admin.report(&explanation, user_view::explanation);
            }
            Self::Totp(command) => command.run(admin)?,
        }
        Ok(())
    }
}

impl TotpCommand {
    fn run(self, admin: &Admin) -> Result<()> {
        let client = &admin.client;
        match self {
            Self::Enrol(user) => {
                admin.report(&admin.call(client.post(user.path("/totp")))?, |new| {
                    let [secret, uri] = ["secret", "uri"].map(|field| cell(&new[field]));
                    format!(
                        "Seed  {secret}\nURI   {uri}\n\n\
                     Add either to an authenticator app, then run `authbase user totp confirm`."
                    )
                })
            }
            Self::Confirm(user) => {
                let code = prompt::line("Code: ")?.replace(' ', "");
                ensure!(!code.is_empty(), "give the app's current code on standard input");
                let request = client.post(user.path("/totp/confirm")).json(&json!({"code": code}));
                user.report(admin, "Logins now need a code from", admin.call(request)?);
            }
            Self::Remove(user) => {
                let reply = admin.call(client.delete(user.path("/totp")))?;
                user.report(admin, "Removed the second factor of", reply);
            }
        }
        Ok(())
    }
}
