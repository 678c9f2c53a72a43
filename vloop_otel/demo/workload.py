"""The demo's application: a text-to-SQL loop under the real decorators, on a clock that it winds itself.

Run as `python -m vloop_otel.demo.workload DIRECTORY END DAYS`.
"""

import math
import random
import sqlite3
import sys
from pathlib import Path

import vloop_otel as vloop
from vloop_otel.demo import model, story
from vloop_otel.demo.shop import Shop

MAX_ATTEMPTS = 5


class Application:
    def __init__(self, start: float) -> None:
        self.now = start
        self.dice = random.Random(7)
        self.shop = Shop()
        self.prompt = model.FULL_PROMPT

    @vloop.generate(model=model.NAME)
    def write_sql(self, task: model.Task, previous: str | None, feedback: str) -> str:
        sql = model.write(self.dice, self.prompt, task, previous)
        self.now += self.dice.lognormvariate(0.4, 0.35)
        vloop.usage(input_tokens=self.prompt.tokens + len(feedback) // 2, output_tokens=40 + len(sql) // 3)
        return sql

    @vloop.verify(stage="plan", usd=0.00002, rejects=(sqlite3.Error,))
    def plan(self, sql: str) -> None:
        self.now += self.dice.uniform(0.002, 0.006)
        self.shop.plan(sql)

    @vloop.verify(stage="apply", usd=0.0001, rejects=(sqlite3.Error,))
    def apply(self, sql: str) -> None:
        self.now += self.dice.lognormvariate(-3, 0.5)
        self.shop.try_out(sql)

    def answer(self, task: model.Task) -> str | None:
        with vloop.run(story.LOOP, max_attempts=MAX_ATTEMPTS, version=self.prompt.version, task=task.name):
            sql, feedback = None, ""
            for _ in range(MAX_ATTEMPTS):
                sql = self.write_sql(task, sql, feedback)
                try:
                    self.plan(sql)
                    self.apply(sql)
                except sqlite3.Error as error:
                    feedback += f"{sql}\n{error}\n"
                else:
                    return sql
        return None


def run(directory: Path, end: float, days: float) -> None:
    start = end - days * story.DAY
    app = Application(start)
    vloop.configure(directory=directory, service="shop-assistant", clock=lambda: app.now, prices=model.PRICES)
    renamed, number = False, 0
    while True:
        # Traffic follows the time since the start, so that the story is the same at whatever hour it is played.
        busy = 1 + 0.4 * math.cos(2 * math.pi * (app.now - start) / story.DAY)
        app.now += app.dice.expovariate(story.RUNS_AN_HOUR * busy / story.HOUR)
        if app.now > end - 30:
            return
        if app.now >= end - story.PROMPT_CHANGE:
            app.prompt = model.SHORT_PROMPT
        if app.now >= end - story.COLUMN_RENAME and not renamed:
            app.shop.rename_total()
            renamed = True
        number += 1
        app.answer(model.pick_task(app.dice, number))


if __name__ == "__main__":
    run(Path(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]))
