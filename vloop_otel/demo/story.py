"""When things happen in the demo, in seconds before its end."""

HOUR, DAY = 3600, 86400

LOOP = "text-to-sql"
RUNS_AN_HOUR = 60
PROMPT_CHANGE = 30 * HOUR
COLUMN_RENAME = 2 * HOUR
