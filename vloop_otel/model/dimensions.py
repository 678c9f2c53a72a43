"""What runs can be grouped and filtered by, besides their loop.

A dimension's name is at once its event field, its column in the store and in import and export files, and its
variable in the dashboards. To add one: declare it here and on `Event`, add its column in a migration (to the
daily rollups too), and set it in the runtime.
"""

from typing import Final, Literal, NamedTuple


class Dimension(NamedTuple):
    name: str
    description: str
    # Which events carry it: all of a process, those that start and end a run, or generate calls.
    # A run takes the first value that is not empty.
    scope: Literal["process", "run", "generate"]
    span_attribute: str = ""  # empty where the resource has it
    dashboard_variable: bool = True


# From the broadest to the narrowest.
DIMENSIONS: Final = (
    Dimension("environment", "Where the run happened, such as production or staging.", "process"),
    Dimension("service", "The program that ran the loop.", "process"),
    Dimension("model", "The model of the run's first generate call.", "generate", "gen_ai.request.model"),
    Dimension("version", "The version of the loop's prompt or code.", "run", "vloop.version"),
    Dimension("variant", "The arm of an experiment.", "run", "vloop.variant", dashboard_variable=False),
)
DIMENSION_NAMES: Final = tuple(dimension.name for dimension in DIMENSIONS)
ENVIRONMENT_KEY: Final = "deployment.environment.name"  # in an OpenTelemetry resource
