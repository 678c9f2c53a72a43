"""The name, unit and meaning of every metric and alert. Dashboards, rules and reference tables come from here."""
