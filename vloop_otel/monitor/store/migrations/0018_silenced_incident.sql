-- Where it is set, a silence covers only the alerts with this `incident`.
ALTER TABLE silences ADD COLUMN IF NOT EXISTS incident Nullable(String) AFTER alert;
