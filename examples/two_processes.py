"""Generate in one process and verify in another, as with a queue and its workers. The model is scripted."""

import json
import subprocess
import sys

import vloop_otel as vloop

SCRIPT = ['{"port": 80,}', '{"port": 80}']


@vloop.generate(usd=0.01)
def write_config(attempt):
    return SCRIPT[attempt]


@vloop.verify(stage="parse", rejects=ValueError)
def parse(config):
    return json.loads(config)


def worker():
    job = json.load(sys.stdin)
    with vloop.resume(job["carrier"]):
        try:
            parse(job["config"])
        except ValueError:
            sys.exit(1)


@vloop.loop("config", max_attempts=2)
def configure_service():
    for attempt in range(2):
        config = write_config(attempt)
        job = json.dumps({"config": config, "carrier": vloop.current_run().carrier()})
        if subprocess.run([sys.executable, __file__, "worker"], input=job, text=True).returncode == 0:
            return config
    raise RuntimeError("no configuration parsed")


if __name__ == "__main__":
    vloop.configure()
    if sys.argv[1:] == ["worker"]:
        worker()
    else:
        print(configure_service())
