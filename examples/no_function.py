"""A loop with no function to decorate, as in a script or a notebook, and a label that comes later."""

import vloop_otel as vloop

vloop.configure()

with vloop.run("invoice-total", max_attempts=3, task="invoice 1042") as run:
    for answer in ["about forty", "41.50"]:  # a scripted model
        run.generated(answer, model="gpt-4o-mini", usage=vloop.Usage(input_tokens=800, output_tokens=10))
        is_number = answer.replace(".", "", 1).isdigit()
        run.checked((is_number, "the total is not a number"), stage="format", candidate=answer)
        if is_number:
            break

print(answer)
vloop.label(run.id, correct=True)
