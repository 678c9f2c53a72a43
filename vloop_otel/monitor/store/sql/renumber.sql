-- A process that resumed a run cannot see the other processes' steps, so its attempt numbers may be too low.
-- Count them again over all steps in time order: a generate that starts after a check opens the next attempt.
INSERT INTO events
WITH
steps AS
(
    SELECT
        *,
        toUnixTimestamp64Nano(ts)
            - if(kind = 'generate', toInt64(if($duration_s_in_range, assumeNotNull(duration_s), 0) * 1e9), 0) AS began,
        kind = 'generate' AND lagInFrame(kind = 'check') OVER (PARTITION BY loop, run_id ORDER BY began, id) AS opens
    FROM events FINAL
    WHERE $scope AND kind IN ('generate', 'check')
        AND (loop, run_id) IN (SELECT loop, run_id FROM events WHERE $scope AND resumed)
),
numbered AS
(
    SELECT *, toUInt32(1 + sum(opens) OVER (PARTITION BY loop, run_id ORDER BY began, id)) AS counted FROM steps
)
SELECT * EXCEPT (began, opens, counted) REPLACE (counted AS attempt)
FROM (SELECT * FROM numbered WHERE counted > attempt)
