"""What runs in the user's process. Imports point down this list.

wrapping/   the decorators and `Run`: what the user calls
config      the configuration in force
state/      a run, its steps, attempts and candidates
export/     spans and metrics
context     what is current in this thread or task
options     the decorators' options
usage/      what a step spent
shipping/   events into the journal, and from there to an endpoint
privacy, sentinel, faults
"""
