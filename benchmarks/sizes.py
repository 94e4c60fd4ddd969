"""How much is timed at full scale, for us and the peers alike."""

RUNS = 20_000
OTHER_RUNS = 10_000  # of the workloads that no peer runs
HTTP_RUNS = 5_000
LARGE_RUNS = 500
LATENCY_SAMPLES = 100
KAFKA_LATENCY_SAMPLES = 300  # ours and the floor's, whose medians over 100 vary by a fifth
DBOS_RUNS = 1_000
TEMPORAL_RUNS = 400
INTENTS = 200_000
HOT_INTENTS = 100_000
ACCOUNTS = 10_000
WAITING_RUNS = 1_000_000
STEPS = 50_000
CHILDREN = 10_000
FILLING_ROUNDS = 30  # of deposits to every account, before a sink or a restore
