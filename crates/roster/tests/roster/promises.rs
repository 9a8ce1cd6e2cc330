//! No work is lost or starved, whatever the interleaving and whoever dies.

use outlast_roster::*;

use crate::world::{Work, World};

const STOCK: SlotLimits = SlotLimits { slots: 6, executors: 4 };

pub fn queue(database: Oid, role: Oid) -> StepQueueKey {
    StepQueueKey { home: database, target: database, role }
}

fn finite_work_is_done(world: &World) -> bool {
    world.timers.is_empty() && world.count(|work| matches!(work, Work::Steps(_))) == 0
}

#[track_caller]
fn finish(world: &mut World, seed: u64) {
    // Shorter than the time after which a block lapses, so that this safety net can't hide a fault.
    let deadline = world.now + 25 * SECOND;
    while !finite_work_is_done(world) {
        assert!(world.act(), "seed {seed}: work is left, and everybody is asleep\n{}", world.describe());
        assert!(world.now < deadline, "seed {seed}: work is starved\n{}", world.describe());
    }
}

fn run_for(world: &mut World, actions: usize) {
    (0..actions).take_while(|_| world.act()).for_each(drop);
}

#[test]
fn no_work_is_lost_whatever_the_interleaving_and_deaths() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let mut world = World::new(seed, SlotLimits { slots: rng.u32(1..9), executors: rng.u32(1..6) });
        let (databases, roles) = (rng.u32(1..8), rng.u32(1..4));
        for _ in 0..rng.usize(1..120) {
            let (database, role) = (rng.u32(1..=databases), 100 + rng.u32(..roles));
            match rng.u8(..20) {
                0..=9 => world.submit(queue(database, role), Work::Steps(rng.u64(1..4)), rng.i64(0..SECOND)),
                10..=12 => world.set_timer(database, rng.i64(0..SECOND / 4)),
                13..=15 => world.kill(),
                16 => world.hold(database),
                17 => world.reconfigure(rng.bool().then_some(role), rng.bool().then_some(database)),
                _ => world.release(),
            }
            run_for(&mut world, rng.usize(..25));
        }
        world.release();
        finish(&mut world, seed);
    }
}

#[test]
fn endless_work_elsewhere_starves_nobody() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(!seed);
        let mut world = World::new(seed, SlotLimits { slots: rng.u32(2..8), executors: rng.u32(1..5) });
        for database in 1..=rng.u32(1..12) {
            if rng.bool() {
                world.restless.insert(database);
                world.set_timer(database, 0);
            }
            (0..rng.usize(..4)).for_each(|_| world.submit(queue(database, 100), Work::Endless, 0));
        }
        run_for(&mut world, 500);
        world.submit(queue(1, 100), Work::Steps(2), 0);
        world.submit(queue(50, 101), Work::Steps(2), 0);
        world.set_timer(51, 0);
        finish(&mut world, seed);
    }
}

#[test]
fn busy_dispatchers_leave_room_for_steps() {
    let mut world = World::new(0, STOCK);
    for database in 1..=20 {
        world.restless.insert(database);
        world.set_timer(database, 0);
    }
    run_for(&mut world, 500);
    world.submit(queue(50, 100), Work::Steps(1), 0);
    finish(&mut world, 0);
}

#[test]
fn timers_fire_while_long_steps_hold_every_executor() {
    for slots in 2..8 {
        let mut world = World::new(0, SlotLimits { slots, executors: 48 });
        (0..10).for_each(|_| world.submit(queue(1, 100), Work::Hanging, 0));
        run_for(&mut world, 500);
        (2..20).for_each(|database| world.set_timer(database, 0));
        finish(&mut world, slots.into());
    }
}

#[test]
fn a_role_behind_its_own_long_step_gets_an_executor_from_a_role_that_has_the_rest() {
    for seed in 0..20 {
        let mut world = World::new(seed, STOCK);
        world.submit(queue(1, 100), Work::Hanging, 0);
        run_for(&mut world, 50);
        (0..30).for_each(|_| world.submit(queue(1, 101), Work::Endless, 0));
        run_for(&mut world, 500);
        world.submit(queue(1, 100), Work::Steps(1), 0);
        finish(&mut world, seed);
    }
}

#[test]
fn instances_in_trouble_at_the_head_of_a_queue_do_not_hide_the_rest() {
    let mut world = World::new(0, STOCK);
    (0..200).for_each(|_| world.submit(queue(1, 100), Work::Troubled, SECOND));
    world.submit(queue(1, 100), Work::Steps(3), 0);
    finish(&mut world, 0);
}
