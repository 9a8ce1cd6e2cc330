//! Medians, and the rows of the table.

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

pub fn median(runs: usize, mut measure: impl FnMut() -> f64) -> f64 {
    percentile((0..runs).map(|_| measure()).collect(), 50)
}

/// Runs `measure`, which gives a floor and a figure taken side by side, and reports the run with the median ratio.
pub fn compare(name: &str, unit: &str, goal: Goal, runs: usize, mut measure: impl FnMut() -> (f64, f64)) {
    let mut pairs: Vec<(f64, f64)> = (0..runs).map(|_| measure()).collect();
    pairs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (floor, measured) = pairs[runs / 2];
    ratio(name, unit, goal, floor, measured);
}

pub fn ratio(name: &str, unit: &str, goal: Goal, floor: f64, measured: f64) {
    let ratio = measured / floor;
    let (floor, measured) = (number(floor), number(measured));
    println!("| {name} | {floor} {unit} | {measured} {unit} | {ratio:.2}× | {} |", verdict(goal, ratio, "×"));
}

pub fn figure(name: &str, unit: &str, goal: Goal, value: f64) {
    println!("| {name} | | {} {unit} | | {} |", number(value), verdict(goal, value, &format!(" {unit}")));
}

fn verdict(goal: Goal, value: f64, unit: &str) -> String {
    let word = |met| if met { "yes" } else { "**no**" };
    match goal {
        Goal::AtLeast(bound) => format!("≥ {bound}{unit} | {}", word(value >= bound)),
        Goal::AtMost(bound) => format!("≤ {bound}{unit} | {}", word(value <= bound)),
        Goal::None => "|".into(),
    }
}

fn number(value: f64) -> String {
    match value {
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
