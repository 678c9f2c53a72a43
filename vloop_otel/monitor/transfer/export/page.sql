-- One page of ended runs, each with its latest label, and their steps.
WITH
ended AS
(
    -- A label may name only the run's id.
    SELECT page.*, arrayLast(label -> label.2 = '' OR label.2 = page.loop, said.labels).3 AS correct
    FROM
    (
        SELECT
            loop, started_at, run_id, ended_at, outcome, service, version, variant, max_attempts, task, trace_id,
            attempts, returned_rejected, by_attempt.number AS numbers, by_attempt.verdict AS verdicts
        FROM runs FINAL WHERE $page AND $selected AND outcome != 'running'
    ) AS page
    LEFT JOIN
    (
        SELECT run_id, arraySort(groupArray((ts, toString(loop), toNullable(correct)))) AS labels FROM labels FINAL
        WHERE run_id IN (SELECT run_id FROM runs WHERE $page)
        GROUP BY run_id
    ) AS said USING run_id
),
steps AS (SELECT * FROM events FINAL WHERE $page AND kind IN ('generate', 'check', 'attempt', 'usage')),
