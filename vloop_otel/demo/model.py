"""The demo's generator. It is SIMULATED: seeded dice choose between right SQL and typical mistakes."""

import random
from dataclasses import dataclass

CUSTOMERS = 200
NAME = "simulated-model"
PRICES = {NAME: {"input": 2.5, "output": 10.0}}


@dataclass(frozen=True)
class Prompt:
    version: str
    tokens: int
    first_slip: float  # the chance of a mistake with no feedback
    forgets_constraints: float  # how much likelier a broken constraint is than another mistake


FULL_PROMPT = Prompt("prompt-v1", tokens=2400, first_slip=0.24, forgets_constraints=1)
SHORT_PROMPT = Prompt("prompt-v2", tokens=2200, first_slip=0.68, forgets_constraints=1.5)
DRAFT_PROMPT = Prompt("prompt-draft", tokens=1500, first_slip=0.85, forgets_constraints=1)
_SLIP_AFTER_FEEDBACK = 0.22


@dataclass(frozen=True)
class Task:
    name: str
    sql: str
    slips: tuple[str, ...]
    broken_constraints: tuple[str, ...]


def pick_task(dice: random.Random, number: int) -> Task:
    customer, cents = dice.randint(1, CUSTOMERS), dice.randint(500, 90_000)
    if dice.random() < 0.45:
        values = f"({customer}, {cents}, 'EUR', 'open')"
        sql = f"INSERT INTO orders (customer_id, total_cents, currency, status) VALUES {values}"
        return Task(
            f"new-order-{number}",
            sql,
            (sql.replace("VALUES", "VALUE"), sql.replace("orders", "purchases"), sql.replace(", 'open'", "")),
            (
                sql.replace(" currency,", "").replace(" 'EUR',", ""),
                sql.replace("'open'", "'new'"),
                sql.replace(f"({customer},", f"({customer + CUSTOMERS},"),
            ),
        )
    sql = f"UPDATE orders SET status = 'shipped' WHERE customer_id = {customer}"
    return Task(
        f"ship-order-{number}",
        sql,
        (sql.replace("customer_id", "client_id"), sql.replace("orders", "purchases"), sql.replace(" SET", "")),
        (sql.replace("'shipped'", "'sent'"), sql.replace("'shipped'", "NULL")),
    )


def write(dice: random.Random, prompt: Prompt, task: Task, previous: str | None) -> str:
    if dice.random() >= (prompt.first_slip if previous is None else _SLIP_AFTER_FEEDBACK):
        return task.sql
    mistakes = dict.fromkeys(task.slips, 1.0) | dict.fromkeys(task.broken_constraints, prompt.forgets_constraints)
    if previous in mistakes:
        mistakes[previous] = 0.2  # feedback mostly moves it on
    return dice.choices(list(mistakes), list(mistakes.values()))[0]
