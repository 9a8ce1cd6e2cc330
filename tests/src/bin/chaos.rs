//! `make chaos`: deals faults to a cluster under load, audits the guarantees, and prints what it measured.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use outlast_tests::chaos::{Chaos, Commits, footprint, timings};
use outlast_tests::faults::{Armed, points};
use outlast_tests::workload;

#[derive(Parser)]
struct Options {
    /// Fixes the sequence of faults
    #[arg(long, env = "SEED", default_value_t = 1)]
    seed: u64,
    #[arg(long, env = "FAULTS", default_value_t = 100)]
    faults: u32,
    /// The value of outlast.step_commit
    #[arg(long, default_value = "mixed")]
    step_commit: Commits,
    /// Commit each step apart from its checkpoint, which the audit must notice
    #[arg(long)]
    broken_checkpoint: bool,
    /// Run with fsync on, and cut the power: writes that were never flushed are lost
    #[arg(long)]
    power_loss: bool,
    /// Use the shipped build, which has no fault points
    #[arg(long, requires = "power_loss", conflicts_with = "broken_checkpoint")]
    release: bool,
}

fn main() -> ExitCode {
    let Options { seed, faults, step_commit, broken_checkpoint, power_loss, release } = Options::parse();
    let mut chaos = match (power_loss, release) {
        (false, _) => Chaos::new(seed, step_commit),
        (true, false) => Chaos::with_power_losses(workload::cluster(), seed, step_commit),
        (true, true) => Chaos::with_power_losses(workload::cluster().release(), seed, step_commit),
    };
    let began = Instant::now();
    let _switch = broken_checkpoint.then(|| Armed::switch(&chaos.workload.cluster, "split_checkpoint"));
    for dealt in 1..=faults {
        chaos.strike();
        if dealt % 50 == 0 {
            eprintln!("{dealt} faults in {:.0?}", began.elapsed());
        }
    }
    let mut breaches = chaos.audit();
    println!(
        "seed {seed}, {step_commit:?} commits: {faults} faults in {:.0?}: {:?}",
        began.elapsed(),
        chaos.dealt
    );
    if let Some(power) = &chaos.power {
        println!("{} unflushed writes were lost", power.lost_writes);
    } else {
        let missed: Vec<_> = points().difference(&chaos.reached).cloned().collect();
        println!("{} fault points were struck, and these were not: {missed:?}", chaos.reached.len());
    }
    let workload = &chaos.workload;
    let [batches, instances] = ["batches", "df.instances"].map(|relation| workload.count(relation));
    println!("{batches} batches, {instances} instances, {} HTTP attempts", workload.server.request_count());

    if breaches.is_empty() {
        println!("no effect lost or repeated, one key and one outcome for each request, nothing stuck");
    }
    if breaches.is_empty() && !power_loss {
        for growth in footprint::measure(workload, (faults / 10).max(5)) {
            println!("{}: {:?}, then {:?}", growth.process, growth.before, growth.after);
            breaches.extend((!growth.is_flat()).then(|| format!("{} grew", growth.process)));
        }
        print_timings();
    }
    breaches.iter().for_each(|breach| println!("BREACH: {breach}"));
    println!("{} breaches", breaches.len());
    if breaches.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn print_timings() {
    let rounds: Vec<_> = (0..5).map(|_| timings::measure()).collect();
    for (index, operation) in timings::OPERATIONS.iter().enumerate() {
        let mut times: Vec<_> = rounds.iter().map(|round| round[index]).collect();
        times.sort();
        println!("{operation}: median {:.0?}, slowest {:.0?} of {}", times[2], times[4], times.len());
    }
}
