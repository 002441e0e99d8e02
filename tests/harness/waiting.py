import time

DEADLINE_S = 60


def wait_until(condition, what="the condition", timeout_s=DEADLINE_S, every_s=0.02):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s} s for {what}")
        time.sleep(every_s)
    return value
