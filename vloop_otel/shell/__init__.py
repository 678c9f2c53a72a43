"""`vloop loop`, `vloop generate` and `vloop verify`.

The loop's process owns the run. The other two only run their command and report to it, so they load nothing heavy.
"""
