//! Durable workflows and asynchronous HTTP for PostgreSQL.
//!
//! `api` is what SQL calls, `worker` is the background processes, and both go through `store` to the
//! tables. `delivery` sends requests. `pg` wraps PostgreSQL, and holds all `unsafe` code.

mod api;
mod ddl;
mod delivery;
mod errand;
mod fault;
mod notices;
mod pg;
mod settings;
mod store;
mod worker;

/// Runs when the library is loaded.
fn load() {
    // Preloaded or not: restoring our functions loads the library.
    if pg::bgworker::is_binary_upgrade() {
        pg::utility::install();
    }
    // Loaded any other way, it does nothing, and each function says what to add to the configuration.
    if !pg::bgworker::is_preloading() {
        return;
    }
    settings::define();
    pg::shmem::install();
    // pg_upgrade starts both clusters. Work done in either would be lost or repeated.
    if !pg::bgworker::is_binary_upgrade() {
        pg::utility::install();
        pg::trigger_guard::install();
        pg::bgworker::register_launcher();
    }
}
