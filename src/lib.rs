//! Durable workflows and asynchronous HTTP for PostgreSQL.
