"""The runs that advice is drawn from. Each query covers every loop at once, so 200 loops cost no more than one."""

from collections.abc import Collection

from vloop_otel.monitor.store import Store
from vloop_otel.monitor.store.engine import Row
from vloop_otel.monitor.store.figures import (
    ATTEMPT_S,
    ATTEMPT_USD,
    HAS_ENDED,
    IS_ACCEPTED,
    IS_FIRST_PASS,
    IS_LABELLED,
    IS_PRICED,
    IS_WRONG,
    ROW_USD_OR_ZERO,
)
from vloop_otel.monitor.store.queries import by_loop
from vloop_otel.monitor.store.queries.runs import KEY, with_labels
from vloop_otel.monitor.store.selection import Selection

RUNS_WITH_EVENTS = 20_000
MOST_ATTEMPTS = 1000
MOST_TIMED = 50
MOST_REPAIRS = 50

_LEVELS = ", ".join(str((n + 0.5) / 100) for n in range(100))
# Where no cap was declared, a run that ended on a rejection is taken to have met one.
_CAPPED = f"if(max_attempts > 0, NOT {IS_ACCEPTED} AND attempts >= max_attempts, outcome IN ('exhausted', 'escalated'))"
_PHASES = ("generate_usd", "verify_usd", "generate_s", "verify_s")
_EXAMPLES = {
    "Stuck": "stuck",
    "Not accepted": f"NOT {IS_ACCEPTED} AND NOT stuck",
    "Repaired": f"{IS_ACCEPTED} AND attempts > 1 AND NOT stuck",
    "Passed at once": IS_FIRST_PASS,
}


