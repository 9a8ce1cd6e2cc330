//! A step is a psql statement: each is run both ways, and compared.

mod commits;
mod differential;
mod foreign;
mod sessions;
mod twins;
