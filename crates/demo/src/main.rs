//! Runs `examples/orders.sql` on a throwaway PostgreSQL, kills the server midway, and audits the tables.
//!
//! With `--keep` the server stays up afterwards, until Ctrl-C.

mod payments;
mod screen;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use outlast_testkit::{Cluster, Session, literal};

use crate::payments::Payments;
use crate::screen::Screen;

const ORDERS: usize = 200;
const PAID_BEFORE_CRASH: usize = 120;
const SHIPPED_BEFORE_CRASH: usize = 50;
const STEP_TABLES: [&str; 3] = ["reservations", "payments", "shipments"];

fn main() -> Result<ExitCode> {
    let keep = std::env::args().any(|argument| argument == "--keep");
    let screen = Screen::new()?;
    // Ctrl-C also ends any initdb that is running, which the test kit would report as a failure.
    let (report, watcher) = (std::panic::take_hook(), screen.clone());
    std::panic::set_hook(Box::new(move |panic| {
        if !watcher.is_interrupted() {
            report(panic);
        }
    }));

    let outcome = Demo::start(screen.clone()).and_then(|demo| demo.run(keep));
    println!("\nThe server and its files are gone.");
    match outcome {
        Err(_) if screen.is_interrupted() => Ok(ExitCode::from(130)),
        other => other.map(|()| ExitCode::SUCCESS),
    }
}

struct Demo {
    screen: Screen,
    cluster: Cluster,
    payments: Payments,
}

impl Demo {
    fn start(screen: Screen) -> Result<Self> {
        screen.heading("1. Starting a throwaway PostgreSQL and a payment service")?;
        let cluster = Cluster::builder().allow_loopback().start();
        let payments = Payments::start(PAID_BEFORE_CRASH);
        let db = cluster.connect();
        db.execute(include_str!("../../../examples/orders.sql"));
        db.execute(format!("SELECT df.setvar('payments_url', {})", literal(payments.server.url(""))));
        println!("   PostgreSQL {} is in {}", cluster.major(), cluster.server().dir().display());
        println!("   Loaded examples/orders.sql: reserve -> charge over HTTP -> await approval -> ship");
        Ok(Self { screen, cluster, payments })
    }

    fn run(self, keep: bool) -> Result<()> {
        let story = self.take_orders().and_then(|()| self.crash()).and_then(|()| self.audit());
        story.with_context(|| {
            format!("the server's log ends with:\n{}", self.cluster.server().log_tail(30))
        })?;
        if keep {
            println!("\nLook around with: psql {}", self.cluster.server().url("postgres"));
            println!("Press Ctrl-C to end.");
            self.screen.wait_for_ctrl_c();
        }
        Ok(())
    }

    fn take_orders(&self) -> Result<()> {
        self.screen
            .heading(&format!("2. Inserting {ORDERS} orders; a trigger starts a workflow for each"))?;
        let db = self.cluster.connect();
        db.execute(format!(
            "INSERT INTO orders (sku, quantity)
             SELECT (ARRAY['kettle', 'teapot', 'mug'])[1 + n % 3], 1 + n % 4 FROM generate_series(1, {ORDERS}) n"
        ));
        db.execute("BEGIN; INSERT INTO orders (sku, quantity) VALUES ('mug', 500); ROLLBACK");
        println!("   One more order was rolled back, and its workflow with it.");
        self.screen.wait("the first payments", || {
            count(&db, "payments") == PAID_BEFORE_CRASH && self.payments.charges() > PAID_BEFORE_CRASH
        })?;
        show_progress(&db);

        self.screen.heading(&format!("3. Approving {SHIPPED_BEFORE_CRASH} of the paid orders"))?;
        db.execute(format!(
            "SELECT approve(order_id, 'finance') FROM (TABLE payments LIMIT {SHIPPED_BEFORE_CRASH}) paid"
        ));
        self.screen.wait("the first shipments", || count(&db, "shipments") == SHIPPED_BEFORE_CRASH)?;
        show_progress(&db);
        Ok(())
    }

    fn crash(&self) -> Result<()> {
        self.screen.heading("4. Approving the rest, and at once killing the server with SIGKILL")?;
        let approve =
            "SELECT approve(id, 'finance') FROM orders WHERE id NOT IN (SELECT order_id FROM shipments)";
        self.cluster.connect().execute(approve);
        self.cluster.kill();
        let unanswered = self.payments.charges() - PAID_BEFORE_CRASH;
        println!("   The payment service had taken {unanswered} charges that it had not yet answered.");

        self.screen.heading("5. Starting the server again, and doing nothing else")?;
        self.payments.recover();
        self.cluster.start_again();
        let db = self.cluster.connect();
        show_progress(&db);
        self.screen
            .wait("every order", || count(&db, "df.instances WHERE status = 'completed'") == ORDERS)?;
        show_progress(&db);
        Ok(())
    }

    fn audit(&self) -> Result<()> {
        self.screen.heading("6. Checking the tables")?;
        let db = self.cluster.connect();
        let mut sound = count(&db, "df.instances") == ORDERS;
        println!("   {:<14}{:>6}{:>9}{:>10}", "", "rows", "missing", "repeated");
        for table in STEP_TABLES {
            let missing = count(&db, &format!("orders WHERE id NOT IN (SELECT order_id FROM {table})"));
            let repeated =
                count(&db, &format!("(SELECT FROM {table} GROUP BY order_id HAVING count(*) > 1) r"));
            println!("   {table:<14}{:>6}{missing:>9}{repeated:>10}", count(&db, table));
            sound &= missing == 0 && repeated == 0;
        }
        let (requests, charges) = (self.payments.server.request_count(), self.payments.charges());
        println!("\n   The payment service got {requests} requests and made {charges} charges:");
        println!("   each request that the crash cut off came again with the same Idempotency-Key.");
        ensure!(sound && charges == ORDERS, "an order was lost or repeated");
        self.screen.heading(&format!("All {ORDERS} orders finished exactly once."))
    }
}

fn count(db: &Session, source: &str) -> usize {
    db.int(format!("SELECT count(*) FROM {source}")) as usize
}

fn show_progress(db: &Session) {
    let [reserved, paid, shipped] = STEP_TABLES.map(|table| count(db, table));
    println!("   reserved {reserved:>3}   paid {paid:>3}   shipped {shipped:>3}");
}
