-- One page of a loop's ended runs, each with its latest label, and their steps.
WITH
ended AS
(
    SELECT page.*, said.correct AS correct
    FROM
    (
        SELECT
            loop, started_at, run_id, ended_at, outcome, service, version, variant, max_attempts, task, trace_id,
            attempts, returned_rejected, by_attempt.number AS numbers, by_attempt.verdict AS verdicts
        FROM runs FINAL WHERE $page AND $selected AND outcome != 'running'
    ) AS page
    LEFT JOIN
    (
        SELECT run_id, toNullable(argMax(correct, ts)) AS correct FROM labels FINAL
        WHERE (loop = '' OR loop = {loop:String}) AND run_id IN (SELECT run_id FROM runs WHERE $page)
        GROUP BY run_id
    ) AS said USING run_id
),
steps AS (SELECT * FROM events FINAL WHERE $page AND kind IN ('generate', 'check', 'attempt', 'usage')),
