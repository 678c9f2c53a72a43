-- A process that resumed a run cannot see the other processes' steps, so its attempt numbers may be too low.
-- Count them again over all steps in time order: a generate that starts after a verdict opens the next attempt.
INSERT INTO events
WITH
steps AS
(
    SELECT
        *,
        toUnixTimestamp64Nano(ts) - if(kind = 'generate', toInt64(ifNull(duration_s, 0) * 1e9), 0) AS began,
        multiIf(kind = 'generate', 0, verdict IN ('accepted', 'rejected', 'unknown'), 1, NULL) AS judged,
        kind = 'generate' AND 1 = ifNull(anyLast(judged) OVER (
            PARTITION BY loop, run_id ORDER BY began, id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ), 0) AS opens
    FROM events FINAL
    WHERE $scope AND kind IN ('generate', 'check')
        AND (loop, run_id) IN (SELECT loop, run_id FROM events WHERE $scope AND resumed)
),
numbered AS
(
    SELECT *, toUInt32(1 + sum(opens) OVER (PARTITION BY loop, run_id ORDER BY began, id)) AS counted FROM steps
)
SELECT * EXCEPT (began, judged, opens, counted) REPLACE (counted AS attempt)
FROM (SELECT * FROM numbered WHERE counted > attempt)
