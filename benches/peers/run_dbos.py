"""The benchmark's workloads on DBOS, with each INSERT as an exactly-once transaction step.

Usage: run_dbos.py URL rate|latency WORKFLOWS STEPS
The last line printed is steps a second, or the median milliseconds for one workflow.
"""

import statistics
import sys
import time

from dbos import DBOS, SQLAlchemyDatasource
from sqlalchemy import text

URL: str = sys.argv[1].replace("postgres://", "postgresql://")
DBOS(config={"name": "bench", "system_database_url": URL, "log_level": "ERROR"})
DATA: SQLAlchemyDatasource = SQLAlchemyDatasource.create(URL)


@DATA.transaction(isolation_level="READ COMMITTED")
def insert() -> None:
    DATA.sql_session().execute(text("INSERT INTO effects (n) VALUES (1)"))


@DBOS.workflow()
def chain(steps: int) -> None:
    for _ in range(steps):
        insert()


def rate(workflows: int, steps: int) -> float:
    began = time.perf_counter()
    for handle in [DBOS.start_workflow(chain, steps) for _ in range(workflows)]:
        handle.get_result()
    return workflows * steps / (time.perf_counter() - began)


def latency(workflows: int, steps: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        chain(steps)
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(workflows))


if __name__ == "__main__":
    DBOS.launch()
    measure = {"rate": rate, "latency": latency}[sys.argv[2]]
    figure = measure(int(sys.argv[3]), int(sys.argv[4]))
    DBOS.destroy()
    print(figure)
