"""Several candidates in one attempt: from one call, from concurrent tasks, and from threads. The model is scripted."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import vloop_otel as vloop

SLOGANS = ["Loops, watched closely and at great length", "Know your loops", "The loop monitor that never, ever sleeps"]


@vloop.generate(candidates=True, usd=0.006)
def write_all():
    return list(SLOGANS)


@vloop.generate(usd=0.002)
def write_one(seed):
    return SLOGANS[seed]


@vloop.generate(usd=0.002)
async def write_one_async(seed):
    await asyncio.sleep(0)
    return SLOGANS[seed]


@vloop.verify(stage="length")
def fits(slogan):
    return vloop.Verdict(len(slogan) <= 20, f"{len(slogan)} characters is more than 20")


@vloop.loop("slogan-batched")
def batched():
    passed = [slogan for slogan in write_all() if fits(slogan)]
    return min(passed, key=len)


@vloop.loop("slogan-concurrent")
async def concurrent():
    slogans = await asyncio.gather(*map(write_one_async, range(3)))
    return min(filter(fits, slogans), key=len)


def write_and_check(seed):
    slogan = write_one(seed)
    return slogan if fits(slogan) else None


@vloop.loop("slogan-threads")
def threaded():
    # One worker may give a verdict before another starts to generate, so say that they are all one attempt.
    with vloop.current_run().attempt(), ThreadPoolExecutor(2) as pool:
        return min(filter(None, pool.map(vloop.bind(write_and_check), range(3))), key=len)


if __name__ == "__main__":
    vloop.configure()
    print(batched(), asyncio.run(concurrent()), threaded(), sep="\n")
