//! The fair reader, over an index in memory.

use std::collections::BTreeSet;

use outlast_roster::{FairReader, LinePart, NEVER, QueuePosition, Time, VisitLine};

const BATCH: usize = 8;

#[derive(Default)]
struct Queue {
    rows: BTreeSet<QueuePosition>,
    reader: FairReader,
    last_id: i64,
}

impl Queue {
    fn commit(&mut self, at: Time, count: usize) {
        for _ in 0..count {
            self.last_id += 1;
            self.rows.insert(QueuePosition { at, id: self.last_id });
        }
        self.reader.lower(at);
    }

    fn turn(&mut self, now: Time) -> Vec<QueuePosition> {
        let rows = &self.rows;
        let index = |from, limit| rows.range(from..).take(limit).copied().collect();
        let mut taken = self.reader.read_present(now, now, BATCH, &index);
        taken.extend(self.reader.read_behind(BATCH, &index));
        assert!(taken.len() <= 2 * BATCH && taken.iter().all(|row| row.at <= now));
        self.rows.retain(|row| !taken.contains(row));
        taken
    }
}

#[test]
fn a_row_behind_a_bulk_is_read_in_the_turn_that_it_is_due() {
    let mut queue = Queue::default();
    queue.commit(0, 5000);
    queue.turn(1);
    for now in 2..200 {
        queue.commit(now, 1);
        assert!(queue.turn(now).contains(&QueuePosition { at: now, id: queue.last_id }));
    }
    assert!(queue.rows.len() <= 5000 - 199 * BATCH, "the bulk advances too");
}

#[test]
fn no_row_is_missed_however_late_it_commits() {
    for seed in 0..200 {
        let (mut random, mut queue) = (fastrand::Rng::with_seed(seed), Queue::default());
        for now in 0..100 {
            for _ in 0..random.usize(..3) {
                queue.commit(now + random.i64(-20..20), random.usize(..5 * BATCH));
            }
            queue.turn(now);
            assert!(
                queue.rows.first().is_none_or(|first| first.at >= queue.reader.watermark()),
                "seed {seed}"
            );
        }
        let turns =
            (200..2000).take_while(|now| !queue.turn(*now).is_empty() || queue.reader.watermark() != NEVER);
        assert!(turns.count() < 1800 && queue.rows.is_empty(), "seed {seed}");
    }
}

#[test]
fn instances_that_fill_every_turn_and_arrive_again_hold_nobody_up_for_ever() {
    let (mut line, mut visited) = (VisitLine::default(), BTreeSet::new());
    line.add((1..=10).collect(), (11..=20).collect());
    for _ in 0..10 {
        visited.extend(
            [LinePart::Latest, LinePart::Oldest, LinePart::Behind]
                .into_iter()
                .filter_map(|part| line.pop(part)),
        );
        line.add(vec![1, 2, 1], Vec::new());
    }
    assert_eq!(visited, (1..=20).collect());
}
