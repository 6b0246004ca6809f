"""The largest inputs that Sidelink accepts. docs/reliability.md lists them for users."""

DEVICES = 5_000
ROUNDS = 1_000_000
LOCAL_STEPS = 10_000
SAMPLES = 10_000_000
CLASSES = 10_000
WEIGHTS = 50_000_000
PROCESSES = 256
SCENARIO_BYTES = 4 << 20
TABLE_BYTES = 64 << 20  # a fleet or a bandwidth trace
DATA_BYTES = 16 << 30  # a data file, unpacked
