"""A gate that hands the task to a person when the attempts run out. The model is scripted."""

import vloop_otel as vloop

SCRIPT = {"late parcel": [80, 20], "broken laptop": [900, 700]}


@vloop.generate(usd=0.004)
def propose_refund(ticket, attempt):
    return {"ticket": ticket, "amount": SCRIPT[ticket][attempt]}


@vloop.verify(stage="policy")
def violations(refund):
    return [f"a refund of {refund['amount']} is over the limit of 50"] if refund["amount"] > 50 else []


@vloop.loop("refund", max_attempts=2)
def settle(ticket):
    for attempt in range(2):
        refund = propose_refund(ticket, attempt)
        if not violations(refund):
            return refund
    vloop.current_run().escalate()
    return f"{ticket}: sent to the support queue"


if __name__ == "__main__":
    vloop.configure()
    for ticket in SCRIPT:
        print(settle(ticket))
