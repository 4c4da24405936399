//! A blocking, pooled HTTP client for authbase gateways.
