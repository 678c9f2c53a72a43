"""Extraction on a real model: an order is read from a sentence, then checked for its shape and against the sentence.

    pip install openai                  # any OpenAI-compatible endpoint, named by OPENAI_BASE_URL and OPENAI_API_KEY
    python examples/real_model.py --model gpt-4o-mini
    pip install torch transformers      # or a small model on this machine
    python examples/real_model.py --local --model HuggingFaceTB/SmolLM2-135M-Instruct

Run it again with `--prompt damaged`, then try `vloop check` and `vloop compare good damaged`.
"""

import argparse
import random
from collections.abc import Callable

from pydantic import BaseModel, PositiveInt, ValidationError

import vloop_otel as vloop

Chat = list[dict[str, str]]
Model = Callable[[Chat], str]

MAX_ATTEMPTS = 3
INSTRUCTION = "Extract the order as JSON with the keys item, quantity and city."
EXAMPLES = [
    ("Please send 4 lamps to Oslo.", '{"item": "lamps", "quantity": 4, "city": "Oslo"}'),
    ("Our Lima office needs 12 chairs.", '{"item": "chairs", "quantity": 12, "city": "Lima"}'),
]
# Someone renamed a key in one worked example, and not in the schema.
PROMPTS = {"good": EXAMPLES, "damaged": [EXAMPLES[0], (EXAMPLES[1][0], EXAMPLES[1][1].replace("quantity", "count"))]}
SENTENCES = [
    "Ship {quantity} {item} to {city}, please.",
    "We are out of {item} in {city}. Could you bring {quantity}?",
    "{city} branch here, we would like {quantity} more {item} by Friday.",
    "Order for {city}: {item}, {quantity} of them.",
]
ITEMS = ["desks", "monitors", "cables", "printers", "kettles", "notebooks", "helmets", "ladders"]
CITIES = ["Paris", "Nairobi", "Osaka", "Denver", "Porto", "Perth", "Quito", "Leeds"]


class Order(BaseModel):
    item: str
    quantity: PositiveInt
    city: str


@vloop.generate
def write(model: Model, chat: Chat) -> str:
    return model(chat)


@vloop.verify(stage="schema", rejects=(ValidationError,))
def parse(reply: str) -> Order:
    return Order.model_validate_json(reply)


@vloop.verify(stage="grounded")
def grounded(order: Order, sentence: str) -> tuple[bool, str]:
    for field, value in order:
        if str(value).lower() not in sentence.lower():
            return False, f"field '{field}' has a value that is not in the sentence: {value!r}"
    return True, ""


def extract(model: Model, prompt: str, sentence: str) -> tuple[str, Order | None]:
    chat = [{"role": "system", "content": INSTRUCTION}]
    for question, answer in PROMPTS[prompt]:
        chat += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    request = sentence
    with vloop.run("extract-order", max_attempts=MAX_ATTEMPTS, version=prompt, task=sentence) as run:
        for _ in range(MAX_ATTEMPTS):
            reply = write(model, [*chat, {"role": "user", "content": request}])
            try:
                order = parse(reply)
            except ValidationError as error:
                reason = "; ".join(f"{' '.join(map(str, each['loc']))} {each['msg']}" for each in error.errors())
            else:
                accepted, reason = grounded(order, sentence)
                if accepted:
                    return run.id, order
            request = f"(Avoid this mistake: {reason.strip()}) {sentence}"
    return run.id, None


def endpoint_model(name: str) -> Model:
    from openai import OpenAI

    client = OpenAI()

    def ask(chat: Chat) -> str:
        response = client.chat.completions.create(model=name, messages=chat, max_tokens=40)
        if used := response.usage:
            vloop.usage(model=name, input_tokens=used.prompt_tokens, output_tokens=used.completion_tokens)
        return response.choices[0].message.content or ""

    return ask


def local_model(name: str) -> Model:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, weights = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForCausalLM.from_pretrained(name, dtype="float32"),
    )

    def ask(chat: Chat) -> str:
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
        length = given["input_ids"].shape[1]
        made = weights.generate(**given, max_new_tokens=40, do_sample=True, temperature=0.7)[0][length:]
        vloop.usage(model=name, input_tokens=length, output_tokens=len(made))
        return tokenizer.decode(made, skip_special_tokens=True)

    return ask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--prompt", choices=PROMPTS, default="good")
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()

    vloop.configure(service="orders")
    model = (local_model if options.local else endpoint_model)(options.model)
    dice = random.Random(1)  # both prompts get the same sentences, so `vloop compare` can pair them
    for _ in range(options.runs):
        truth = Order(item=dice.choice(ITEMS), quantity=dice.randint(2, 60), city=dice.choice(CITIES))
        sentence = dice.choice(SENTENCES).format(**dict(truth))
        run_id, order = extract(model, options.prompt, sentence)
        if order:
            vloop.label(run_id, correct=order == truth)
        print(sentence, "->", order, flush=True)


if __name__ == "__main__":
    main()
