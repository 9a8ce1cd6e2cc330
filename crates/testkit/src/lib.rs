//! Throwaway PostgreSQL clusters and a misbehaving HTTP server.

pub mod http;
