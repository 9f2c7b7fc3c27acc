"""The counters' self-test, which needs the engine to run its workloads."""
