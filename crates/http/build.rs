//! Refuses a libcurl that is too old. Otherwise the build would succeed, and the server then fail to load it.

use std::process::ExitCode;

/// The first with `CURLOPT_PREREQFUNCTION` and `curl_url_strerror`.
const OLDEST_LIBCURL: &str = "7.80.0";

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    // For the test of this check.
    println!("cargo::rustc-env=BUILD_SCRIPT={}", std::env::current_exe().unwrap_or_default().display());
    match pkg_config::Config::new().atleast_version(OLDEST_LIBCURL).cargo_metadata(false).probe("libcurl") {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!(
                "pg_outlast needs libcurl {OLDEST_LIBCURL} or later, with its development files.\n{error}"
            );
            ExitCode::FAILURE
        }
    }
}
