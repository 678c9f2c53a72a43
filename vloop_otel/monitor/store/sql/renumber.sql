-- A process that resumed a run cannot see the other processes' steps, so its attempt numbers may be too low, and
-- another language's sender may give none.
-- Count them again over all steps in time order: a generate that starts after a check opens the next attempt.
INSERT INTO events
WITH
steps AS
(
    SELECT
        *,
        toUnixTimestamp64Nano(ts)
            - toInt64(if(kind = 'generate' AND NOT live AND $duration_s_in_range, assumeNotNull(duration_s), 0) * 1e9)
            AS began,
        kind IN ('generate', 'attempt') AND argMaxIf(kind IN ('check', 'attempt'), (began, id), kind != 'usage') OVER (
            PARTITION BY loop, run_id ORDER BY began, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS opens
    FROM events FINAL
    WHERE $scope AND (kind IN ('generate', 'check', 'attempt') OR kind = 'usage' AND stage = '')
        AND NOT startsWith(candidate, '$changes')
        AND (loop, run_id) IN (SELECT loop, run_id FROM events WHERE $scope AND resumed)
),
numbered AS
(
    SELECT *, toUInt32(max(kind != 'usage') OVER so_far + sum(opens) OVER so_far) AS counted FROM steps
    WINDOW so_far AS (PARTITION BY loop, run_id ORDER BY began, id)
)
SELECT * EXCEPT (began, opens, counted) REPLACE (counted AS attempt)
FROM (SELECT * FROM numbered WHERE counted > attempt)
