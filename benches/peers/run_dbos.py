"""The benchmark's workloads on DBOS, with each INSERT as an exactly-once transaction step.

Usage: run_dbos.py URL rate|latency WORKFLOWS STEPS
The last line printed is steps a second, or the median milliseconds for one workflow.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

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
    """Python's threads contend for one lock, so DBOS is given the better of two pool sizes."""
    return max(rate_with(threads, workflows // 2, steps) for threads in (1, 4))


def rate_with(threads: int, workflows: int, steps: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(chain, [steps] * workflows))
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
