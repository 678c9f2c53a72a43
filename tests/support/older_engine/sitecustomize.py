"""On PYTHONPATH while the tests run on an older engine, so that the commands which they start use it too."""

from tests.support.older_engine import redirect

redirect()
