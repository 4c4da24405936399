//! Peer messages, framing and mutual TLS.