class Scope:
    """The selected runs that have ended; with `latest`, only as many of each loop's last hours as hold that many."""

    def __init__(self, store: Store, selection: Selection, latest: int | None = None) -> None:
        self.store, self.selection = store, selection
        # Runs are selected by their end but stored by their start, which the rollups know.
        loops = store.rows(
            f"""SELECT loop, toUnixTimestamp(min(hour)) AS first,
                toUnixTimestamp(minIf(hour, newer < {latest or 0})) AS cut
            FROM (
                SELECT loop, toStartOfHour(started) AS hour,
                    sum(sum(runs)) OVER (PARTITION BY loop ORDER BY hour DESC) - sum(runs) AS newer
                {selection.rollup("runs")} GROUP BY loop, hour
            ) GROUP BY loop""",
            **selection.params,
        )
        cuts = {row["loop"]: row["cut"] for row in loops if row["cut"] > row["first"]}
        self._params = selection.params | {f"cut{n}": loop for n, loop in enumerate(cuts)}
        bounds = [
            f"started_at >= toDateTime({min((row['first'] for row in loops), default=0)})",
            *(f"(loop != {{cut{n}:String}} OR started_at >= toDateTime({at}))" for n, at in enumerate(cuts.values())),
        ]
        self.started = " AND ".join(bounds)  # a condition on `runs` or `events`
        self.runs = f"FROM runs FINAL WHERE {selection.where()} AND {self.started} AND {HAS_ENDED}"

    def ends(self) -> dict[str, list[Row]]:
        """The runs that ended after each number of attempts."""
        return self._rows(
            f"""SELECT loop, attempts, count() AS runs, countIf({IS_ACCEPTED}) AS accepted,
                countIf({_CAPPED}) AS capped, countIf({IS_PRICED}) AS priced,
                max(started_at) AS latest, argMax(max_attempts, started_at) AS declared
            {self.runs} GROUP BY loop, attempts"""
        )

    def attempts(self) -> dict[str, list[Row]]:
        """What each attempt cost, and when it was over."""
        # Steps can overlap or wait, so the run's own duration is shared out over its attempts.
        return self._rows(
            f"""SELECT loop, number, number = attempts AND NOT capped AS final,
                sumIf(spend + if(number = first, outside, 0), priced) AS usd, countIf(pace > 0) AS timed,
                quantilesDeterministicIf({_LEVELS})(busy * pace, seed, pace > 0 AND number <= {MOST_TIMED}) AS elapsed
            FROM (
                WITH {ATTEMPT_S} AS seconds
                SELECT loop, attempts, {_CAPPED} AS capped, {IS_PRICED} AS priced, {ATTEMPT_USD} AS spends,
                    cityHash64(started_at, run_id) AS seed, by_attempt.number AS numbers, numbers[1] AS first,
                    greatest({ROW_USD_OR_ZERO} - arraySum(spends), 0) AS outside, arrayCumSum(seconds) AS busies,
                    if(busies[-1] > 0, ifNull(duration_s, 0) / busies[-1], 0) AS pace
                {self.runs}
            ) ARRAY JOIN numbers AS number, spends AS spend, busies AS busy
            WHERE number <= {MOST_ATTEMPTS} GROUP BY loop, number, final"""
        )

    def repeats(self) -> dict[str, Row]:
        """What came after the first repeated rejection."""
        return self._row(
            f"""SELECT loop, sum(extra) AS attempts_saved, countIf(extra > 0 AND won) AS accepted_lost,
                sum(usd) AS usd_saved, sum(seconds) AS seconds_saved, countIf(at > 0) AS stuck_runs,
                countIf(extra > 0) AS continued_runs, sum(made) AS attempts, countIf(won) AS accepted
            FROM (
                SELECT loop, attempts AS made, {IS_ACCEPTED} AS won, indexOf(by_attempt.repeated, true) AS at,
                    if(at > 0, attempts - by_attempt.number[at], 0) AS extra,
                    if({IS_PRICED}, (at > 0) * arraySum(arraySlice({ATTEMPT_USD}, at + 1)), NULL) AS usd,
                    if(generate_s IS NULL, NULL, (at > 0) * arraySum(arraySlice({ATTEMPT_S}, at + 1))) AS seconds
                {self.runs}
            ) GROUP BY loop"""
        )

    def repairs(self) -> dict[str, list[Row]]:
        """For each cause, how the next attempt went."""
        return self._rows(
            f"""SELECT loop, fingerprint, template, runs, retries, repaired, recurred FROM (
                SELECT loop, cause AS fingerprint, countIf(nth = 1) AS runs, count() AS retries,
                    countIf(pair.2 = 'accepted') AS repaired,
                    countIf(pair.2 = 'rejected' AND pair.3 = cause) AS recurred
                FROM (
                    SELECT loop, arrayEnumerateUniq(pairs.1) AS nths, arrayFilter(
                        (pair, verdict) -> verdict = 'rejected' AND pair.2 IN ('accepted', 'rejected'),
                        arrayZip(
                            arrayPopBack(by_attempt.fingerprint),
                            arrayPopFront(by_attempt.verdict), arrayPopFront(by_attempt.fingerprint)
                        ),
                        arrayPopBack(by_attempt.verdict)
                    ) AS pairs
                    {self.runs} AND attempts > 1
                ) ARRAY JOIN pairs AS pair, nths AS nth
                GROUP BY loop, pair.1 AS cause ORDER BY retries DESC, cause LIMIT {MOST_REPAIRS} BY loop
            ) AS counts LEFT JOIN (
                SELECT loop, fingerprint, max(template) AS template
                {self.selection.rollup("reasons")} GROUP BY loop, fingerprint
            ) AS names USING (loop, fingerprint) ORDER BY retries DESC, fingerprint"""
        )

    def phases(self) -> dict[str, Row]:
        """The count, sum, median and p95 of an attempt's price and time, generating and checking."""
        spreads = ", ".join(
            f"count(a.{name}) AS {name}_n, sum(a.{name}) AS {name}_sum, "
            f"quantilesDeterministic(0.5, 0.95)(a.{name}, intHash64(seed + a.number)) AS {name}_quantiles"
            for name in _PHASES
        )
        return self._row(
            f"""SELECT loop, {spreads},
                sumIf(a.verify_usd, a.generate_usd IS NOT NULL) AS matched_usd,
                sumIf(a.verify_s, a.generate_s IS NOT NULL) AS matched_s
            FROM (
                SELECT loop, cityHash64(started_at, run_id) AS seed,
                    {", ".join(f"by_attempt.{name} AS {name}_all" for name in ("number", *_PHASES))}
                {self.runs}
            ) ARRAY JOIN {", ".join(f"{name}_all AS `a.{name}`" for name in ("number", *_PHASES))}
            GROUP BY loop"""
        )

    def stages(self) -> dict[str, list[Row]]:
        return self._rows(
            f"""SELECT loop, name AS stage, max(verifier) AS kind, toBool(NOT min(advisory)) AS gate,
                avgIf(place, opens) AS position, countIf(verdict IN ('accepted', 'rejected')) AS checks,
                countIf(verdict = 'rejected') AS rejected, countIf(NOT opens) AS again,
                avg(usd) AS usd_per_check, avg(seconds) AS seconds_per_check
            FROM (
                SELECT loop, checks.stage AS names, checks.verifier AS verifiers, checks.advisory AS advisories,
                    checks.verdict AS verdicts, checks.usd AS usds, checks.duration_s AS durations,
                    arrayMap(nth -> nth = 1, arrayEnumerateUniq(checks.attempt, checks.stage)) AS openers,
                    arrayEnumerateUniq(checks.attempt, openers) AS places
                {self.runs}
            ) ARRAY JOIN names AS name, verifiers AS verifier, advisories AS advisory, verdicts AS verdict,
                usds AS usd, durations AS seconds, openers AS opens, places AS place
            GROUP BY loop, stage HAVING checks > 0 ORDER BY position, stage"""
        )

    def candidates(self) -> dict[str, Row]:
        """Of attempts with more than one."""
        loops = self._rows(f"SELECT DISTINCT loop {self.selection.rollup('runs')} AND candidates > attempts * runs")
        return self._row(
            f"""SELECT loop, count() AS attempts, sum(made) AS candidates, sum(judged) AS checked, sum(good) AS passed,
                sum(length(shas)) AS hashed, sum(length(shas) - arrayUniq(shas)) AS duplicates
            FROM (
                SELECT loop, sum(born) AS made, countIf(born AND notEmpty(latest)) AS judged,
                    countIf(born AND notEmpty(latest) AND arrayAll(verdict -> verdict = 'accepted', latest)) AS good,
                    groupArrayIf(sha, born AND sha != '') AS shas
                FROM (
                    SELECT loop, started_at, run_id, attempt, max(candidate_sha) AS sha,
                        max(kind = 'attempt' OR kind = 'generate' AND verdict = '') AS born,
                        arrayReverseSort(groupArrayIf((ts, stage, verdict), kind != 'generate' AND NOT advisory))
                            AS seen,
                        arrayFilter((verdict, nth) -> nth = 1, seen.3, arrayEnumerateUniq(seen.2)) AS latest
                    {self._latest_events("candidates > attempts")} AND kind IN ('generate', 'check', 'attempt')
                    GROUP BY loop, started_at, run_id, attempt, if(candidate = '', id, candidate)
                ) GROUP BY loop, started_at, run_id, attempt HAVING made > 1
            ) GROUP BY loop""",
            loops,
        )

    def judges(self) -> dict[str, list[Row]]:
        """Which model judged which, at each stage."""
        judging = "kind = 'check' AND (verifier = 'judge' OR model != '')"
        named = Selection(self.selection.loop).where()
        loops = self._rows(f"SELECT DISTINCT loop FROM events WHERE {named} AND {self.started} AND {judging}")
        return self._rows(
            f"""SELECT loop, judge.1 AS stage, judge.2 AS model, judge.3 AS provider, maker.1 AS generator,
                maker.2 AS generator_provider, count() AS runs
            FROM (
                SELECT loop, groupUniqArrayIf((stage, model, provider), {judging}) AS judges,
                    groupUniqArrayIf((model, provider), kind = 'generate' AND model != '') AS makers
                {self._latest_events()} GROUP BY loop, started_at, run_id
            ) ARRAY JOIN judges AS judge LEFT ARRAY JOIN makers AS maker
            GROUP BY ALL ORDER BY runs DESC, stage, model, generator""",
            loops,
        )

    def confirmations(self, loops: Collection[str]) -> dict[str, list[Row]]:
        """Candidates that a stage passed and then judged again."""
        return self._rows(
            f"""SELECT loop, stage, count() AS first_passes, countIf(has(later, 'rejected')) AS overturned
            FROM (
                SELECT loop, stage, arraySort(groupArray((ts, verdict))).2 AS verdicts,
                    arraySlice(verdicts, indexOf(verdicts, 'accepted') + 1) AS later
                {self._latest_events("length(checks.stage) > arrayUniq(checks.attempt, checks.stage)")}
                    AND kind = 'check' AND verdict IN ('accepted', 'rejected')
                GROUP BY loop, started_at, run_id, attempt, candidate, stage
                HAVING has(verdicts, 'accepted') AND notEmpty(later)
            ) GROUP BY loop, stage ORDER BY stage""",
            loops,
        )

    def labels(self) -> dict[str, Row]:
        runs = with_labels(f"SELECT loop, run_id, outcome {self.runs} AND run_id IN (SELECT run_id FROM labels)")
        return self._row(
            f"SELECT loop, countIf({IS_LABELLED}) AS labelled, countIf({IS_WRONG}) AS wrong FROM {runs} GROUP BY loop"
        )

    def examples(self) -> dict[str, Row]:
        """The key of the latest run of each kind, by title. Its id is empty where there is none."""
        picks = ", ".join(f"argMaxIf({KEY}, started_at, {kind}) AS `{title}`" for title, kind in _EXAMPLES.items())
        return self._row(f"SELECT loop, {picks} {self.runs} GROUP BY loop")

    def _latest_events(self, condition: str = "1") -> str:
        """Like `runs`, on the events of the latest runs that meet a condition. It needs `loops`."""
        return f"""FROM events FINAL WHERE (loop, started_at, run_id) IN (
            SELECT loop, started_at, run_id {self.runs} AND loop IN {{loops:Array(String)}} AND {condition}
            ORDER BY loop DESC, started_at DESC LIMIT {RUNS_WITH_EVENTS} BY loop
        )"""

    def _rows(self, sql: str, loops: Collection[str] | None = None) -> dict[str, list[Row]]:
        """`loops` is for a question that only some loops raise, and often none."""
        if loops is not None and not loops:
            return {}
        return dict(by_loop(self.store.rows(sql, **self._params, loops=list(loops or ()))))

    def _row(self, sql: str, loops: Collection[str] | None = None) -> dict[str, Row]:
        return {loop: row for loop, (row,) in self._rows(sql, loops).items()}
