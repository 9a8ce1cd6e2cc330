//! Records the time of the build, for `df.version()`. `SOURCE_DATE_EPOCH` fixes it, for reproducible builds.

use std::time::UNIX_EPOCH;

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-env-changed=SOURCE_DATE_EPOCH");
    let fixed = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|seconds| seconds.parse().ok());
    let seconds = fixed.unwrap_or_else(|| UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()));
    println!("cargo::rustc-env=OUTLAST_BUILT_AT={seconds}");
}
