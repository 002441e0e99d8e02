import time

DEADLINE_S = 60


def wait_until(condition, what="the condition", timeout_s=DEADLINE_S, every_s=None):
    """Returns the first true value of `condition()`. Give `every_s` to catch a state that soon passes.

    Otherwise it looks less often as time goes by, since each look takes a CPU from what it waits for.
    """
    began = time.monotonic()
    while not (value := condition()):
        if (waited_s := time.monotonic() - began) > timeout_s:
            raise TimeoutError(f"Waited {timeout_s} s for {what}")
        time.sleep(min(0.02 + waited_s / 20, 0.15) if every_s is None else every_s)
    return value
