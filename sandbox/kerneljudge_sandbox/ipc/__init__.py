"""Communication between the worker and the confined processes: the channel, and the messages on it.

Both ends import this package, so it never imports torch. The worker sends instructions. It validates every
reply, because the process that sent it may have run untrusted code. A message's `kind` is its class's name in
snake case.
"""
