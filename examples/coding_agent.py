"""An agent that runs the tests, edits, tests again and signs off. The model is scripted."""

import vloop_otel as vloop

SCRIPT = [
    ("run_tests", {}),
    ("edit", {"name": "price", "value": 3}),
    ("edit", {"name": "count", "value": 2}),
    ("run_tests", {}),
    (None, "The total is right now."),
]
cart = {"price": 0, "count": 0}


@vloop.spend(model="gpt-4o", usd=0.01)
def think(history):
    return SCRIPT[len(history)]


@vloop.generate
def edit(name, value):
    cart[name] = value


@vloop.verify(stage="tests")
def run_tests():
    total = cart["price"] * cart["count"]
    return total == 6, f"test_total expected 6, got {total}"


@vloop.loop("fix", agent=True)
def fix():
    tools, history = {"edit": edit, "run_tests": run_tests}, []
    while True:
        tool, given = think(history)
        if tool is None:
            return given
        history.append(tools[tool](**given))


if __name__ == "__main__":
    vloop.configure()
    print(fix())
