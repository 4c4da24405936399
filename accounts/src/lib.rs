//! Users, lockout, API keys and import formats.
