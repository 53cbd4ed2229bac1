"""Connections, timers, resending and closing. They are written once, as coroutines that await a `Runtime`.

asyncio's runtime suspends. The threads' runtime blocks instead, so there a coroutine runs to its end in one step.

A signal handler can raise an exception in the main thread between any two lines. So code that runs on a caller's thread
catches only redis-py's exceptions, takes mutexes only by `with`, and counts nothing that it would have to give back.
"""
