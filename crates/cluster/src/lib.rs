//! Throwaway PostgreSQL servers and private copies of an installation.
//!
//! Everything lives under [`cache_dir`], so the system's PostgreSQL is only ever read.

mod account;
mod error;
pub mod files;
mod installation;
mod janitor;
mod port;
pub mod process;
mod release;
mod server;
mod stage;

pub use account::Account;
pub use error::{Error, Result};
pub use files::cache_dir;
pub use installation::{Installation, chosen_pg_config};
pub use release::{RELEASES, Release};
pub use server::{SUPERUSER, Server, Shutdown, random_password};
pub use stage::{Profile, Stage, checkout_root, upgrade_partner};
